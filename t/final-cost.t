#!/usr/bin/env perl

# final_cost=: the cost is taken first, and settled when the request ends.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use IO::Socket::INET;
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude);
use Test::Throttle::Process  qw($PATIENCE);
use Test::Throttle::Proxy    qw(start_proxy statuses);

my $FASTCGI_STDOUT = 6;
my $fastcgi = IO::Socket::INET->new(LocalAddr => '127.0.0.1:0', Listen => 1, Timeout => $PATIENCE)
    or die "cannot listen: $@";

my @KINDS = qw(token_bucket fixed_window sliding_window);
my $TERMS = 'rate=100r/10m key=$arg_key cost=$arg_cost final_cost=$upstream_http_x_cost';
my $RULES = join '', map {"throttle_$_ $_ $TERMS;\n"} @KINDS;
my $PATHS = join '', map {"location /$_ { throttle $_; proxy_pass http://backend; }\n"} @KINDS;
$RULES .= 'upstream fastcgi { server 127.0.0.1:' . $fastcgi->sockport . "; }\n";

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:00');
my $nginx = start_proxy(clock => $clock, http => $RULES . <<'HTTP', server => $PATHS . <<'SERVER');
proxy_read_timeout 1h;
map $status $failed { default 0; 401 1; }
throttle_sliding_window login  rate=5r/10m final_cost=$failed;
map $upstream_cache_status $missed { default 1; HIT 0; }
proxy_cache_path cache keys_zone=pages:1m;
throttle_token_bucket   misses rate=2r/h final_cost=$missed;
throttle_leaky_bucket   leaky  rate=1r/s final_cost=$upstream_http_x_cost;
throttle_token_bucket   plain  rate=100r/10m;
throttle_token_bucket   none   rate=0r/s;
throttle_token_bucket   always rate=100r/10m key=$arg_key cost=$arg_cost final_cost=$arg_final;
throttle_token_bucket   queued rate=1r/m queue=5 max_wait=10m final_cost=$failed;
HTTP
location /login    { throttle login;              proxy_pass http://backend; }
location /misses   { throttle misses;             proxy_pass http://backend; proxy_cache pages; proxy_cache_valid 1h; }
location /leaky    { throttle leaky;              proxy_pass http://backend; }
location /both     { throttle plain token_bucket; proxy_pass http://backend; }
location /plain    { throttle plain;              proxy_pass http://backend; }
location /always   { throttle always;             proxy_pass http://backend; }
location /refused  { throttle always none;        proxy_pass http://backend; }
location /queued   { throttle queued;             proxy_pass http://backend; }
location /streamed { throttle token_bucket;       proxy_pass http://backend; proxy_buffering off; }
location /fastcgi  { throttle token_bucket;       fastcgi_pass fastcgi;      fastcgi_buffering off; }
location /return   { throttle always;             return 204; }
location /redirect { throttle always;             try_files /missing /always?$args; }
SERVER

sub request {
    my ($path, @answer) = @_;
    state $worker = 0;
    return conclude($nginx, $nginx->ask($worker++, $path), @answer);
}

sub left {
    my ($rule, $key) = @_;
    return request("/$rule?key=$key&cost=0")->header('X-Remaining');
}

subtest '5r/10m on failures' => sub {
    is scalar(grep { request('/login')->code == 200 } 1 .. 100), 100, '100 good logins pass';

    my @clients = map { $nginx->client_of($_) } 1 .. 100;
    $_->send_gets('/login') for @clients;
    my @held = map { $nginx->upstream->take } 1 .. 5;
    ok $nginx->upstream_is_idle, 'of 100 bad ones at once, exactly 5 reach the upstream';
    $_->answer(401) for @held;
    is join(' ', sort split / /, statuses(@clients)), join(' ', (401) x 5, (429) x 95), 'and the rest are refused';
    is request('/login')->header('Retry-After'),      600, 'as is the next, for ten minutes';
};

for my $kind (@KINDS) {
    subtest $kind => sub {
        my $held = $nginx->hold(0, "/$kind?key=less&cost=10");
        is left($kind, 'less'), 90, 'the cost is taken first';
        $held->answer(200, 'X-Cost: 3')->client->response;
        is left($kind, 'less'), 97, 'less is refunded';

        my %left_after = (25 => 75, 0 => 100, 2.5 => 97, -5 => 90, many => 90, '' => 90);
        for my $final (sort keys %left_after) {
            request("/$kind?key=k$final&cost=10", 200, "X-Cost: $final");
            is left($kind, "k$final"), $left_after{$final}, qq("$final" leaves $left_after{$final});
        }

        request("/$kind?key=free&cost=0", 200, 'X-Cost: 7');
        is left($kind, 'free'), 93, 'a cost of 0 is settled too';

        is request("/$kind?key=debt", 200, 'X-Cost: 150')->code, 200, 'a request may cost more than remains';
        my $wait = request("/$kind?key=debt")->header('Retry-After');
        is $wait, $kind eq 'token_bucket' ? 306 : $kind eq 'fixed_window' ? 294 : 600,
            'the next is told to wait out the debt';
        $clock->advance($wait - 1);
        is request("/$kind?key=debt")->code, 429, 'all of it';
        $clock->advance(1);
        is request("/$kind?key=debt")->code, 200, 'and then passes';

        request("/$kind?key=huge", 200, 'X-Cost: 99999999999999999999');
        is request("/$kind?key=huge")->code, 429, 'a huge cost does not wrap round';
    };
}

subtest 'a refund goes to the window that paid' => sub {
    for my $kind (qw(fixed_window sliding_window)) {
        my $held = $nginx->hold(0, "/$kind?key=late&cost=10");
        $clock->advance(30);
        request("/$kind?key=late&cost=1");
        $held->answer(200, 'X-Cost: 0')->client->response;
        is left($kind, 'late'), 99, "$kind: from an earlier moment of this one";

        $held = $nginx->hold(0, "/$kind?key=later&cost=10");
        $clock->advance(700);
        request("/$kind?key=later&cost=20");
        $held->answer(200, 'X-Cost: 0')->client->response;
        is left($kind, 'later'), 80, "$kind: and not to a later one";
    }
};

is join(' ', map { request("/misses?$_")->code } qw(a a a a b c)), '200 200 200 200 200 429', 'cache hits can be free';

subtest 'a leaky bucket' => sub {
    request('/leaky', 200, 'X-Cost: 0');
    is request('/leaky', 200, 'X-Cost: 30')->code, 200, 'lets the next go at once after a refund';
    is request('/leaky')->header('Retry-After'),   30,  'and holds it back for a larger cost';
};

subtest 'a refund calls the first waiter' => sub {
    my $held   = $nginx->hold(0, '/queued');
    my $waiter = $nginx->ask(1, '/queued');
    ok $nginx->upstream_is_idle, 'a request waits on the other worker';
    $held->answer;
    is conclude($nginx, $waiter)->code, 200, 'and passes while the clock stands';
};

subtest 'a client that hangs up in the middle of an answer' => sub {
    for my $case ([ 3, 90, 'earns no refund' ], [ 50, 50, 'is spared no charge' ]) {
        my ($final, $left, $name) = @$case;
        my $held = $nginx->hold(0, "/streamed?key=cut$final&cost=10");
        $held->send_head(200, "X-Cost: $final")->send_text('a')->client->response;
        ok $held->disconnect_client->is_abandoned, 'is dropped';
        is left(token_bucket => "cut$final"), $left, $name;
    }
};

subtest 'a client that closes once it has the whole Content-Length' => sub {

    # Unlike an HTTP upstream, a FastCGI one can send all of that and keep the request open.
    my $client = $nginx->ask(0, '/fastcgi?key=whole&cost=10');
    my $app    = $fastcgi->accept or die "accept: $!";
    my $answer = "X-Cost: 3\r\nContent-Length: 2\r\n\r\nok";
    print {$app} pack('C C n n x2', 1, $FASTCGI_STDOUT, 1, length $answer), $answer;
    is $client->response->content,    'ok', 'has its answer';
    is left(token_bucket => 'whole'), 90,   'before the request ends';
    undef $client;
    $nginx->settle;
    is left(token_bucket => 'whole'), 97, 'and gets its refund';
};

subtest 'which requests are settled' => sub {
    request("/$_?key=$_&cost=10&final=30") for qw(refused return redirect);
    is left(always => 'refused'),  100, 'not one that was refused';
    is left(always => 'return'),   70,  'one that ends in "return"';
    is left(always => 'redirect'), 70,  'one that is redirected, once';

    my $abandoned = $nginx->hold(0, '/always?key=left&cost=10&final=0');
    ok $abandoned->disconnect_client->is_abandoned, 'a client hangs up';
    is left(always => 'left'), 90, 'and its cost stands';

    my $held = $nginx->hold(0, '/always?key=reload&cost=10&final=30');
    $nginx->reload;
    $held->answer->client->rest;
    is left(always => 'reload'), 70, 'one that outlives a reload is settled';

    request('/both?key=both', 200, 'X-Cost: 50');
    is left(token_bucket => 'both') . ' ' . left(plain => 'both'), '50 98', 'and only in the rule that asks for it';
};

# A worker that has had a queue waits for one more timer.
$clock->advance(1);
$nginx->stop;

done_testing;

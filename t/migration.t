#!/usr/bin/env perl

# nginx's own limiters and their translations in docs/migration.md get the same traffic,
# and must decide each request alike.

use v5.20;
use warnings;

use lib 't/lib';
use List::Util qw(max uniq);
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Proxy qw(start_proxy);

# Two share a /64, and one has no account.
my @VISITORS = (
    [ 'X-Real-IP: 192.0.2.1',   'X-Account: ann' ],
    [ 'X-Real-IP: 2001:db8::1', 'X-Account: ann' ],
    [ 'X-Real-IP: 2001:db8::2', 'X-Account: bob' ],
    ['X-Real-IP: 192.0.2.2'],
);

my $TICK = 0.05;

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my %files = ('html/file' => 'x' x 200_000);
my $nginx = start_proxy(workers => 1, clock => $clock, files => \%files, http => <<'HTTP', server => <<'SERVER');
set_real_ip_from 127.0.0.1;

limit_req_zone $binary_remote_addr zone=strict:1m  rate=4r/s;
limit_req_zone $binary_remote_addr zone=nodelay:1m rate=4r/s;
limit_req_zone $binary_remote_addr zone=delayed:1m rate=4r/s;
limit_req_zone $binary_remote_addr zone=staged:1m  rate=4r/s;
limit_req_zone $http_x_account     zone=account:1m rate=120r/m;
limit_req_zone $binary_remote_addr zone=each:1m    rate=4r/s;
limit_req_zone $server_port        zone=site:1m    rate=10r/s;
limit_conn_zone $binary_remote_addr zone=slots:1m;

throttle_token_bucket strict  rate=4r/s   burst=1         subnet=32,128 status=503;
throttle_token_bucket nodelay rate=4r/s   burst=6         subnet=32,128 status=503;
throttle_leaky_bucket delayed rate=4r/s   queue=5         subnet=32,128 status=503;
throttle_token_bucket staged  rate=4r/s   burst=3 queue=3 subnet=32,128 status=503;
throttle_token_bucket account rate=120r/m burst=4 key=$http_x_account empty_key=skip status=503;
throttle_token_bucket each    rate=4r/s   burst=3         subnet=32,128 status=503;
throttle_token_bucket site    rate=10r/s  burst=6 key=$server_port status=503;
throttle_concurrency  slots   max=2 subnet=32,128 status=503;
throttle_bandwidth    speed   rate=16k burst=16k free=32k key=$request_id;
HTTP
location /theirs/strict  { empty_gif; limit_req zone=strict; }
location /theirs/nodelay { empty_gif; limit_req zone=nodelay burst=5 nodelay; }
location /theirs/delayed { empty_gif; limit_req zone=delayed burst=5; }
location /theirs/staged  { empty_gif; limit_req zone=staged burst=5 delay=2; }
location /theirs/account { empty_gif; limit_req zone=account burst=3 nodelay; }
location /theirs/two     { empty_gif; limit_req zone=each burst=2 nodelay; limit_req zone=site burst=5 nodelay; }
location /theirs/slots   { proxy_pass http://backend; limit_conn slots 2; }
location /theirs/speed   { alias html/file; limit_rate 16k; limit_rate_after 32k; }

location /ours/strict    { empty_gif; throttle strict; }
location /ours/nodelay   { empty_gif; throttle nodelay; }
location /ours/delayed   { empty_gif; throttle delayed; }
location /ours/staged    { empty_gif; throttle staged; }
location /ours/account   { empty_gif; throttle account; }
location /ours/two       { empty_gif; throttle each site; }
location /ours/slots     { proxy_pass http://backend; throttle slots; }
location /ours/speed     { alias html/file; throttle speed; }
SERVER

sub pass_time {
    my ($seconds) = @_;
    $clock->advance($seconds);
    return $nginx->settle;
}

# Bursts and lulls, and then time for all that wait. Gives each request's status and delay.
sub decisions_on_rate {
    my ($path) = @_;
    my (@decisions, %waiting);
    srand 1;
    for my $tick (0 .. 150) {
        my $arrivals = $tick > 120 ? 0 : rand() < 0.1 ? 12 : int rand 2;
        for my $visitor (map { $VISITORS[ rand @VISITORS ] } 1 .. $arrivals) {
            $waiting{ scalar @decisions } = [ $nginx->ask(0, $path, @$visitor), $tick ];
            push @decisions, 'no answer';
        }
        for my $number (grep { $waiting{$_}[0]->answers_within(0) } keys %waiting) {
            my ($client, $sent) = @{ delete $waiting{$number} };
            $decisions[$number] = $client->response->code . ($tick > $sent ? ' after ' . ($tick - $sent) : '');
        }
        pass_time($TICK);
    }
    return \@decisions;
}

# Requests come, and some of those in flight end.
sub decisions_on_slots {
    my ($path) = @_;
    my (@decisions, @held);
    srand 1;
    for (1 .. 100) {
        splice(@held, rand @held, 1)->answer->client->response if @held && rand() < 0.5;
        my $client = $nginx->ask(0, $path, @{ $VISITORS[ rand @VISITORS ] });
        if ($client->answers_within(0)) {
            push @decisions, $client->response->code;
        }
        else {
            push @held,      $nginx->upstream->take($client);
            push @decisions, 200;
        }
    }
    $_->answer->client->response for @held;
    return \@decisions;
}

# The KiB that each of two downloads has had, at the start and after each second.
sub progress {
    my ($path)   = @_;
    my @clients  = map { $nginx->ask(0, $path) } 1 .. 2;
    my @received = ('', '');
    my @progress;
    for (0 .. 5) {
        for my $at (0, 1) {
            sysread $clients[$at]->handle, $received[$at], 1 << 20, length $received[$at]
                while $clients[$at]->answers_within(0);
        }
        push @progress, map { int(length($_) / 1024) } @received;
        pass_time(1);
    }
    return \@progress;
}

my @RATES = (
    [ strict  => 'no burst' ],
    [ nodelay => 'burst with nodelay' ],
    [ delayed => 'burst alone',       'delays' ],
    [ staged  => 'burst with delay=', 'delays' ],
    [ account => 'a key that may be empty' ],
    [ two     => 'two zones at once' ],
);

for my $case (@RATES) {
    my ($location, $name, $delays) = @$case;
    my ($theirs, $ours) = map { decisions_on_rate("/$_/$location") } qw(theirs ours);
    is join(', ', sort(uniq(map {s/ \d+$//r} @$theirs))), $delays ? '200, 200 after, 503' : '200, 503',
        "limit_req, $name: the traffic meets every outcome";
    is_deeply $ours, $theirs, 'and the translation answers each of ' . @$theirs . ' requests alike, and as soon';
}

my ($theirs, $ours) = map { decisions_on_slots("/$_/slots") } qw(theirs ours);
is join(', ', sort(uniq(@$theirs))), '200, 503', 'limit_conn: the traffic meets every outcome';
is_deeply $ours, $theirs, 'and the translation answers each request alike';

($theirs, $ours) = map { progress("/$_/speed") } qw(theirs ours);
is $theirs->[-1], 32 + 6 * 16, 'limit_rate: in six seconds, a response gets its free start and its rate';
is $ours->[-1], $theirs->[-1], 'and so it does by the translation';
cmp_ok max(map { abs $ours->[$_] - $theirs->[$_] } keys @$theirs), '<=', 16, "which is never more than a second's worth apart";

$nginx->stop;
done_testing;

#!/usr/bin/env perl

# nginx's own limiters and their translations in docs/migration.md get the same traffic,
# and must decide each request alike.

use v5.20;
use warnings;

use lib 't/lib';
use List::Util qw(uniq);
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

geo $limited                { default 1; 192.0.2.2 0; }
map $limited $unless_exempt { 0 ""; 1 $binary_remote_addr; }

limit_req_zone $binary_remote_addr zone=strict:1m  rate=4r/s;
limit_req_zone $binary_remote_addr zone=nodelay:1m rate=4r/s;
limit_req_zone $binary_remote_addr zone=delayed:1m rate=4r/s;
limit_req_zone $binary_remote_addr zone=staged:1m  rate=4r/s;
limit_req_zone $http_x_account     zone=account:1m rate=120r/m;
limit_req_zone $binary_remote_addr zone=each:1m    rate=4r/s;
limit_req_zone $server_port        zone=site:1m    rate=10r/s;
limit_req_zone $binary_remote_addr zone=bursts:1m  rate=4r/s;
limit_req_zone $unless_exempt      zone=exempt:1m  rate=4r/s;
limit_req_zone $binary_remote_addr zone=trial:1m   rate=1r/m;
limit_conn_zone $binary_remote_addr zone=slots:1m;

throttle_token_bucket strict  rate=4r/s   burst=1         subnet=32,128 status=503;
throttle_token_bucket nodelay rate=4r/s   burst=6         subnet=32,128 status=503;
throttle_leaky_bucket delayed rate=4r/s   queue=5         subnet=32,128 status=503;
throttle_token_bucket staged  rate=4r/s   burst=3 queue=3 subnet=32,128 status=503;
throttle_token_bucket account rate=120r/m burst=4 key=$http_x_account empty_key=skip status=503;
throttle_token_bucket each    rate=4r/s   burst=3         subnet=32,128 status=503;
throttle_token_bucket site    rate=10r/s  burst=6 key=$server_port status=503;
throttle_token_bucket bursts  rate=4r/s   burst=$burst    subnet=32,128 status=503;
throttle_token_bucket exempt  rate=4r/s   burst=3         subnet=32,128 status=503 if=$limited;
throttle_token_bucket trial   rate=1r/m   dry_run;
throttle_concurrency  slots   max=2 subnet=32,128 status=503;
throttle_bandwidth    speed   rate=16k burst=16k free=32k key=$request_id;
HTTP
location /theirs/strict  { empty_gif; limit_req zone=strict; }
location /theirs/nodelay { empty_gif; limit_req zone=nodelay burst=5 nodelay; }
location /theirs/delayed { empty_gif; limit_req zone=delayed burst=5; }
location /theirs/staged  { empty_gif; limit_req zone=staged burst=5 delay=2; }
location /theirs/account { empty_gif; limit_req zone=account burst=3 nodelay; }
location /theirs/two     { empty_gif; limit_req zone=each burst=2 nodelay; limit_req zone=site burst=5 nodelay; }
location /theirs/wide    { empty_gif; limit_req zone=bursts burst=4 nodelay; }
location /theirs/narrow  { empty_gif; limit_req zone=bursts burst=1 nodelay; }
location /theirs/exempt  { empty_gif; limit_req zone=exempt burst=2 nodelay; }
location /theirs/trial   { proxy_pass http://backend; limit_conn slots 2; limit_req zone=trial; limit_req_dry_run on; }
location /theirs/slots   { proxy_pass http://backend; limit_conn slots 2; }
location /theirs/speed   { alias html/file; limit_rate 16k; limit_rate_after 32k; }

location /ours/strict    { empty_gif; throttle strict; }
location /ours/nodelay   { empty_gif; throttle nodelay; }
location /ours/delayed   { empty_gif; throttle delayed; }
location /ours/staged    { empty_gif; throttle staged; }
location /ours/account   { empty_gif; throttle account; }
location /ours/two       { empty_gif; throttle each site; }
location /ours/wide      { empty_gif; throttle bursts; set $burst 5; }
location /ours/narrow    { empty_gif; throttle bursts; set $burst 2; }
location /ours/exempt    { empty_gif; throttle exempt; }
location /ours/trial     { proxy_pass http://backend; throttle slots trial; }
location /ours/slots     { proxy_pass http://backend; throttle slots; }
location /ours/speed     { alias html/file; throttle speed; }
SERVER

sub pass_time {
    my ($seconds) = @_;
    $clock->advance($seconds);
    return $nginx->settle;
}

# Bursts and lulls, and then time for all that wait. Gives each request's status and delay.
# Requests take the paths in turn.
sub decisions_on_rate {
    my (@paths) = @_;
    my (@decisions, %waiting);
    srand 1;
    for my $tick (0 .. 150) {
        my $arrivals = $tick > 120 ? 0 : rand() < 0.1 ? 12 : int rand 2;
        for my $visitor (map { $VISITORS[ rand @VISITORS ] } 1 .. $arrivals) {
            $waiting{ scalar @decisions } = [ $nginx->ask(0, $paths[ @decisions % @paths ], @$visitor), $tick ];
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

# The KiB that each of two downloads has had, halfway through each of six seconds.
# At a whole second, a timer's last millisecond would decide.
sub progress {
    my ($path)   = @_;
    my @clients  = map { $nginx->ask(0, $path) } 1 .. 2;
    my @received = ('', '');
    my @progress;
    for my $tick (0 .. 110) {
        for my $at (0, 1) {
            sysread $clients[$at]->handle, $received[$at], 1 << 20, length $received[$at]
                while $clients[$at]->answers_within(0);
        }
        push @progress, map { int(length($_) / 1024) } @received if $tick % 20 == 10;
        pass_time($TICK);
    }
    return \@progress;
}

my @RATES = (
    [ ['strict']        => 'no burst' ],
    [ ['nodelay']       => 'burst with nodelay' ],
    [ ['delayed']       => 'burst alone',       'delays' ],
    [ ['staged']        => 'burst with delay=', 'delays' ],
    [ ['account']       => 'a key that may be empty' ],
    [ ['two']           => 'two zones at once' ],
    [ [qw(wide narrow)] => 'one zone with two bursts' ],
    [ ['exempt']        => 'addresses that a geo exempts' ],
);

for my $case (@RATES) {
    my ($locations, $name, $delays) = @$case;
    my $theirs = decisions_on_rate(map {"/theirs/$_"} @$locations);
    my $ours   = decisions_on_rate(map {"/ours/$_"} @$locations);
    is join(', ', sort(uniq(map {s/ \d+$//r} @$theirs))), $delays ? '200, 200 after, 503' : '200, 503',
        "limit_req, $name: the traffic meets every outcome";
    is_deeply $ours, $theirs, 'and the translation answers each of ' . @$theirs . ' requests alike, and as soon';
}

for my $case ([ slots => 'limit_conn' ], [ trial => 'limit_conn beside a dry run of limit_req' ]) {
    my ($location, $name) = @$case;
    my ($theirs,   $ours) = map { decisions_on_slots("/$_/$location") } qw(theirs ours);
    is join(', ', sort(uniq(@$theirs))), '200, 503', "$name: the traffic meets every outcome";
    is_deeply $ours, $theirs, 'and the translation answers each request alike';
}

my ($theirs, $ours) = map { progress("/$_/speed") } qw(theirs ours);
is $theirs->[-1], 32 + 6 * 16, 'limit_rate: in six seconds, a response gets its free start and its rate';
is_deeply $ours, $theirs, 'and the translation has sent as much in each second';

$nginx->stop;
done_testing;

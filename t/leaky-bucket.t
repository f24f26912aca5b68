#!/usr/bin/env perl

# throttle_leaky_bucket: requests leave evenly spaced.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util  qw(sum0);
use Time::HiRes qw(time);
use Test::Throttle::Client;
use Test::Throttle::Clock;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Proxy   qw(median start_proxy statuses verdict);
use Test::Throttle::Sandbox qw(read_file);
use Test::Throttle::Server  qw(start_nginx);

subtest 'without a queue, on a clock that the test moves' => sub {
    my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    my $nginx = start_nginx(clock => $clock, http => <<'HTTP');
throttle_leaky_bucket leaky rate=$arg_rate default_rate=20r/s cost=$arg_cost key=$uri;
throttle leaky;
HTTP
    my $client = $nginx->client;
    my $after  = sub {
        my ($milliseconds, $path) = @_;
        $clock->advance($milliseconds / 1000);
        return $client->admitted(20, $path);
    };

    is $after->(0,      '/'), 1, 'one of a burst leaves';
    is $after->(47,     '/'), 0, 'at 20r/s the next is refused after 47 ms';
    is $after->(1,      '/'), 1, 'and may leave after 48';
    is $after->(49,     '/'), 0, 'which does not bring the third forward';
    is $after->(1,      '/'), 1, 'from 98 ms';
    is $after->(60_000, '/'), 1, 'idle time earns no burst';

    is $after->(0,   '/cost?cost=4'), 1, 'a costly request leaves at once';
    is $after->(197, '/cost'),        0, 'and the next is spaced by its cost';
    is $after->(1,   '/cost'),        1, 'of 200 ms';

    is $after->(0,          '/huge?cost=1000000000'), 1, 'the highest cost leaves too';
    is $after->(86_400_000, '/huge'),                 0, 'and still holds the bucket shut a day later';

    is $after->(0, '/slow?rate=1r/m'),                         1,  'at 1r/m';
    is $client->get('/slow?rate=1r/m')->header('Retry-After'), 60, 'an early request is told when to come';
    is $after->(0, '/shut?rate=0r/s'),                         0,  'a rate of 0 refuses all';
    is $after->(0, '/open?rate=off'),                          20, 'and "off" none';

    for my $rate (400, 5000) {
        my $path = "/$rate?rate=${rate}r/s";
        $after->(0, $path);
        is sum0(map { $after->(1, $path) } 1 .. 50), $rate / 20, "${rate}r/s is exact on a clock of milliseconds";
    }
    $nginx->stop;
};

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
throttle_leaky_bucket even    rate=20r/s queue=20;
throttle_leaky_bucket short   rate=1r/m  queue=2  max_wait=1h;
throttle_leaky_bucket bounded rate=1r/m  queue=10 max_wait=150s;
throttle_leaky_bucket usual   rate=1r/25s queue=10;
throttle_leaky_bucket left    rate=10r/s queue=2 cost=$http_x_cost;
throttle_leaky_bucket fast    rate=$arg_rate default_rate=1r/s key=$arg_rate queue=100;
log_format departures '$arg_rate $msec';
HTTP
location /even    { throttle even; proxy_pass http://backend; proxy_set_header X-Left $msec; }
location /left    { throttle left; proxy_pass http://backend; }
location /short   { throttle short;   empty_gif; }
location /bounded { throttle bounded; empty_gif; }
location /usual   { throttle usual;   empty_gif; }
location /fast    { throttle fast;    empty_gif; access_log departures.log departures; }
SERVER
my $upstream = $nginx->upstream;

# The seconds from each time to the one $step later. A busy machine stretches some, but not most.
sub spans {
    my ($step, @times) = @_;
    return map { $times[ $_ + $step ] - $times[$_] } 0 .. $#times - $step;
}

subtest 'at 20r/s a burst on two workers reaches the upstream 50 ms apart' => sub {
    my @clients = map { $nginx->client_of($_) } 0 .. 20;
    my $began   = time;
    $_->send_gets('/even') for @clients;
    my (@arrived, @left);
    for (@clients) {
        push @left,    $upstream->take->answer->header('X-Left');
        push @arrived, time - $began;
    }
    is_deeply [ grep { $arrived[$_] < 0.05 * $_ - 0.005 } keys @arrived ], [], 'none is early';
    cmp_ok abs(median(spans(1, @left)) - 0.05), '<', 0.005, 'the usual gap is 50 ms';
    is statuses(@clients), join(' ', (200) x @clients), 'and all are answered';
};

# These wait for a minute or more, so a refusal that the test lives to see has come at once.
my %ROOM = (short => 'queue=2', bounded => 'max_wait=150s at 1r/m', usual => 'the default max_wait at 1r/25s');
for my $rule (sort keys %ROOM) {
    subtest "$ROOM{$rule} leaves room for two" => sub {
        is verdict($nginx->get("/$rule")), "200 PASSED $rule", 'the first leaves';
        my @waiting = map { $nginx->ask($_, "/$rule") } 0, 1;
        is verdict($nginx->ask($_, "/$rule")->response), "429 REJECTED $rule", "worker $_ refuses a third" for 0, 1;

        shift @waiting;
        push @waiting, $nginx->ask(1, "/$rule");
        is scalar(grep { $_->answers_within(0) } @waiting), 0,   'a client that leaves gives back its place';
        is statuses($nginx->ask(0, "/$rule")),              429, 'and no more than that';
    };
}

# The first request's cost keeps the bucket shut for a second and a half.
subtest 'a client that leaves while it waits' => sub {
    my ($leaves, $stays) = map { $nginx->client_of($_) } 0, 1;
    $nginx->hold(0, '/left', 'X-Cost: 15')->answer;
    $leaves->send_text(Test::Throttle::Client::request(GET => '/left?leaves', 'X-Cost: 500'));
    $nginx->settle;
    $stays->send_gets('/left?stays');
    $nginx->settle;
    undef $leaves;
    is $upstream->serve(1),       'stays',            'never reaches the upstream, and is not charged';
    is verdict($stays->response), '200 DELAYED left', 'the next takes its turn';
};

for my $rate (400, 5000) {
    subtest "a queue drains at ${rate}r/s" => sub {
        my ($count, @clients) = ($rate / 2, map { $nginx->client_of($_) } 1 .. 40);
        my $began = time;
        is_deeply flood(\@clients, $count, "/fast?rate=${rate}r/s"), { 200 => $count }, 'all pass';
        cmp_ok time - $began, '>=', 0.49, 'no faster';

        $nginx->settle;
        my @left = sort { $a <=> $b } read_file($nginx->path('departures.log')) =~ m{^${rate}r/s (\S+)$}mg;
        is scalar @left, $count, 'all are logged';
        cmp_ok median(spans($rate / 100, @left)), '<', 0.0115, 'and no slower';
    };
}

$nginx->stop;

done_testing;

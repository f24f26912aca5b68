#!/usr/bin/env perl

# A waiting request of higher priority goes before any of lower priority, whichever worker holds it.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Proxy qw(start_proxy statuses verdict);

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
map $args $priority { ~^([^.]*)\. $1; }
throttle_concurrency  long   max=1 queue=20 priority=$priority;
throttle_concurrency  short  max=1 queue=3  priority=$priority;
throttle_concurrency  costly max=2 queue=5  priority=$priority cost=$http_x_cost;
throttle_token_bucket token  rate=1r/m queue=2 max_wait=1h priority=$priority;
throttle_leaky_bucket leaky  rate=10r/s queue=10 priority=$priority cost=$http_x_cost;
HTTP
location /long   { throttle long;   proxy_pass http://backend; }
location /short  { throttle short;  proxy_pass http://backend; }
location /costly { throttle costly; proxy_pass http://backend; }
location /token  { throttle token;  proxy_pass http://backend; }
location /leaky  { throttle leaky;  proxy_pass http://backend; }
SERVER
my $upstream = $nginx->upstream;

# A request is named by its priority and a letter, as in "2.a". They go to the workers in turn.
sub line_up {
    my ($first_worker, $path, @names) = @_;
    return map { $names[$_] => $nginx->ask($first_worker + $_, "$path?$names[$_]") } keys @names;
}

for my $first_worker (0, 1) {
    subtest "order, from worker $first_worker" => sub {
        my $held    = $nginx->hold(0, '/long');
        my %waiting = line_up($first_worker, '/long', qw(0.a 1.a 0.b 3.a 1.b 2.a 3.b 0.c 2.b));
        $held->answer;
        is $upstream->serve(4), '3.a 3.b 2.a 2.b', 'the highest go first, each in order of arrival';

        $held = $upstream->take;
        my %late = line_up($first_worker, '/long', qw(1.c 2.c));
        is $held->answer->name . ' ' . $upstream->serve(6), '1.a 2.c 1.b 1.c 0.a 0.b 0.c',
            'newcomers fall in by priority';
    };

    subtest "a full queue, from worker $first_worker" => sub {
        my $held    = $nginx->hold(0, '/short');
        my %waiting = line_up($first_worker, '/short', qw(0.a 0.b 1.a));
        is statuses($nginx->ask(0, '/short?0.c')), 429, 'the lowest priority displaces nobody';

        for my $pair ([qw(2.a 0.b)], [qw(1.b 0.a)], [qw(3.a 1.b)]) {
            my ($newcomer, $displaced) = @$pair;
            $waiting{$newcomer} = $nginx->ask(0, "/short?$newcomer");
            is verdict(delete($waiting{$displaced})->response), '429 REJECTED short', "$newcomer displaces $displaced";
        }
        is statuses($nginx->ask(1, '/short?1.c')), 429, 'an equal is not displaced';
        $held->answer;
        is $upstream->serve(3), '3.a 2.a 1.a', 'the others are served';
        ok $nginx->upstream_is_idle, 'and nobody else';
    };
}

subtest 'a slot that is free while a request waits for two' => sub {
    my $held    = $nginx->hold(0, '/costly');
    my $large   = $nginx->ask(1, '/costly?1.large', 'X-Cost: 2');
    my %waiting = line_up(0, '/costly', qw(0.a 1.a));
    ok $nginx->upstream_is_idle, 'is not for a lower or equal priority';
    is $nginx->hold(0, '/costly?2.a')->answer->name, '2.a', 'but for a higher one';
    $held->answer;
    is $upstream->serve(1),                            '1.large', 'the large request is next';
    is join(' ', sort split / /, $upstream->serve(2)), '0.a 1.a', 'and then the others';
};

subtest 'a token bucket' => sub {
    $nginx->hold(0, '/token')->answer;
    my %waiting = line_up(0, '/token', qw(0.a 0.b 1.a));
    is statuses($waiting{'0.b'}), 429, 'a higher priority displaces the newest';
    ok !$waiting{$_}->answers_within(0), "$_ waits on" for qw(0.a 1.a);
};

# The first request's cost keeps the bucket shut for a second, while the others line up.
subtest 'a leaky bucket' => sub {
    my @names   = qw(0.a 1.a 3.a 2.a);
    my @clients = map { $nginx->client_of($_) } keys @names;
    $nginx->hold(0, '/leaky', 'X-Cost: 10')->answer;
    $clients[$_]->send_gets("/leaky?$names[$_]") for keys @names;
    is $upstream->serve(4), '3.a 2.a 1.a 0.a', 'lets the highest leave first';
};

$nginx->stop;

done_testing;

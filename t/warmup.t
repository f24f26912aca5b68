#!/usr/bin/env perl

# warmup=: a cold key starts at a third of the rate.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util qw(sum0);
use Test::Throttle::Clock;
use Test::Throttle::Gateway qw(api_request);
use Test::Throttle::Proxy   qw(start_proxy statuses);

my $RULES = <<'HTTP';
throttle_token_bucket app    rate=60r/s warmup=4s key=$arg_key;
throttle_token_bucket slow   rate=6r/m  warmup=10m;
throttle_token_bucket queued rate=30r/s warmup=1h queue=10;
throttle_token_bucket tiered rate=$arg_rate default_rate=30r/s warmup=1h key=$arg_rate;
HTTP
my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_proxy(clock => $clock, http => $RULES, server => <<'SERVER');
location /app    { throttle app;    empty_gif; }
location /slow   { throttle slow;   empty_gif; }
location /tiered { throttle tiered; empty_gif; }
location /throttle/ { throttle_api auth=off; }
location /queued { throttle queued; proxy_pass http://backend; }
SERVER

# What a greedy client gets in each of the next seconds, from both workers.
sub each_second {
    my ($seconds, $key) = @_;
    my @clients = $nginx->clients;
    my $step    = sub { $clock->advance(0.02); $clients[ $_ % 2 ]->admitted(3, "/app?key=$key") };
    return map {
        sum0 map { $step->() } 1 .. 50
    } 1 .. $seconds;
}

subtest 'the curve' => sub {
    is $nginx->admitted(60, '/app?key=a'), 2, 'a cold key has next to no burst';
    my @seconds = each_second(6, 'a');

    # Guava's SmoothWarmingUp grants 21.2, 24.6, 30.3 and 43.9 permits in these seconds.
    my @guava = (21.2, 24.6, 30.3, 43.9, 60, 60);
    cmp_ok abs($seconds[$_] - $guava[$_]), '<=', 1, "second $_ has $seconds[$_]" for 0 .. $#guava;
    is $nginx->admitted(60, '/app?key=b'), 2, 'another key is still cold';

    $clock->advance(1.5);
    is $nginx->admitted(100, '/app?key=a'), 60, 'a warm key saves up its whole burst';
    $nginx->reload;
    is join(' ', each_second(1, 'a')), 60, 'and stays warm through a reload';

    $clock->advance(5);
    is $nginx->admitted(60, '/app?key=a'), 2,  'left idle, it cools';
    is join(' ', each_second(1, 'a')),     21, 'and starts again';

    each_second(3, 'a');
    $nginx->client->exchange(api_request(DELETE => '/throttle/rules/app/keys?key=a'));
    is $nginx->admitted(60, '/app?key=a'), 2, 'a key that is forgiven is cold';
};

subtest 'a cold key is told the truth' => sub {
    is $nginx->get('/slow')->header('X-Remaining'), 0,  'about what remains';
    is $nginx->get('/slow')->header('Retry-After'), 30, 'and about the wait';
    $clock->advance(29);
    is $nginx->admitted(1, '/slow'), 0, 'a second less is too little';
    $clock->advance(1);
    is $nginx->admitted(2, '/slow'), 1, 'and that is enough';
};

subtest 'a queue feeds a cold upstream at the cold rate' => sub {
    my @clients = map { $nginx->ask($_, "/queued?$_") } 1 .. 3;
    for my $turn (1 .. 3) {
        is $nginx->upstream->serve(1), $turn, "request $turn arrives";
        $clock->advance(0.09);
        ok $nginx->upstream_is_idle, 'and no other for 90 ms';
        $clock->advance(0.011);
        $nginx->settle;
    }
    is statuses(@clients), '200 200 200', 'none is refused';
};

is $nginx->admitted(50, '/tiered?rate=900r/s'), 30, 'a tier has a curve of its own';

$nginx->reload(http => $RULES =~ s/warmup=10m//r);
is $nginx->admitted(7, '/slow'), 6, 'removing warmup= starts the rule afresh';

$nginx->stop;

done_testing;

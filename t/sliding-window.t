#!/usr/bin/env perl

# throttle_sliding_window as time passes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util qw(max);
use Test::Throttle::Clock;
use Test::Throttle::Server qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:29:59');
my $nginx = start_nginx(clock => $clock, http => <<'HTTP', server => <<'SERVER');
throttle_sliding_window login  rate=5r/10m   key=$args;
throttle_sliding_window busy   rate=20r/10s;
throttle_sliding_window months rate=1r/month;
HTTP
location /login  { throttle login;  empty_gif; }
location /busy   { throttle busy;   empty_gif; }
location /months { throttle months; empty_gif; }
SERVER

subtest 'requests spent at once come back exactly a period later' => sub {
    is $nginx->admitted(9, '/login'),                5,   'the count';
    is $nginx->get('/login')->header('Retry-After'), 600, 'Retry-After is the period';
    $clock->advance(2);
    is $nginx->admitted(9, '/login'), 0, 'none when the wall clock starts a new ten minutes';
    $clock->advance(597.999);
    is $nginx->admitted(9, '/login'), 0, 'none a millisecond early';
    $clock->advance(0.001);
    is $nginx->admitted(9, '/login'), 5, 'all five, though the client kept asking';
};

subtest 'requests spent apart come back apart' => sub {
    is $nginx->admitted(2, '/login?apart'), 2, 'two';
    $clock->advance(300);
    is $nginx->admitted(9, '/login?apart'), 3, 'three more after five minutes';
    $clock->advance(299.999);
    is $nginx->admitted(9, '/login?apart'), 0, 'none until the first two are ten minutes old';
    $clock->advance(60.001);
    is $nginx->admitted(9, '/login?apart'), 2, 'those two, at most a tenth of the window late';
    $clock->advance(239.999);
    is $nginx->admitted(9, '/login?apart'), 0, 'the next three are not early either';
};

subtest 'under uneven traffic no span holds too many, and none is refused needlessly' => sub {
    my $client = $nginx->client;
    my ($now, $fullest, $refusals, @admitted, @needless) = (0, 0, 0);
    my $within = sub {
        my ($ms) = @_;
        scalar grep { $now - $_ < $ms } @admitted;
    };

    srand 1;
    for (1 .. 600) {
        my $step = int rand(rand() < 0.05 ? 9000 : 900);
        $clock->advance($step / 1000);
        $now += $step;

        my $asked = 1 + int rand 4;
        my $got   = $client->admitted($asked, '/busy');
        push @admitted, ($now) x $got;
        $fullest = max($fullest, $within->(10_000));
        next if $got == $asked;
        $refusals++;
        push @needless, $now if $within->(11_000) < 20;
    }
    is $fullest, 20, 'the fullest ten seconds';
    cmp_ok $refusals, '>', 50, 'the limit was often reached';
    is "@needless", '', 'each refusal had twenty requests in the eleven seconds before it';
};

subtest 'a month is 30 days' => sub {
    is $nginx->admitted(2, '/months'),                1,           'the count';
    is $nginx->get('/months')->header('Retry-After'), 30 * 86_400, 'the wait';
};

$nginx->stop;

done_testing;

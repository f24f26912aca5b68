#!/usr/bin/env perl

# throttle_token_bucket as time passes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Server qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_nginx(clock => $clock, http => <<'HTTP', server => <<'SERVER');
throttle_token_bucket plain  rate=10r/s         key=$args;
throttle_token_bucket deep   rate=2r/s burst=20 key=$args;
throttle_token_bucket minute rate=1r/m          key=$args;
throttle_token_bucket thirds rate=3r/s          key=$args;
HTTP
location /plain  { throttle plain;  empty_gif; }
location /deep   { throttle deep;   empty_gif; }
location /minute { throttle minute; empty_gif; }
location /thirds { throttle thirds; empty_gif; }
SERVER

subtest 'it starts full, and refills evenly' => sub {
    is $nginx->admitted(20, '/plain'), 10, 'the burst is the count of the rate';
    $clock->advance(0.099);
    is $nginx->admitted(20, '/plain'), 0, 'nothing a millisecond early';
    $clock->advance(0.001);
    is $nginx->admitted(20, '/plain'), 1, 'a token after a tenth of a second';
    $clock->advance(0.35);
    is $nginx->admitted(20, '/plain'), 3, 'three and a half tokens admit three';
    $clock->advance(0.05);
    is $nginx->admitted(20, '/plain'), 1, 'and the half is kept';
};

subtest 'burst= sets its depth, not its pace' => sub {
    is $nginx->admitted(30, '/deep'), 20, 'the whole burst at once';
    $clock->advance(1);
    is $nginx->admitted(30, '/deep'), 2, 'then the rate';
    $clock->advance(86_400);
    is $nginx->admitted(30, '/deep'), 20, 'an idle day earns one burst';
};

subtest '1r/m is one every 60 s, however often the client asks' => sub {
    is $nginx->admitted(1, '/minute'), 1, 'the first';
    my $early = 0;
    for my $step ((1) x 59, 0.999) {
        $clock->advance($step);
        $early += $nginx->admitted(1, '/minute');
    }
    is $early, 0, 'none for 59.999 s';
    $clock->advance(0.001);
    is $nginx->admitted(2, '/minute'), 1, 'one at 60 s';
};

subtest 'a rate that does not divide a second neither gains nor loses' => sub {
    my $client   = $nginx->client;
    my $admitted = $client->admitted(5, '/thirds');
    for (1 .. 1000) {
        $clock->advance(0.7);
        $admitted += $client->admitted(4, '/thirds');
    }
    is $admitted, 3 + 3 * 700, 'burst + rate * time';
};

subtest 'a key idle for years comes back full' => sub {
    is $nginx->admitted(20, '/plain?idle'), 10, 'spent';

    # 2**31 and 2**32 ms are where a 32-bit clock would wrap.
    for my $seconds (2_147_483.648, 4_294_967.296, 5 * 365 * 86_400) {
        $clock->advance($seconds);
        is $nginx->admitted(20, '/plain?idle'), 10, "after $seconds s";
    }
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# throttle_sliding_window as time passes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Server qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:29:59');
my $nginx = start_nginx(clock => $clock, http => <<'HTTP', server => <<'SERVER');
throttle_sliding_window months rate=1r/month;
HTTP
location /months { throttle months; empty_gif; }
SERVER

subtest 'a month is 30 days' => sub {
    is $nginx->admitted(2, '/months'),                1,           'the count';
    is $nginx->get('/months')->header('Retry-After'), 30 * 86_400, 'the wait';
    $clock->advance(30 * 86_400);
    is $nginx->admitted(2, '/months'), 1, 'the count again';
};

$nginx->stop;

done_testing;

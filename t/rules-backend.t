#!/usr/bin/env perl

# Steering the rules that heed a backend: breakers, adaptive limits and warming buckets.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Console  qw($NO $YES refuses start_console);
use Test::Throttle::Exchange qw(conclude);
use Test::Throttle::Proxy    qw(statuses);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:00:00');
my $nginx = start_console(clock => $clock, http => <<'HTTP');
throttle_breaker      app      min_requests=2;
throttle_concurrency  adaptive max=100 adaptive min=2 key=all;
throttle_token_bucket warming  rate=300r/s warmup=1h key=$arg_key;
HTTP

subtest 'a breaker' => sub {
    my $outcomes = sub {
        join ' ', map { conclude($nginx, $nginx->ask(0, '/by/app'), $_)->code } @_;
    };
    is_deeply [ @{ $nginx->rule('app') }{qw(kind settings state)} ], [ 'breaker', { dry_run => $NO }, 'closed' ],
        'has one setting';
    refuses $nginx, 400, qr/dry_run/,
        PATCH => 'rules/app',
        { rate => '1r/s' };
    refuses $nginx, 400, qr/no limit/, PUT => 'rules/app/keys/override', {};
    is $outcomes->(500, 500, 200), '500 500 503', 'opens';

    $nginx->change_rule(app => dry_run => $YES);
    is $outcomes->(200), 200, 'refuses nobody as a dry run';
    $nginx->reply(DELETE => 'rules/app/override');
    is $outcomes->(200), 503, 'is still open afterwards';
    is_deeply $nginx->totals('app'), { passed => 2, rejected => 2, would_reject => 1 }, 'counts each';

    $nginx->reply(DELETE => 'rules/app/keys');
    is $nginx->rule('app')->{state}, 'closed', 'closes when it is forgiven';
    is $outcomes->(200),             200,      'and lets requests through';
};

subtest 'an adaptive limit' => sub {
    refuses $nginx, 400, qr/min/,
        PATCH => 'rules/adaptive',
        { max => 1 };
    is $nginx->change_rule(adaptive => max => 2)->{limit}, 2, 'stays under a new max';
    my @held = map { $nginx->hold($_, '/by/adaptive') } 0, 1;
    is statuses($nginx->ask(0, '/by/adaptive')), 429, 'in traffic too';
    $_->answer for @held;
};

subtest 'a warming bucket' => sub {
    my $in_a_second = sub {
        my ($key, $passed) = (@_, 0);
        $nginx->admitted(50, "/by/warming?key=$key");
        for (1 .. 100) {
            $clock->advance(0.01);
            $passed += $nginx->admitted(10, "/by/warming?key=$key");
        }
        return $passed;
    };
    cmp_ok abs($in_a_second->('ann') - 100), '<=', 1, 'starts at a third of its rate';
    $nginx->change_rule(warming => rate => '600r/s');
    cmp_ok abs($in_a_second->('ann') - 200), '<=', 1, 'or of a new one';
    $nginx->limit_key(warming => 'key=bob', rate => '900r/s');
    cmp_ok abs($in_a_second->('bob') - 300), '<=', 1, "or of a key's own";
};

$nginx->stop;

done_testing;

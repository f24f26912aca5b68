#!/usr/bin/env perl

# "nginx -t" on warm-up, breakers, adaptive limits and final costs.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

# For each rule: parameters, the token that the error must quote, and what it expected.
my %BAD = (
    'token_bucket a rate=10r/s' => [
        (map { [ "warmup=$_", $_, '\d' ] } qw(soon -1s 0s 2year $arg_warmup)),
        [ 'warmup=',             'warmup=',     'a value' ],
        [ 'warmup=1s warmup=2s', 'warmup',      'once' ],
        [ 'final_cost=',         'final_cost=', 'a value' ],
        [ 'final_cost=$nowhere', 'nowhere',     'map' ],
        [ 'adaptive',            'adaptive',    'rate=' ],
    ],
    'leaky_bucket a rate=10r/s'   => [ [ 'warmup=1s', 'warmup', 'rate=' ] ],
    'fixed_window a rate=10r/s'   => [ [ 'warmup=1s', 'warmup', 'rate=' ] ],
    'sliding_window a rate=10r/s' => [ [ 'warmup=1s', 'warmup', 'rate=' ] ],
    'bandwidth a rate=1m'         => [ map { [ $_, s/=.*//r, 'rate=' ] } qw(warmup=1s final_cost=$status) ],
    'concurrency a max=10'        => [
        (map { [ "adaptive min=$_", $_, '' ] } qw(0 -1 1.5 few 11 $arg_min)),
        [ 'adaptive',           'a',          'min=' ],
        [ 'min=2',              '2',          'adaptive' ],
        [ 'adaptive=on min=2',  'adaptive',   '' ],
        [ 'final_cost=$status', 'final_cost', 'max=' ],
    ],
    'breaker a' => [
        (map { [ "error_ratio=$_",        $_, '%' ] } qw(0 0% 50 101% 1.5 -1% half $arg_ratio)),
        (map { [ "slow=1s slow_ratio=$_", $_, '%' ] } qw(0 101%)),
        (map { [ "min_requests=$_",       $_, '1 to 1000000\b' ] } qw(0 -1 many 1000001)),
        (   map { ([ "window=$_", $_, '\d' ], [ "open=$_", $_, '\d' ], [ "slow_ratio=1 slow=$_", $_, '\d' ]) }
                qw(soon 0s)
        ),
        (map { [ $_, s/=.*//r, 'error_ratio=' ] } qw(rate=1r/s max=1 cost=2 queue=1 final_cost=$status)),
        [ 'slow=1s',        '1s',  'slow_ratio=' ],
        [ 'slow_ratio=50%', '50%', 'slow=' ],
    ],
);

for my $rule (sort keys %BAD) {
    config_fails("throttle_$rule $_->[0];", @$_[ 1, 2 ]) for @{ $BAD{$rule} };
}

config_passes("throttle_$_;")
    for 'token_bucket a rate=10r/s burst=50 warmup=90 queue=10 final_cost=$status',
    'token_bucket a rate=$arg_rate default_rate=1r/s warmup=1h30m',
    (map {"$_ a rate=5r/10m cost=0 final_cost=\$upstream_http_x_cost"} qw(leaky_bucket fixed_window sliding_window)),
    'concurrency a max=10 adaptive min=10',
    'concurrency a min=1 adaptive max=$arg_max default_max=100 key=all queue=10',
    'breaker a',
    'breaker a error_ratio=0.1% slow_ratio=0.9 slow=250ms min_requests=1 window=1m open=30s',
    'breaker a error_ratio=100% key=$host if=$https after_auth status=502 dry_run';

subtest 'what a node learns of its backend is not shared' => sub {
    my $redis = 'throttle_redis fleet unix:///nowhere/redis.sock;';
    config_fails("$redis throttle_token_bucket a rate=10r/s warmup=1s redis=fleet;", 'warmup',   'no redis=');
    config_fails("$redis throttle_concurrency a max=10 adaptive min=1 redis=fleet;", 'adaptive', 'no redis=');
    config_fails("$redis throttle_breaker a redis=fleet;",                           'redis',    'error_ratio=');
    config_passes("$redis throttle_sliding_window a rate=5r/10m final_cost=\$status redis=fleet;");
};

done_testing;

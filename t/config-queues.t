#!/usr/bin/env perl

# "nginx -t" on concurrency rules, leaky buckets and queues.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

my @QUEUEING = ('token_bucket a rate=1r/s', 'leaky_bucket a rate=1r/s', 'concurrency a max=1');

# Parameters, the token that the error must quote, and what it expected.
my @BAD_QUEUES = (
    (map { [ "queue=$_",            $_, '0 to 1000000\b' ] } qw(-1 1.5 many 1000001 18446744073709551617 $arg_queue)),
    (map { [ "queue=1 priority=$_", $_, '0 to 3' ] } qw(-1 4 256 high)),
    (map { [ "queue=1 max_wait=$_", $_, '\d' ] } qw(soon -1s 0s 2year $arg_wait)),
    [ 'queue=',                    'queue=',  'a value' ],
    [ 'queue',                     'queue',   'queue=' ],
    [ 'queue=1 queue=2',           'queue',   'once' ],
    [ 'max_wait=5s',               '5s',      'queue=' ],
    [ 'priority=1',                '1',       'queue=' ],
    [ 'priority=$arg_p',           '$arg_p',  'queue=' ],
    [ 'queue=1 priority=$nowhere', 'nowhere', 'map' ],
);

my @GOOD_QUEUES = (
    'queue=0', 'queue=1000000',
    'queue=1 max_wait=1ms priority=0',
    'queue=1 max_wait=1h priority=3',
    'priority=$arg_p max_wait=5s queue=10 after_auth dry_run',
);

for my $rule (@QUEUEING) {
    subtest "a queue on throttle_$rule" => sub {
        config_fails("throttle_$rule $_->[0];", @$_[ 1, 2 ]) for @BAD_QUEUES;
        config_passes("throttle_$rule $_;") for @GOOD_QUEUES;
    };
}

subtest 'other kinds have no queue' => sub {
    for my $rule ('fixed_window a rate=1r/s', 'sliding_window a rate=1r/s', 'bandwidth a rate=1m') {
        config_fails("throttle_$rule $_=1;", $_, 'rate=') for qw(queue max_wait priority);
    }
};

subtest 'throttle_concurrency' => sub {
    config_fails("throttle_concurrency a $_->[0];", @$_[ 1, 2 ])
        for (
        (map { [ "max=$_", $_, '0 to 1000000000' ] } qw(-1 1.5 many 10r/s 1000000001)),
        [ 'key=$uri',                      'a',           'max=' ],
        [ 'max=',                          'max=',        'a value' ],
        [ 'max=$arg_max',                  '$arg_max',    'default_max=' ],
        [ 'max=$arg_max default_max=many', 'many',        'whole number' ],
        [ 'max=$nowhere default_max=1',    'nowhere',     'map' ],
        [ 'max=1 default_max=2',           'default_max', 'variable|\$' ],
        [ 'max=1 rate=1r/s',               'rate',        'max=' ],
        [ 'max=1 burst=2',                 'burst',       'max=' ],
        [ 'max=2 cost=3',                  '3',           'at most' ],
        );
    config_passes("throttle_concurrency a $_;")
        for 'max=0', 'max=1000000000', 'max=2 cost=2', 'max=$arg_max default_max=5',
        'max=200 key=all queue=1000 max_wait=5s status=503';
};

subtest 'throttle_leaky_bucket' => sub {
    config_fails('throttle_leaky_bucket a queue=5;',           'a',      'rate=');
    config_fails('throttle_leaky_bucket a rate=fast;',         'fast',   '10r/s');
    config_fails('throttle_leaky_bucket a rate=$arg_r;',       '$arg_r', 'default_rate=');
    config_fails('throttle_leaky_bucket a rate=1r/s burst=5;', 'burst',  'queue=');
    config_passes("throttle_leaky_bucket a $_;")
        for 'rate=0r/s', 'rate=1000000000r/ms', 'rate=1r/s cost=10', 'rate=$arg_r default_rate=1r/s';
};

done_testing;

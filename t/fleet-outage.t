#!/usr/bin/env perl

# Whichever way Redis fails, requests stop waiting for it, and the node finds it again.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet qw(in_turn seconds_for);
use Test::Throttle::Flood qw(flood);
use Test::Throttle::Link;
use Test::Throttle::Node    qw($BACK $ON_ITS_OWN start_node start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my $TIMEOUT = 1;

my $redis   = start_redis();
my $link    = Test::Throttle::Link->new($redis);
my %setting = (
    workers => 2,
    http    => 'throttle_sliding_window five key=$args rate=5r/h redis=fleet;',
    server  => 'location /five { throttle five; empty_gif; }',
);
my %through_link = (%setting, redis => $link->url, timeout => "${TIMEOUT}s");

# The witness shows that counts are shared again. It has no link to break.
my ($witness) = start_nodes(1, %setting, redis => $redis->url);

sub copes {
    my ($node, $key, $mend) = @_;
    my $log     = $node->error_log;
    my @clients = $node->clients;
    my $statuses;

    my $first = seconds_for(sub { $statuses = flood(\@clients, 20, "/five?$key-first-%d") });
    is_deeply $statuses, { 200 => 20 }, 'the first requests pass';
    cmp_ok $first, '<', 1.8 * $TIMEOUT, 'having waited for one timeout at most';

    my $later = seconds_for(sub { $statuses = flood(\@clients, 200, "/five?$key-later-%d") });
    is_deeply $statuses, { 200 => 200 }, 'later ones pass';
    cmp_ok $later, '<', 0.8 * $TIMEOUT, 'without waiting';

    like $node->admitted(20, "/five?$key-alone"), qr/^[1-5]$/, 'a key is still limited, and gets no 5xx';
    is $node->redis_metric('up'), 0, 'the metrics say that the node is on its own';
    cmp_ok $node->redis_metric('errors_total'),                                   '>',  0,   'and count errors';
    cmp_ok $node->metric('throttle_fallbacks_total{rule="five",reason="redis"}'), '>=', 200, 'and requests decided so';
    wait_until('the log says so', sub { $log->lines($ON_ITS_OWN) });

    $mend->();
    $_->await_redis for $node, $witness;
    is in_turn([ $node, $witness ], 12, "/five?$key-after"), 5, 'with no reload, the count is shared again';
    wait_until('the log says so', sub { $log->lines($BACK) });
    is scalar $log->lines($ON_ITS_OWN), 1, 'the log tells of the failure once';
    is scalar $log->lines($BACK),       1, 'and once of the recovery';
    $node->stop;
    return;
}

# A name, and how to break and to mend.
my @FAULTS = (
    [ 'refuses',      sub { $link->cut },        sub { $link->mend } ],
    [ 'hangs',        sub { $redis->freeze },    sub { $redis->thaw } ],
    [ 'answers late', sub { $link->hold_reply }, sub { $link->mend } ],
    [   'is out of memory',
        sub { $redis->call(qw(CONFIG SET maxmemory 1)) },
        sub { $redis->call(qw(CONFIG SET maxmemory 0)) }
    ],
    [ 'restarts empty', sub { $redis->halt }, sub { $redis->start } ],
);
for my $number (keys @FAULTS) {
    my ($name, $break, $mend) = @{ $FAULTS[$number] };
    subtest "Redis $name" => sub {
        my ($node) = start_nodes(1, %through_link);
        is $node->admitted(1, "/five?$number-before"), 1, 'all is well at first';
        $break->();
        copes($node, $number, $mend);
    };
}

for my $fault (qw(cut hang)) {
    subtest "nginx starts while the link is in the state \"$fault\"" => sub {
        $link->$fault;
        copes(start_node(%through_link), $fault, sub { $link->mend });
    };
}

subtest 'a hung Redis holds up neither a reload nor a stop' => sub {
    my ($node) = start_nodes(1, %through_link);
    $node->admitted(3, '/five?stop');
    $link->hang;
    $node->reload;
    is $node->admitted(1, '/five?reloaded'), 1, 'new workers answer';
    cmp_ok seconds_for(sub { $node->stop }), '<', 5 * $TIMEOUT, 'and nginx ends';
};

$witness->stop;

done_testing;

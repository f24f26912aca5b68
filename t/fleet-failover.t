#!/usr/bin/env perl

# Limits hold under load while Redis forgets its scripts, or a Sentinel replaces the primary.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util            qw(all);
use Time::HiRes           qw(time);
use Test::Throttle::Fleet qw(in_turn is_used_up outlast_leases);
use Test::Throttle::Load;
use Test::Throttle::Node     qw($ON_ITS_OWN start_node start_nodes);
use Test::Throttle::Process  qw(wait_until);
use Test::Throttle::Redis    qw(start_redis);
use Test::Throttle::Sentinel qw(start_sentinel);
use Test::Throttle::Upstream;

my $LIMIT = 10_000;

my %setting = (workers => 2, http => <<"HTTP", server => <<'SERVER');
throttle_sliding_window leased key=all rate=${LIMIT}r/year redis=fleet;
throttle_fixed_window   exact  key=all rate=500r/year redis=fleet lease=off;
throttle_token_bucket   five   key=\$args rate=5r/year redis=fleet;
throttle_blacklist      banned redis=fleet;
HTTP
location /leased { throttle leased; empty_gif; }
location /exact  { throttle exact;  empty_gif; }
location /five   { throttle banned five; empty_gif; }
SERVER

subtest 'a script flush' => sub {
    my $redis = start_redis();
    my @nodes = start_nodes(2, %setting, redis => $redis->url);
    my $load  = Test::Throttle::Load->new(\@nodes, qw(/leased /exact));
    $load->around(sub { $redis->call(qw(SCRIPT FLUSH)) }) for 1 .. 40;
    $load->finish($LIMIT);

    like $redis->info('errorstat_NOSCRIPT'), qr/count=[1-9]/, 'calls met a missing script';
    is $load->passed('/exact'), 500, 'lease=off stays exact';
    is_used_up $load->passed('/leased'), $LIMIT, 'with leases';
    is $load->errors, 0, 'no request fails';
    is scalar $_->error_log->lines($ON_ITS_OWN), 0, 'and no node is ever on its own' for @nodes;
    $_->stop for @nodes;
};

# Whether the node's next new key goes to that Redis.
sub counts_in {
    my ($node, $redis) = @_;
    state $probe = 0;
    my $counters = $redis->counters;
    $node->get('/five?probe' . $probe++);
    return $node->redis_metric('up') && $redis->counters > $counters;
}

# Returns how many more than the limit passed, and how many passed while the fleet changed over.
sub fail_over {
    my ($to_old_primary) = @_;
    my $sentinel         = start_sentinel();
    my $old              = $sentinel->primary;
    my @nodes            = start_nodes(2, %setting, redis => $sentinel->url . ' sentinel=main', timeout => '1s');
    $_->await_fleet_of(2) for @nodes;
    is in_turn(\@nodes, 6, '/five?spent'), 5, 'a key is spent';
    $nodes[0]->add(banned => '192.0.2.1');

    my $load = Test::Throttle::Load->new(\@nodes, '/leased');
    $load->rounds(100);
    $sentinel->await_replica;
    my $before = $load->passed('/leased');
    $to_old_primary->($old);
    $load->around(sub { $sentinel->fail_over });
    $load->keep_until('the Sentinel names the replica', sub { $sentinel->primary != $old });

    my $new = $sentinel->primary->reconnect;
    $load->keep_until(
        'every node counts in the new primary',
        sub {
            all { counts_in($_, $new) } (@nodes) x 8;
        }
    );
    outlast_leases();
    my $meanwhile = $load->passed('/leased') - $before;
    $load->finish($LIMIT);

    is $load->errors, 0, 'no request fails';
    cmp_ok $load->passed('/leased'), '>=', 0.98 * $LIMIT - 1, 'at least 98% of the limit is used';
    is in_turn(\@nodes, 6,  '/five?spent'), 0, 'the spent key stays spent';
    is in_turn(\@nodes, 12, '/five?new'),   5, 'a new one is shared';
    is $nodes[1]->statuses_at('/five', '192.0.2.1'), 403, 'and a ban stands';
    $_->stop for @nodes;
    return ($load->passed('/leased') - $LIMIT, $meanwhile);
}

subtest 'a failover from a primary that hangs, with its sockets open' => sub {
    my ($excess) = fail_over(sub { $_[0]->freeze });

    # Whether a call in flight was charged cannot be known, and it must not be charged twice.
    cmp_ok $excess, '<=', 20, 'what the nodes admitted alone is charged, but for the round that was in flight';
};

subtest 'a failover from a primary that goes on answering' => sub {
    my ($excess, $meanwhile) = fail_over(sub { });
    cmp_ok $excess, '<=', $meanwhile + 0.02 * $LIMIT, 'the excess is at most what the old primary granted meanwhile';
};

subtest 'a Sentinel that fails does not stop the counting' => sub {
    for my $fault (qw(freeze halt)) {
        my $sentinel = start_sentinel();
        my @nodes    = start_nodes(2, %setting, redis => $sentinel->url . ' sentinel=main', timeout => '1s');
        my $load     = Test::Throttle::Load->new(\@nodes, '/exact');
        $load->rounds(1);
        $sentinel->watcher->$fault;
        my $began = time;
        $load->keep_until('a call to the Sentinel has failed', sub { time > $began + 1.5 });
        $load->finish(500);
        is $load->passed('/exact'), 500, "$fault: the count is exact";
        is scalar $_->error_log->lines($ON_ITS_OWN), 0, 'and no node is on its own' for @nodes;
        $_->stop for @nodes;
    }
};

subtest 'Sentinels that take a connection and never answer, listed before a live one' => sub {
    my $sentinel = start_sentinel();
    my $old      = $sentinel->primary;
    my @silent   = map { Test::Throttle::Upstream->new } 1, 2;
    my $urls     = join ' ', (map { 'redis://' . $_->address } @silent), $sentinel->url;
    my $node     = start_node(%setting, redis => "$urls sentinel=main", timeout => '1s');
    wait_until('the node counts in the primary', sub { counts_in($node, $old) });
    is scalar(grep { $_->has_request } @silent), 2, 'the node tries both';
    is $node->admitted(6, '/five?before'),       5, 'and goes on to find the primary';

    $sentinel->await_replica;
    $sentinel->fail_over;
    wait_until('the Sentinel names the replica', sub { $sentinel->primary != $old });
    my $new = $sentinel->primary->reconnect;
    wait_until('the node counts in the new primary', sub { counts_in($node, $new) });
    is $node->remaining(five => 'before'), 0, 'it follows a failover, and the key stays spent';
    $node->stop;
};

subtest 'a Sentinel that misses the failover, listed first' => sub {
    my $sentinel = start_sentinel();
    my $old      = $sentinel->primary;

    # It names the primary, but cannot hear the other's news through it.
    $old->call(qw(ACL SETUSER deaf on >word +ping));
    my $stale = start_redis(
        arguments => ['--sentinel'],
        config    => join "\n",
        'sentinel monitor main 127.0.0.1 ' . $old->port . ' 2',
        'sentinel auth-user main deaf', 'sentinel auth-pass main word',
    );
    my $node = start_node(%setting, redis => join(' ', $stale->url, $sentinel->url, 'sentinel=main'), timeout => '1s');
    wait_until('the node counts in the primary', sub { counts_in($node, $old) });

    $sentinel->await_replica;
    $sentinel->fail_over;
    wait_until('the Sentinel names the replica', sub { $sentinel->primary != $old });
    my $new = $sentinel->primary->reconnect;
    ok wait_until('the node counts in the new primary', sub { counts_in($node, $new) }), 'the node follows the other';
    is $stale->call(qw(SENTINEL GET-MASTER-ADDR-BY-NAME main))->[1], $old->port, 'while the first is still behind';
    ok wait_until('the move is logged', sub { $node->error_log->lines(qr/has a new primary/) }), 'and says so';

    $sentinel->watcher->halt;
    sleep 3;
    ok counts_in($node, $new), 'it does not go back when only the first is left';
    $node->stop;
};

subtest 'with no Sentinel left, a node comes back to the last primary' => sub {
    my $sentinel = start_sentinel();
    my $primary  = $sentinel->primary;
    my @nodes    = start_nodes(2, %setting, redis => $sentinel->url . ' sentinel=main', timeout => '1s');
    $sentinel->watcher->halt;
    $primary->freeze;
    $_->await_on_its_own for @nodes;
    $primary->thaw;
    $_->await_redis for @nodes;
    is in_turn(\@nodes, 12, '/five?back'), 5, 'and shares counts again';
    $_->reload for @nodes;
    is in_turn(\@nodes, 12, '/five?reloaded'), 5, 'also after a reload';
    ok wait_until('a warning', sub { $nodes[0]->error_log->lines(qr/no Sentinel answers: /) }), 'the log says what is wrong';
    $_->stop for @nodes;
};

done_testing;

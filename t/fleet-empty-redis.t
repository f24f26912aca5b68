#!/usr/bin/env perl

# A Redis that has lost data gets back bans, slots and long counts, but nothing that was lifted or forgiven.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet qw(holds_within_a_second in_turn outlast_leases);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Upstream;

my $upstream = Test::Throttle::Upstream->new;
my $backend  = $upstream->address;
my %setting  = (workers => 2, http => <<'HTTP', server => <<"SERVER");
throttle_blacklist banned redis=fleet;
throttle_fixed_window   monthly key=$args rate=10r/month redis=fleet;
throttle_sliding_window daily   key=$args rate=10r/d redis=fleet;
throttle_concurrency    slots   key=all max=1 redis=fleet;
throttle banned;
HTTP
location /monthly { throttle monthly; empty_gif; }
location /daily   { throttle daily;   empty_gif; }
location /hold    { throttle slots;   proxy_pass http://$backend; }
location /try     { throttle slots;   empty_gif; }
SERVER

my $redis = start_redis();
my @links = map { Test::Throttle::Link->new($redis) } 1, 2;
my @nodes = map { start_nodes(1, %setting, redis => $_->url) } @links;
my ($fresh,      $stale)      = @nodes;
my ($fresh_link, $stale_link) = @links;

sub await_status {
    my ($status, $address, @where) = @_;
    for my $node (@where) {
        wait_until("$address gets $status", sub { $node->statuses($address) == $status });
    }
    return;
}

sub ban_everywhere {
    my ($address) = @_;
    $fresh->add(banned => $address);
    return await_status(403, $address, @nodes);
}

# Only Redis can have told a new node anything.
sub with_new_node {
    my ($action) = @_;
    my ($node)   = start_nodes(1, %setting, redis => $redis->url);
    $action->($node);
    return $node->stop;
}

# Changes from one node arrive in order, so a ban made after it is back marks the end of what it brought.
sub stays_lifted {
    my ($address) = @_;
    state $marks = 0;
    for my $node (@nodes) {
        my $mark = '198.51.100.' . ++$marks;
        $node->await_redis;
        $node->add(banned => $mark);
        await_status(403, $mark, @nodes);
    }
    outlast_leases();
    is join(' ', map { $_->statuses($address) } @nodes), '200 200', 'the ban is lifted on both';
    with_new_node(
        sub {
            my ($node) = @_;
            await_status(403, "198.51.100.$marks", $node);
            is $node->statuses($address), 200, 'and in Redis';
        }
    );
    return;
}

my %EMPTYING = (
    'a restart'                                 => sub { $redis->restart },
    'FLUSHALL, which breaks no connection'      => sub { $redis->call('FLUSHALL') },
    'a restart while the nodes are stopped too' =>
        sub { $_->halt('QUIT') for @nodes; $redis->restart; $_->start for @nodes },
);
my $round = 0;
for my $name (sort keys %EMPTYING) {
    my $address = '192.0.2.' . ++$round;
    subtest "after $name" => sub {
        ban_everywhere($address);
        is in_turn(\@nodes, 6, "/$_?$round"), 6, "a key uses 6 of 10, $_" for qw(monthly daily);
        $EMPTYING{$name}->();
        wait_until('Redis has the counts again', sub { $redis->counters >= 2 * $round });
        $_->await_redis for @nodes;
        outlast_leases();
        with_new_node(
            sub {
                my ($node) = @_;
                await_status(403, $address, $node);
                is $node->admitted(10, "/$_?$round"), 4, "a new node has the ban, and admits the other 4, $_"
                    for qw(monthly daily);
            }
        );
    };
}

subtest 'a node that was stopped during an unban' => sub {
    ban_everywhere('203.0.113.1');
    $stale->halt('QUIT');
    $fresh->remove(banned => '203.0.113.1');
    $stale->start;
    stays_lifted('203.0.113.1');
};

for my $case ([ last => '203.0.113.2', @links ], [ first => '203.0.113.3', reverse @links ]) {
    my ($place, $address, @order) = @$case;
    subtest "a node that missed an unban, and is the $place to reach an empty Redis" => sub {
        ban_everywhere($address);
        $stale_link->cut;
        is $fresh->remove(banned => $address)->{scope}, 'fleet', 'the other lifts the ban';
        $fresh_link->cut;
        $redis->restart;
        is $stale->statuses($address), 403, 'the stale node still has it';

        $order[0]->mend;
        wait_until('Redis has the list again', sub { scalar $redis->names('*banned*') });
        outlast_leases();
        $order[1]->mend;
        stays_lifted($address);
    };
}

subtest 'a list that has lost one of its parts' => sub {
    ban_everywhere('203.0.113.4');
    is $redis->call(DEL => 'throttle:1:{banned.blacklist}:log'), 1, 'as by eviction';
    with_new_node(
        sub {
            my ($node) = @_;
            ok wait_until('a new node has the ban', sub { $node->statuses('203.0.113.4') == 403 }), 'is sent again';
        }
    );
};

subtest 'a Redis that comes back from an old snapshot' => sub {
    $stale->get('/monthly?saved');
    $redis->call('SAVE');
    is $stale->admitted(8, "/monthly?$_"), 8, "\"$_\" uses 8 after it" for qw(saved unsaved);
    outlast_leases();
    $stale->await_redis;
    $redis->halt;
    $_->await_on_its_own for @nodes;
    $redis->start_from_snapshot;
    $_->await_redis for @nodes;
    is $fresh->admitted(10, '/monthly?saved'),   1, 'gets back the count of a key that it had';
    is $fresh->admitted(10, '/monthly?unsaved'), 2, 'and of one that it had not';
};

subtest 'a key that another node has forgiven' => sub {
    is $stale->admitted(10, "/monthly?$_"), 10, "\"$_\" is spent" for qw(forgiven kept);
    my ($other) = start_nodes(1, %setting, redis => $redis->url);
    $other->reply(DELETE => 'rules/monthly/keys?key=forgiven');

    # Live changes arrive in order, so this one shows that the node has heard.
    $other->reply(PUT => 'rules/daily/keys/override?key=mark', { rate => 'off' });
    wait_until('the node has heard', sub { @{ $stale->reply(GET => 'rules/daily')->{key_overrides} } });
    outlast_leases();
    $redis->call('FLUSHALL');
    wait_until('Redis has the counts again', sub { !$other->remaining(monthly => 'kept') });
    is $other->admitted(10, '/monthly?forgiven'), 10, 'stays forgiven';
    $other->stop;
};

subtest 'a slot that is held' => sub {
    my $client = $stale->send_get('/hold');
    my $held = $upstream->take($client);
    $redis->call('FLUSHALL');
    holds_within_a_second [$fresh], sub { !$_->admitted(1, '/try') }, 'counts again, before it is due for renewal';
    $held->answer;
};

subtest 'a reload that names another Redis ahead of a rule\'s own' => sub {
    my ($own, $other) = map { "throttle_redis $_ " . $redis->url . " prefix=$_ timeout=10s;" } qw(own other);
    my $rules = $setting{http} =~ s/month redis=fleet/month redis=own/r;
    $stale->reload(http => "$own\n$rules");
    is $stale->admitted(6, '/monthly?moved'), 6, 'a key uses 6 of 10';
    $stale->reload(http => "$other\n$own\n$rules");
    $redis->call('FLUSHALL');
    wait_until('Redis has the count again', sub { scalar $redis->names('own:1:c:*') });
    is $stale->remaining(monthly => 'moved'), 4, 'which is restored';
};

$_->stop for @nodes;

done_testing;

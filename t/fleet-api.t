#!/usr/bin/env perl

# What the API changes in a shared rule, it changes for the fleet.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use JSON::PP                ();
use Test::Throttle::Fleet   qw(holds_within_a_second in_turn);
use Test::Throttle::Gateway qw(is_problem);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my %setting = (workers => 2, http => <<'HTTP', server => <<'SERVER');
throttle_sliding_window shared key=$args rate=4r/h redis=fleet;
throttle_sliding_window own    key=$args rate=4r/h;
HTTP
location /shared { throttle shared; empty_gif; }
SERVER

my $redis = start_redis();
my $link  = Test::Throttle::Link->new($redis);
my @nodes = map { start_nodes(1, %setting, redis => $_->url) } $redis, $link;
my ($one, $far) = @nodes;

sub rule_on {
    my ($node, $rule) = @_;
    return $node->reply(GET => 'rules/' . ($rule // 'shared'));
}

sub rate_becomes {
    my ($rate, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return holds_within_a_second \@nodes, sub { rule_on($_)->{settings}{rate} eq $rate }, $name;
}

subtest 'the status' => sub {
    $one->await_fleet_of(2);
    my ($status) = @{ $one->reply(GET => 'status')->{redis} };
    is "@$status{qw(name up nodes errors)}", 'fleet 1 2 0', 'tells of Redis and the fleet';
    is rule_on($one)->{redis},               'fleet',       'and a rule names its Redis';
};

subtest 'a new rate' => sub {
    is in_turn(\@nodes, 8, '/shared?a'), 4, 'a key is spent';
    is $one->reply(PATCH => 'rules/own',    { rate => '9r/h' })->{scope}, 'node',  'for a local rule is the node\'s';
    is $one->reply(PATCH => 'rules/shared', { rate => '7r/h' })->{scope}, 'fleet', 'for a shared one is the fleet\'s';
    rate_becomes '7r/h', 'every node has it';
    is rule_on($far, 'own')->{settings}{rate}, '4r/h', 'unlike the local rule\'s';
    is in_turn(\@nodes, 8, '/shared?a'),       3,      'the key gets the difference';

    my ($late) = start_nodes(1, %setting, redis => $redis->url);
    holds_within_a_second [$late], sub { rule_on($_)->{settings}{rate} eq '7r/h' }, 'a node that starts later has it';
    $late->stop;

    is $far->reply(DELETE => 'rules/shared/override')->{scope}, 'fleet', 'another node can take it back';
    rate_becomes '4r/h', 'every node has the file\'s rate';
};

subtest 'dry_run, for a while' => sub {
    $one->reply(PATCH => 'rules/shared', { dry_run => JSON::PP::true, ttl => '2s' });
    holds_within_a_second \@nodes, sub { $_->admitted(9, '/shared?a') == 9 }, 'no node refuses';
    ok wait_until('the change has expired', sub { !$_->admitted(1, '/shared?a') }), 'until it expires' for @nodes;
};

subtest 'one key' => sub {
    is in_turn(\@nodes, 3, '/shared?b'), 3, 'uses 3 of 4';
    is $_->remaining(shared => 'b'),     1, 'each node knows what remains' for @nodes;
    is in_turn(\@nodes, 4, '/shared?b'), 1, 'and looking cost nothing';

    is $one->reply(DELETE => 'rules/shared/keys?key=b')->{scope}, 'fleet', 'it is forgiven';
    holds_within_a_second [ $far, $one ], sub { $_->admitted(1, '/shared?b') }, 'every node admits it';
    is in_turn(\@nodes, 8, '/shared?b'), 2, 'up to its limit';
};

subtest 'a key\'s own limit' => sub {
    is $one->reply(PUT => 'rules/shared/keys/override?key=c', { rate => '6r/h' })->{scope}, 'fleet', 'is the fleet\'s';
    holds_within_a_second \@nodes, sub { @{ rule_on($_)->{key_overrides} } == 1 }, 'every node has it';
    is in_turn(\@nodes, 9, '/shared?c'), 6, 'it holds for that key';
    is in_turn(\@nodes, 9, '/shared?d'), 4, 'and no other';

    is $far->reply(DELETE => 'rules/shared/keys/override?key=c')->{scope}, 'fleet', 'another node can remove it';
    holds_within_a_second \@nodes, sub { !@{ rule_on($_)->{key_overrides} } }, 'no node has it';
};

subtest 'on a node that is on its own' => sub {
    $link->cut;
    $far->await_on_its_own;
    ok !$far->reply(GET => 'status')->{redis}[0]{up}, 'the status says so';
    is_problem $far->call($_ => 'rules/shared/keys?key=b'), 503, '(?i)redis', "$_ of a key fails" for qw(GET DELETE);
    is $far->reply(PATCH => 'rules/shared', { rate => '8r/h' })->{scope}, 'node', 'a change holds only there';
    $link->mend;
    $far->await_redis;
    rate_becomes '8r/h', 'until it is back';
};

$_->stop for @nodes;

done_testing;

#!/usr/bin/env perl

# nginx-conf/flash-sale.conf does what it says, on two nodes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Proxy   qw(statuses);
use Test::Throttle::Recipe  qw(start_recipe);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Metrics qw(samples);

my $redis = start_redis();
my @nodes
    = map { start_recipe('flash-sale', redis => $redis, server => 'location = /metrics { throttle_metrics; }') } 0, 1;
my $east = $nodes[0];

sub shop {
    my ($node, $host, $name, @member) = @_;
    return $node->send_identified([ 204, @member ], "192.0.2.$host", "POST /checkout?$name", 'X-Member: forged');
}

sub await_waiting {
    my ($node, $count) = @_;
    return wait_until("$count wait",
        sub { samples($node->get('/metrics')->content)->{'throttle_waiting{rule="checkout"}'} == $count });
}

my @held = map { my $node = $nodes[ $_ > 5 ? 1 : 0 ]; $node->upstream->take(shop($node, $_, 'early')) } 1 .. 20;

my @waiting;
for my $shopper ([ 101, 'visitor' ], [ 101, 'again' ], [ 102, 'member', 'X-Member: ann' ]) {
    push @waiting, shop($east, @$shopper);
    await_waiting($east, scalar @waiting);
}
ok $east->upstream_is_idle, 'with 5 checkouts on one node and 15 on the other, the next ones wait';
is statuses($east->send_as('192.0.2.101', "POST $_")), 429, "an address has two places at most, at $_"
    for qw(/checkout /Checkout);

my $browsing = $east->send_as('192.0.2.101', 'GET /catalogue');
is statuses($east->upstream->take($browsing)->answer->client), 200, 'the rest of the site is open';

pop(@held)->answer;
my $next = $east->upstream->take;
is $next->name, 'member', 'a slot that the other node frees goes to the member, who came last';
ok $east->upstream_is_idle, 'and to nobody else';
$next->answer;
is $east->upstream->serve(2), 'visitor again', 'visitors follow in order';
is statuses(@waiting),        '200 200 200',   'and all are answered';

is statuses($east->send_as('192.0.2.103', 'POST /checkout', 'Content-Length: 20000')), 413, 'a long body is refused';
my $stalled = $east->send_identified([204], '192.0.2.103', 'POST /checkout', 'Content-Length: 9');
$east->settle;
my $patient = shop($east, 104, 'patient');
is $stalled->rest, '', 'a client whose body stalls in the last slot is dropped';
is statuses($east->upstream->take($patient)->answer->client), 200, 'and the next shopper gets the slot';

$_->answer for @held;
$_->stop   for @nodes;

done_testing;

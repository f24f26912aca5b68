#!/usr/bin/env perl

# A late reply reaches no other request, and a call whose fate is unknown is not charged twice.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet qw(outlast_leases);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my $redis   = start_redis();
my $link    = Test::Throttle::Link->new($redis);
my %setting = (http => <<'HTTP', server => <<'SERVER');
add_header X-Remaining $throttle_remaining always;
throttle_fixed_window quota key=$arg_key cost=$arg_cost rate=100r/year redis=fleet lease=off;
HTTP
location /quota { throttle quota; empty_gif; }
SERVER
my ($witness) = start_nodes(1, %setting, redis => $redis->url);

sub outcome {
    my ($response) = @_;
    return $response->code . ' ' . $response->header('X-Remaining');
}

subtest 'replies that are slow, but in time' => sub {
    my ($node) = start_nodes(1, %setting, redis => $link->url);
    $witness->get("/quota?key=slow$_&cost=$_") for 1 .. 20, 100;

    $link->hold_reply;
    my $leaver = $node->send_get('/quota?key=slow100');
    ok !$leaver->answers_within(0.2), 'a request waits for a refusal';

    # nginx gives the next client the same connection structure.
    undef $leaver;
    $node->get('/worker');
    my @clients = map { $node->send_get("/quota?key=slow$_") } 1 .. 20;
    $node->get('/worker');
    $link->mend;
    is_deeply [ map { outcome($_->response) } @clients ], [ map { '200 ' . (99 - $_) } 1 .. 20 ],
        'after it has left, each of the others gets its own answer';
    $node->stop;
};

my ($node) = start_nodes(1, %setting, redis => $link->url, timeout => '1s');

# Returns the response to a request that meets the fault, once the node has recovered from it.
sub through {
    my ($fault, $query) = @_;
    $link->$fault;
    my $response = $node->get("/quota?$query");
    $link->mend;
    $node->await_redis;
    return $response;
}

subtest 'replies that come after the timeout' => sub {
    $witness->get("/quota?key=$_&cost=100") for qw(spent also-spent);
    is through(hold_reply => 'key=spent')->code, 200,      'the node decides without a refusal that is late';
    is outcome($node->get('/quota?key=fresh')),  '200 99', 'which does not reach the next request';

    is through(hold_reply => 'key=granted')->code,   200,     'and without a late grant';
    is outcome($node->get('/quota?key=also-spent')), '429 0', 'which does not either';
};

my %FATE = (
    hold_call  => 'a call that reaches Redis after the timeout',
    hold_reply => 'a call whose reply is late',
    lose_reply => 'a call whose reply is lost',
);
for my $fault (sort keys %FATE) {
    subtest $FATE{$fault} => sub {
        my $errors = $node->redis_metric('errors_total');
        is through($fault, "key=$fault&cost=10")->code, 200, 'the request passes';
        cmp_ok $node->redis_metric('errors_total'), '>', $errors, 'though its call failed';
        wait_until('it is charged', sub { $witness->remaining(quota => $fault) < 100 });
        outlast_leases();
        is $witness->remaining(quota => $fault), 90, 'and it is charged once';
    };
}

subtest 'a charge at recovery whose reply is lost' => sub {
    $link->cut;
    $node->await_on_its_own;
    is $node->get('/quota?key=debt&cost=10')->code, 200, 'a request passes meanwhile';
    $link->mend;
    $link->lose_reply;
    wait_until('it is charged', sub { $witness->remaining(quota => 'debt') < 100 });
    $node->await_redis;
    outlast_leases();
    is $witness->remaining(quota => 'debt'), 90, 'and is charged once';
};

$_->stop for $node, $witness;

done_testing;

#!/usr/bin/env perl

# A shared rule's live change, while an edit of the file rolls out over the fleet.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::Piece;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

sub file_with {
    my ($rate) = @_;
    return http => "throttle_token_bucket quota rate=$rate redis=fleet;";
}

sub quota_on {
    my ($node) = @_;
    return $node->reply(GET => 'rules/quota');
}

my $redis = start_redis();
my @nodes = start_nodes(2, redis => $redis->url, file_with('10r/h'));
my ($canary, $old) = @nodes;

sub change_on {
    my ($node, $rate) = @_;
    $node->reply(PATCH => 'rules/quota', { rate => $rate });
    return wait_until("both have $rate", sub { !grep { quota_on($_)->{settings}{rate} ne $rate } @nodes });
}

change_on($old, '100r/h');

subtest 'one node has the edit' => sub {
    $canary->reload(file_with('50r/h'));
    is quota_on($canary)->{settings}{rate}, '50r/h', 'there, the file wins';

    my $end = wait_until('the change has an end', sub { quota_on($old)->{overrides}{rate}{expires} });
    is quota_on($old)->{settings}{rate}, '100r/h', 'the other keeps the change';
    my $left = Time::Piece->strptime(substr($end, 0, 19), '%Y-%m-%dT%H:%M:%S')->epoch - time;
    is sprintf('%.0f', $left / 3600), 24, 'for 24 hours';
};

subtest 'a later change holds on both, though their files differ' => sub {
    ok change_on($canary, '200r/h'), 'made on the new file';
    ok change_on($old,    '300r/h'), 'or on the old';
    $canary->reload;
    is_deeply [ @{ quota_on($canary) }{qw(settings overrides)} ],
        [ quota_on($old)->{settings}, { rate => { expires => undef } } ], 'and through a reload';
};

subtest 'a node that drops the rule' => sub {
    $canary->reload(http => 'throttle_token_bucket other rate=1r/h redis=fleet;');
    $canary->reload(file_with('10r/h'));

    # Changes reach a node in order.
    $canary->reply(PATCH => 'rules/quota', { burst => 7 });
    wait_until('the burst has spread', sub { quota_on($old)->{settings}{burst} });
    is_deeply quota_on($old)->{overrides}{rate}, { expires => undef }, 'leaves the change to the others';
};

$_->stop for @nodes;

done_testing;

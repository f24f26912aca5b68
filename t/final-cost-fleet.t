#!/usr/bin/env perl

# final_cost= on rules that a fleet shares.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet   qw(outlast_leases);
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Proxy   qw(statuses);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Upstream;

my ($redis, $upstream) = (start_redis(), Test::Throttle::Upstream->new);
my @KINDS  = qw(token_bucket fixed_window sliding_window);
my $SHARED = 'redis=fleet key=$arg_key final_cost=$upstream_http_x_cost';
my @nodes  = start_nodes(
    2,
    redis => $redis->url,
    http  => join('',
        "throttle_sliding_window login rate=5r/10m $SHARED;",
        map {"throttle_$_ $_ rate=100r/year cost=10 $SHARED;"} @KINDS),
    server =>
        join('', map { "location /$_ { throttle $_; proxy_pass http://" . $upstream->address . '; }' } 'login', @KINDS),
);

sub ask {
    my ($node, $path) = @_;
    return $nodes[ $node % 2 ]->send_get($path);
}

# Has one node serve a request, and waits until the other sees what that leaves.
sub settles_at {
    my ($node, $rule, $key, $final, $left) = @_;
    my $status = statuses($upstream->take(ask($node, "/$rule?key=$key"))->answer(200, "X-Cost: $final")->client);
    wait_until("$rule has $left left", sub { $nodes[ 1 - $node % 2 ]->remaining($rule, $key) == $left });
    return $status == 200;
}

subtest '5r/10m on failures' => sub {
    is scalar(grep { settles_at($_, login => 'ann', 0, 5) } 1 .. 100), 100, '100 good logins pass';

    my @clients = map { ask($_, '/login?key=ann') } 1 .. 100;
    my @held    = map { $upstream->take } 1 .. 5;
    wait_until(
        'the rest are answered',
        sub {
            95 <= grep { $_->answers_within(0) } @clients;
        }
    );
    ok !$upstream->has_request, 'of 100 bad ones at once, exactly 5 reach the upstream';
    $_->answer(401, 'X-Cost: 1') for @held;
    is join(' ', sort split / /, statuses(@clients)), join(' ', (401) x 5, (429) x 95), 'and the rest are refused';
};

for my $kind (@KINDS) {
    ok settles_at(0, $kind, 'bob', 3,   97), "$kind: a refund reaches the other node";
    ok settles_at(1, $kind, 'bob', 27,  70), 'and so does a further charge';
    ok settles_at(0, $kind, 'bob', 120, 0),  'and a debt';
}
outlast_leases();
is statuses(map { ask(1, "/$_?key=bob") } @KINDS), '429 429 429', 'which later requests wait out';
my $days = ask(0, '/token_bucket?key=bob')->response->header('Retry-After') / 86_400;
is sprintf('%.0f', $days), 219, 'the debt of 50 and their own 10, at 100 a year';

$_->stop for @nodes;

done_testing;

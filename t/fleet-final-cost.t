#!/usr/bin/env perl

# final_cost= on a shared rule settles with Redis.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet qw(in_turn outlast_leases);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Upstream;

my @KINDS = qw(token_bucket fixed_window sliding_window);

my $redis    = start_redis();
my $upstream = Test::Throttle::Upstream->new;
my $backend  = $upstream->address;
my %setting  = (
    redis => $redis->url,
    http  => join(
        "\n", map {"throttle_$_ $_ key=\$arg_key rate=20r/year cost=5 final_cost=\$arg_final redis=fleet;"} @KINDS
    ),
    server => join("\n",
        "location /held { throttle fixed_window; proxy_pass http://$backend; }",
        map {"location /$_ { throttle $_; empty_gif; }"} @KINDS),
);
my @nodes = start_nodes(2, %setting);
my ($one, $two) = @nodes;

# A key, its request's final cost, and what then remains of 20.
my @CASES = ([ more => 12, 8 ], [ less => 1, 19 ], [ free => 0, 20 ], [ bad => 'x', 15 ], [ all => 50, 0 ]);

for my $kind (@KINDS) {
    is $one->get("/$kind?key=$_->[0]&final=$_->[1]")->code, 200, "$kind admits a final cost of $_->[1]" for @CASES;
}
outlast_leases();

for my $kind (@KINDS) {
    subtest $kind => sub {
        for my $case (@CASES) {
            my ($key, $final, $left) = @$case;
            wait_until("$left remain for \"$key\"", sub { $two->remaining($kind, $key) == $left });
            is in_turn([ $two, $one ], 6, "/$kind?key=$key"), int($left / 5),
                "a final cost of $final leaves the fleet $left";
        }
    };
}

my $link = Test::Throttle::Link->new($redis);
my ($far) = start_nodes(1, %setting, redis => $link->url, timeout => '1s');

# What remains at recovery for a request that was admitted before the fault, and ends after it.
sub remaining_through {
    my ($key, $final, $fault) = @_;
    my $client = $far->send_get("/held?key=$key&final=$final");
    my $held = $upstream->take($client);
    outlast_leases();
    $fault->();
    $held->answer->client->response;
    $far->await_on_its_own;
    outlast_leases();
    $link->mend;
    $far->await_redis;
    wait_until('the request is settled', sub { $two->remaining(fixed_window => $key) != 15 });
    return $two->remaining(fixed_window => $key);
}

is remaining_through(owed => 12, sub { $link->hold_call }), 8, 'a final cost whose own call fails is charged later';
is remaining_through(refunded => 1, sub { $link->cut; $far->await_on_its_own }), 19,
    'and a refund that falls in an outage is made';

$_->stop for @nodes, $far;

done_testing;

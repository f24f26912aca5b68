#!/usr/bin/env perl

# final_cost= on a shared rule settles with Redis.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet   qw(in_turn outlast_leases);
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my @KINDS = qw(token_bucket fixed_window sliding_window);

my $redis = start_redis();
my @nodes = start_nodes(
    2,
    redis => $redis->url,
    http  => join(
        "\n", map {"throttle_$_ $_ key=\$arg_key rate=20r/year cost=5 final_cost=\$arg_final redis=fleet;"} @KINDS
    ),
    server => join("\n", map {"location /$_ { throttle $_; empty_gif; }"} @KINDS),
);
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

$_->stop for @nodes;

done_testing;

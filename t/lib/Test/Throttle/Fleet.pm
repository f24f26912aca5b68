package Test::Throttle::Fleet;

# Tests of what several Test::Throttle::Node do together.

use v5.20;
use warnings;

use Exporter   qw(import);
use List::Util qw(all sum0);
use Test::More;
use Time::HiRes qw(sleep time);

use Test::Throttle::Process qw(wait_until);

our @EXPORT_OK = qw(holds_within_a_second in_turn is_used_up outlast_leases seconds_for);

# How many of $count requests pass, asked of each node in turn.
sub in_turn {
    my ($nodes, $count, $path) = @_;
    return sum0 map { $nodes->[ $_ % @$nodes ]->admitted(1, $path) } 0 .. $count - 1;
}

# Leases and remembered refusals live 250 ms, and the next heartbeat is as far away at most.
sub outlast_leases {
    sleep 0.6;
    return;
}

sub seconds_for {
    my ($action) = @_;
    my $began = time;
    $action->();
    return time - $began;
}

# The bounds of a rule with leases.
sub is_used_up {
    my ($passed, $limit, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return ok($passed <= $limit && $passed >= 0.98 * $limit - 1, "$name: at least 98% of the limit passes, and no more")
        || diag "$passed passed of $limit";
}

# $condition finds each node in $_.
sub holds_within_a_second {
    my ($nodes, $condition, $name) = @_;
    my $everywhere = sub {
        all { $condition->() } @$nodes;
    };
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return cmp_ok(seconds_for(sub { wait_until($name, $everywhere) }), '<', 1, "$name, within a second");
}

1;

package Test::Throttle::Load;

# Requests to every worker of a fleet, in rounds, so that a test can act while some are in flight.

use v5.20;
use warnings;

use List::Util  qw(sum0);
use Time::HiRes qw(sleep);

use Test::Throttle::Fleet   qw(outlast_leases);
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Process qw(wait_until);

# Requests for each path on each connection, in a round.
my $ROUND = 5;

sub new {
    my ($class, $nodes, @paths) = @_;
    return bless { clients => [ map { $_->clients } @$nodes ], paths => \@paths, statuses => {} }, $class;
}

# Sends a round, does $action, and only then reads the answers.
sub around {
    my ($self, $action) = @_;
    my @paths = (@{ $self->{paths} }) x $ROUND;
    $_->send_gets(@paths) for @{ $self->{clients} };
    $action->();
    for my $client (@{ $self->{clients} }) {
        $self->{statuses}{$_}{ ($client->responses(1))[0]->code }++ for @paths;
    }
    return;
}

sub rounds {
    my ($self, $count) = @_;
    $self->around(sub { }) for 1 .. $count;
    return;
}

# Keeps on, at no more than 20 rounds a second, until $condition is true.
sub keep_until {
    my ($self, $what, $condition) = @_;
    return wait_until(
        $what,
        sub {
            $self->around(sub { sleep 0.05 });
            $condition->();
        }
    );
}

# Sends $count more requests for each path, once the nodes have settled with Redis.
sub finish {
    my ($self, $count) = @_;
    outlast_leases();
    for my $path (@{ $self->{paths} }) {
        my $statuses = flood($self->{clients}, $count, $path);
        $self->{statuses}{$path}{$_} += $statuses->{$_} for keys %$statuses;
    }
    return;
}

sub passed {
    my ($self, $path) = @_;
    return $self->{statuses}{$path}{200} // 0;
}

# How many answers were neither 200 nor 429.
sub errors {
    my ($self) = @_;
    return sum0 map {
        @$_{ grep { $_ != 200 && $_ != 429 } keys %$_ }
    } values %{ $self->{statuses} };
}

1;

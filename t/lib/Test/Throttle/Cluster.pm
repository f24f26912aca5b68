package Test::Throttle::Cluster;

# A Redis Cluster of three primaries, whose slots a test can move.

use v5.20;
use warnings;

use Exporter   qw(import);
use List::Util qw(all first);

use Test::Throttle::Process qw($PATIENCE wait_until);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Sandbox qw(reserve_port);

our @EXPORT_OK = qw(start_cluster);

my ($PRIMARIES, $SLOTS) = (3, 16_384);

# Takes the settings of Test::Throttle::Redis but "config".
sub start_cluster {
    my (%setting) = @_;
    my @buses     = map { reserve_port() } 1 .. $PRIMARIES;
    my @servers   = map { start_redis(%setting, config => "cluster-enabled yes\ncluster-port $_") } @buses;
    for my $number (keys @servers) {
        my ($first, $end) = map { int($_ * $SLOTS / $PRIMARIES) } $number, $number + 1;
        $servers[$number]->call(CLUSTER => 'ADDSLOTSRANGE',    $first, $end - 1);
        $servers[$number]->call(CLUSTER => 'SET-CONFIG-EPOCH', $number + 1);
        $servers[$number]->call(CLUSTER => 'MEET', '127.0.0.1', $servers[$_]->port, $buses[$_]) for 0 .. $number - 1;
    }
    wait_until(
        'the cluster has formed',
        sub {
            all { $_->call(qw(CLUSTER INFO)) =~ /cluster_state:ok/ } @servers;
        }
    );
    return bless { servers => \@servers }, __PACKAGE__;
}

# Each is a Test::Throttle::Redis.
sub servers {
    my ($self) = @_;
    return @{ $self->{servers} };
}

# All their URLs, as throttle_redis takes them.
sub url {
    my ($self) = @_;
    return join ' ', map { $_->url } $self->servers;
}

sub names {
    my ($self) = @_;
    return map { $_->names } $self->servers;
}

sub counters {
    my ($self) = @_;
    return map { $_->counters } $self->servers;
}

sub slot_of {
    my ($self, $name) = @_;
    return $self->{servers}[0]->call(CLUSTER => 'KEYSLOT', $name);
}

# Moves a slot that holds keys to the next server, as "redis-cli --cluster reshard" does.
# $meanwhile runs after each step, so also while the slot is on two servers.
sub move_slot {
    my ($self, $slot, $meanwhile) = @_;
    my @servers = $self->servers;
    my $holder  = first { $servers[$_]->call(CLUSTER => 'COUNTKEYSINSLOT', $slot) } keys @servers;
    my ($from, $to, $other) = map { $servers[ ($holder + $_) % @servers ] } keys @servers;
    my ($from_id, $to_id) = map { $_->call(qw(CLUSTER MYID)) } $from, $to;

    $to->call(CLUSTER => 'SETSLOT', $slot, IMPORTING => $from_id);
    $from->call(CLUSTER => 'SETSLOT', $slot, MIGRATING => $to_id);
    $meanwhile->();
    while (my @names = @{ $from->call(CLUSTER => 'GETKEYSINSLOT', $slot, 100) }) {
        $from->call(MIGRATE => '127.0.0.1', $to->port, '', 0, 1000 * $PATIENCE, KEYS => @names);
    }
    $meanwhile->();
    $_->call(CLUSTER => 'SETSLOT', $slot, NODE => $to_id) for $to, $from, $other;
    $meanwhile->();
    return;
}

1;

package Test::Throttle::Sentinel;

# A primary, its replica, and a Sentinel that knows them as "main".

use v5.20;
use warnings;

use Exporter   qw(import);
use List::Util qw(first);

use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

our @EXPORT_OK = qw(start_sentinel);

# Takes the settings of Test::Throttle::Redis but "config", and the "sentinel_password".
sub start_sentinel {
    my (%setting) = @_;
    my $password  = $setting{password};
    my $login     = defined $password ? "masterauth $password" : '';
    my $primary   = start_redis(%setting, config => $login);
    my $port      = $primary->port;
    my $replica   = start_redis(%setting, config => "$login\nreplicaof 127.0.0.1 $port");

    # A Sentinel looks for replicas at its start, and then only every ten seconds.
    wait_until('the replica has its copy', sub { $replica->info('master_link_status') eq 'up' });

    # Failovers are ordered by the test, so that a busy machine causes none.
    my $watcher = start_redis(
        %setting,
        password  => $setting{sentinel_password},
        arguments => ['--sentinel'],
        config    => join "\n",
        "sentinel monitor main 127.0.0.1 $port 1",
        'sentinel down-after-milliseconds main 60000',
        defined $password ? "sentinel auth-pass main $password" : (),
    );
    return bless { servers => [ $primary, $replica ], watcher => $watcher }, __PACKAGE__;
}

# The Sentinel itself, as a Test::Throttle::Redis.
sub watcher {
    my ($self) = @_;
    return $self->{watcher};
}

sub url {
    my ($self) = @_;
    return $self->{watcher}->url;
}

# The Test::Throttle::Redis that the Sentinel names.
sub primary {
    my ($self) = @_;
    my $port = $self->{watcher}->call(qw(SENTINEL GET-MASTER-ADDR-BY-NAME main))->[1];
    return first { $_->port == $port } @{ $self->{servers} };
}

# Returns when the replica has all that the primary has now. WAIT looks only as far as
# the last write of its own connection, so it is given one.
sub await_replica {
    my ($self) = @_;
    my $primary = $self->primary;
    $primary->call(qw(PUBLISH replica ready));
    wait_until('the replica has caught up', sub { $primary->call(WAIT => 1, 100) });
    return;
}

# Begins to promote the replica. The old primary is not told, and keeps its clients.
sub fail_over {
    my ($self) = @_;
    wait_until(
        'the Sentinel finds the replica fit',
        sub {
            eval { $self->{watcher}->call(qw(SENTINEL FAILOVER main)) } // ($@ =~ /NOGOODSLAVE/ ? 0 : die $@);
        }
    );
    return;
}

1;

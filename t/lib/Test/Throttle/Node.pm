package Test::Throttle::Node;

# A Test::Throttle::Gateway in a fleet. Its Redis is called "fleet", and its metrics are at /metrics.

use v5.20;
use warnings;

use parent 'Test::Throttle::Gateway';

use Exporter    qw(import);
use URI::Escape qw(uri_escape);

use Test::Throttle::Metrics qw(samples);
use Test::Throttle::Process qw(wait_until);

our @EXPORT_OK = qw($BACK $ON_ITS_OWN start_node start_nodes);

our $ON_ITS_OWN = qr/\[error\] .*throttle: redis "fleet" is out of reach, so this node is on its own: /;
our $BACK       = qr/\[error\] .*throttle: redis "fleet" is back/;

# Takes the settings of Test::Throttle::Config, and:
#
#   redis     what follows "throttle_redis fleet": URLs and parameters
#   timeout   by default so long that a busy machine does not reach it
sub start_node {
    my (%setting) = @_;
    return __PACKAGE__->new(timeout => '10s', %setting)->start;
}

# That many alike, once each has reached Redis.
sub start_nodes {
    my ($count, %setting) = @_;
    my @nodes = map { start_node(%setting) } 1 .. $count;
    $_->await_redis for @nodes;
    return @nodes;
}

# A sample's value, as in metric('throttle_redis_up{redis="fleet"}').
sub metric {
    my ($self, $sample) = @_;
    return samples($self->get('/metrics')->content)->{$sample} // die "the metrics lack $sample";
}

# The same for throttle_redis_$name.
sub redis_metric {
    my ($self, $name) = @_;
    return $self->metric(qq(throttle_redis_$name\{redis="fleet"}));
}

# A node counts as up from its start, so this also waits for a call to be answered.
sub await_redis {
    my ($self) = @_;
    my $calls = $self->redis_metric('call_seconds_count');
    wait_until('the node reaches Redis',
        sub { $self->redis_metric('call_seconds_count') > $calls && $self->redis_metric('up') });
    return;
}

sub await_on_its_own {
    my ($self) = @_;
    wait_until('the node is on its own', sub { !$self->redis_metric('up') });
    return;
}

sub await_fleet_of {
    my ($self, $count) = @_;
    wait_until("the node knows of $count nodes", sub { $self->redis_metric('nodes') == $count });
    return;
}

# What Redis has left for a key.
sub remaining {
    my ($self, $rule, $key) = @_;
    return $self->reply(GET => "rules/$rule/keys?key=" . uri_escape($key))->{remaining};
}

sub _text {
    my ($self) = @_;
    local $self->{http}   = "throttle_redis fleet $self->{redis} timeout=$self->{timeout};\n$self->{http}";
    local $self->{server} = "location = /metrics { throttle off; throttle_metrics; }\n$self->{server}";
    return $self->SUPER::_text;
}

1;

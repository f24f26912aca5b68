package Test::Throttle::Http2Window;

# A Test::Throttle::Http2 whose streams start with a flow-control window of the test's choosing.
# The connection's own window is as large as it can be.

use v5.20;
use warnings;

use parent 'Test::Throttle::Http2';

my ($SETTINGS, $WINDOW_UPDATE) = (4, 8);
my $INITIAL_WINDOW_SIZE = 4;

sub new {
    my ($class, $port, $window) = @_;
    my $self = $class->SUPER::new($port);
    $self->_send($SETTINGS,      0, 0, pack 'n N', $INITIAL_WINDOW_SIZE, $window);
    $self->_send($WINDOW_UPDATE, 0, 0, pack 'N',   2**31 - 2**16);
    $self->ping;
    return $self;
}

sub widen {
    my ($self, $id, $bytes) = @_;
    return $self->_send($WINDOW_UPDATE, 0, $id, pack 'N', $bytes);
}

1;

package Test::Throttle::Http2;

# One HTTP/2 connection, on which a test opens and resets streams at moments of its choosing,
# as nghttp cannot. Of a response it reads only the status and the body.

use v5.20;
use warnings;

use IO::Select;

use Test::Throttle::Client;
use Test::Throttle::Process qw($PATIENCE);

my ($DATA, $HEADERS, $RST_STREAM, $SETTINGS, $PING, $GOAWAY) = (0, 1, 3, 4, 6, 7);
my ($END_STREAM, $ACK, $END_HEADERS) = (1, 1, 4);
my $CANCEL = 8;

# The statuses in HPACK's static table. nginx sends any other as three plain digits.
my %INDEXED_STATUS = (8 => 200, 9 => 204, 10 => 206, 11 => 304, 12 => 400, 13 => 404, 14 => 500);

sub new {
    my ($class, $port) = @_;
    my $self = bless { client => Test::Throttle::Client->new($port), unread => '', next_id => 1 }, $class;
    $self->{client}->send_text("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    $self->_send($SETTINGS, 0, 0, '');
    $self->ping;
    return $self;
}

# Opens a stream, and returns its id. With a body it is a POST.
sub request {
    my ($self, $path, $body) = @_;
    my $id     = ($self->{next_id} += 2) - 2;
    my @fields = (':method', defined $body ? 'POST' : 'GET', qw(:scheme http :authority localhost :path), $path);
    $self->_send($HEADERS, $END_HEADERS | (defined $body ? 0 : $END_STREAM), $id, pack '(x C/a C/a)4', @fields);
    $self->_send($DATA, $END_STREAM, $id, $body) if defined $body;
    return $id;
}

sub cancel {
    my ($self, $id) = @_;
    return $self->_send($RST_STREAM, 0, $id, pack 'N', $CANCEL);
}

# Returns when nginx has read all that was sent before.
sub ping {
    my ($self) = @_;
    $self->_send($PING, 0, 0, 'x' x 8);
    $self->_read_frame until delete $self->{ponged};
    return;
}

# Waits for those streams to end, and returns their statuses, as in '200 429'.
sub statuses {
    my ($self, @ids) = @_;
    return join ' ', map { $self->_ended($_)->{status} } @ids;
}

sub body {
    my ($self, $id) = @_;
    return $self->_ended($id)->{body};
}

sub _ended {
    my ($self, $id) = @_;
    $self->_read_frame until $self->{streams}{$id}{ended};
    return $self->{streams}{$id};
}

sub _send {
    my ($self, $type, $flags, $id, $payload) = @_;
    return $self->{client}->send_text(pack('N C N', length($payload) << 8 | $type, $flags, $id) . $payload);
}

sub _read_frame {
    my ($self) = @_;
    my ($length_and_type, $flags, $id) = unpack 'N C N', $self->_receive(9);
    my ($type, $payload) = ($length_and_type & 255, $self->_receive($length_and_type >> 8));
    die 'nginx ends the connection'      if $type == $GOAWAY;
    die "nginx resets stream $id"        if $type == $RST_STREAM;
    $self->_send($SETTINGS, $ACK, 0, '') if $type == $SETTINGS && !($flags & $ACK);
    $self->{ponged} = 1                  if $type == $PING;
    return                               if $type != $HEADERS && $type != $DATA;

    my $stream = $self->{streams}{$id} //= {};
    $stream->{status} //= $INDEXED_STATUS{ ord($payload) - 128 } // unpack 'x C/a', $payload;
    $stream->{body} .= $payload if $type == $DATA;
    $stream->{ended} = $flags & $END_STREAM;
    return;
}

sub _receive {
    my ($self, $length) = @_;
    my $socket = $self->{client}->handle;
    while (length $self->{unread} < $length) {
        IO::Select->new($socket)->can_read($PATIENCE) or die 'nginx does not answer';
        sysread $socket, $self->{unread}, 65_536, length $self->{unread} or die 'nginx closed the connection';
    }
    return substr $self->{unread}, 0, $length, '';
}

1;

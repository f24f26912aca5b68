package Test::Throttle::UpstreamRequest;

# A request that has reached Test::Throttle::Upstream. Dropping it closes its connection.

use v5.20;
use warnings;

use parent 'HTTP::Request';

use IO::Select;

use Test::Throttle::Process qw($PATIENCE);

sub new {
    my ($class, $socket, $client) = @_;
    my $head = '';
    $head .= _receive($socket, 1) until $head =~ /\r\n\r\n\z/;
    my $self = bless HTTP::Request->parse($head), $class;
    @$self{qw(socket client)} = ($socket, $client);
    $self->content(_receive($socket, $self->content_length // 0));
    return $self;
}

# Tests name their requests in the query: this is "a" for /path?a.
sub name {
    my ($self) = @_;
    return $self->uri->query // '';
}

sub client {
    my ($self) = @_;
    return $self->{client};
}

sub disconnect_client {
    my ($self) = @_;
    delete $self->{client};
    return $self;
}

# The body is the request's name.
sub answer {
    my ($self, $status, @headers) = @_;
    $self->send_head($status // 200, @headers, 'Content-Length: ' . length $self->name);
    $self->send_text($self->name);
    return $self->hang_up;
}

# nginx 1.29.7 and later would otherwise keep the connection, and send the next request on it.
sub send_head {
    my ($self, $status, @headers) = @_;
    push @headers, 'Connection: close' if !grep {/^Connection:/i} @headers;
    return $self->send_text(join "\r\n", "HTTP/1.1 $status Status", @headers, '', '');
}

sub send_text {
    my ($self, $text) = @_;
    print { $self->{socket} } $text or die "cannot answer: $!";
    return $self;
}

sub hang_up {
    my ($self) = @_;
    delete $self->{socket};
    return $self;
}

sub receive {
    my ($self, $length) = @_;
    return _receive($self->{socket}, $length);
}

# Waits for nginx to close the connection, and is false if it sends something instead.
sub is_abandoned {
    my ($self) = @_;
    return IO::Select->new($self->{socket})->can_read($PATIENCE) && !sysread $self->{socket}, my $byte, 1;
}

sub _receive {
    my ($socket, $length) = @_;
    my $text = '';
    while (length $text < $length) {
        IO::Select->new($socket)->can_read($PATIENCE) or die 'nginx stopped in the middle of a request';
        sysread $socket, $text, $length - length $text, length $text or die 'nginx closed an upstream connection';
    }
    return $text;
}

1;

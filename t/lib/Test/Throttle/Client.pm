package Test::Throttle::Client;

# One keep-alive HTTP/1.1 connection, which stays with the worker that accepted it.

use v5.20;
use warnings;

use HTTP::Response;
use IO::Select;
use IO::Socket::INET;

use Test::Throttle::Process qw($PATIENCE);

sub new {
    my ($class, $port) = @_;
    my $socket = IO::Socket::INET->new(PeerAddr => "127.0.0.1:$port", Timeout => $PATIENCE)
        or die "cannot connect to port $port: $@";
    $socket->sockopt(SO_SNDTIMEO, pack 'l!l!', $PATIENCE, 0) or die "cannot set a timeout: $!";
    return bless { socket => $socket, unread => '' }, $class;
}

sub handle {
    my ($self) = @_;
    return $self->{socket};
}

# The text of a request. Headers are given as 'Name: value'.
sub request {
    my ($method, $path, @headers) = @_;
    return join "\r\n", "$method $path HTTP/1.1", 'Host: localhost', @headers, '', '';
}

sub send_text {
    my ($self, $text) = @_;
    print { $self->{socket} } $text or die "cannot send: $!";
    return;
}

# Sends requests in one write, without waiting for their answers.
sub send_gets {
    my ($self, @paths) = @_;
    return $self->send_text(join '', map { request(GET => $_) } @paths);
}

sub answers_within {
    my ($self, $seconds) = @_;
    return length $self->{unread} || scalar IO::Select->new($self->{socket})->can_read($seconds);
}

# The next HTTP::Response, or nothing if nginx closes the connection instead.
sub response {
    my ($self) = @_;
    my $end;
    while (($end = index $self->{unread}, "\r\n\r\n") < 0) {
        $self->_read or return;
    }
    my $response = HTTP::Response->parse(substr $self->{unread}, 0, $end + 4, '');
    my $length   = $response->content_length // 0;
    while (length $self->{unread} < $length) {
        $self->_read or die 'the connection closed in the middle of a body';
    }
    $response->content(substr $self->{unread}, 0, $length, '');
    return $response;
}

sub responses {
    my ($self, $count) = @_;
    return map { $self->response // die "the connection closed before response $_" } 1 .. $count;
}

# All that nginx sends until it closes the connection.
sub rest {
    my ($self) = @_;
    1 while $self->_read;
    return $self->{unread};
}

sub exchange {
    my ($self, $text) = @_;
    $self->send_text($text);
    return ($self->responses(1))[0];
}

sub get {
    my ($self, $path, @headers) = @_;
    return $self->exchange(request(GET => $path, @headers));
}

# How many of $count requests in a row get a 200. The others must get a 429.
sub admitted {
    my ($self, $count, $path) = @_;
    $self->send_gets(($path // '/') x $count);
    my @statuses = map { $_->code } $self->responses($count);
    die "unexpected status among @statuses" if grep { $_ != 200 && $_ != 429 } @statuses;
    return scalar grep                              { $_ == 200 } @statuses;
}

sub _read {
    my ($self) = @_;
    IO::Select->new($self->{socket})->can_read($PATIENCE) or die 'nginx does not answer';
    return sysread $self->{socket}, $self->{unread}, 65_536, length $self->{unread};
}

1;

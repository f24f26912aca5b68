package Test::Throttle::Upstream;

# A backend inside the test. A request stays in flight until the test answers it.

use v5.20;
use warnings;

use IO::Select;
use IO::Socket::INET;

use Test::Throttle::Process qw($PATIENCE);
use Test::Throttle::UpstreamRequest;

sub new {
    my ($class) = @_;
    my $socket = IO::Socket::INET->new(LocalAddr => '127.0.0.1:0', Listen => 1024) or die "cannot listen: $@";
    return bless { socket => $socket }, $class;
}

sub address {
    my ($self) = @_;
    return '127.0.0.1:' . $self->{socket}->sockport;
}

# Whether nginx has connected with a request that the test has not taken.
sub has_request {
    my ($self, $within) = @_;
    return scalar(() = IO::Select->new($self->{socket})->can_read($within // 0));
}

# The next Test::Throttle::UpstreamRequest. Given the client that sent it, it keeps that connected.
sub take {
    my ($self, $client) = @_;
    $self->has_request($PATIENCE)        or die 'no request reaches the upstream';
    my $socket = $self->{socket}->accept or die "accept: $!";
    return Test::Throttle::UpstreamRequest->new($socket, $client);
}

# Answers $count requests as they come, and returns their names, as in 'a b c'.
sub serve {
    my ($self, $count) = @_;
    return join ' ', map { $self->take->answer->name } 1 .. $count;
}

1;

package Test::Throttle::Proxy;

# A server for tests of slots and queues. It has two workers, which tests call 0 and 1, and
# "proxy_pass http://backend" leads to a Test::Throttle::Upstream.

use v5.20;
use warnings;

use parent 'Test::Throttle::Server';

use Exporter qw(import);

use Test::Throttle::Client;
use Test::Throttle::Process qw(process_state wait_until);
use Test::Throttle::Upstream;

our @EXPORT_OK = qw(median start_proxy statuses verdict);

# Takes the settings of Test::Throttle::Config.
sub start_proxy {
    my (%setting) = @_;
    return __PACKAGE__->new(workers => 2, upstream => Test::Throttle::Upstream->new, %setting)->start;
}

# The status of each client's next response, as in '200 429'.
sub statuses {
    my (@clients) = @_;
    return join ' ', map { $_->code } map { $_->responses(1) } @clients;
}

# The status, $throttle_status and $throttle_rule, as in '429 REJECTED perip'.
sub verdict {
    my ($response) = @_;
    return join ' ', $response->code, $response->header('X-Verdict');
}

sub median {
    my (@numbers) = @_;
    return (sort { $a <=> $b } @numbers)[ @numbers / 2 ];
}

sub upstream {
    my ($self) = @_;
    return $self->{upstream};
}

# Workers are numbered modulo their count, so that a loop's counter alternates between them.
sub pid_of {
    my ($self, $worker) = @_;
    return (sort { $a <=> $b } keys %{ $self->_witnesses })[ $worker % $self->{workers} ];
}

sub client_of {
    my ($self, $worker) = @_;
    my $pid = $self->pid_of($worker);
    return wait_until(
        "worker $pid takes a connection",
        sub {
            my $client = $self->client;
            $client->get('/worker')->content == $pid && $client;
        }
    );
}

# Sends a GET to that worker, and returns the client once nginx has decided or queued the request.
sub ask {
    my ($self, $worker, $path, @headers) = @_;
    return $self->ask_with_text($worker, Test::Throttle::Client::request(GET => $path, @headers));
}

sub ask_with_text {
    my ($self, $worker, $text) = @_;
    my $client = $self->client_of($worker);
    $self->settle;
    $client->send_text($text);
    $self->settle;
    return $client;
}

# Asks, and returns the request as the upstream holds it.
sub hold {
    my ($self, @request) = @_;
    return $self->{upstream}->take($self->ask(@request));
}

# Whether no further request has been let through.
sub upstream_is_idle {
    my ($self) = @_;
    $self->settle;
    return !$self->{upstream}->has_request;
}

# Returns when the workers have dealt with all that has happened so far. A worker takes events in
# order, so an answer shows that it has seen the earlier ones. The second round covers what one
# worker has passed on to another.
sub settle {
    my ($self) = @_;
    $_->get('/worker') for (values %{ $self->_witnesses }) x 2;
    return;
}

# Does $action while that worker gets no processor time.
sub with_worker_stopped {
    my ($self, $worker, $action) = @_;
    my $pid = $self->pid_of($worker);
    $self->settle;
    kill STOP => $pid;
    wait_until("worker $pid has stopped", sub { process_state($pid) eq 'T' });
    $action->();
    kill CONT => $pid;
    return;
}

# Old workers may not have closed their idle connections yet.
sub reload {
    my ($self, %setting) = @_;
    delete $self->{witnesses};
    return $self->SUPER::reload(%setting);
}

# A connection to each worker, by process id. A worker that stops or dies closes its own.
sub _witnesses {
    my ($self) = @_;
    delete $self->{witnesses} if grep { $_->answers_within(0) } values %{ $self->{witnesses} // {} };
    return $self->{witnesses} //= { $self->client_of_each_worker };
}

sub _text {
    my ($self) = @_;
    my $backend = $self->{upstream}->address;
    local $self->{http} = <<"CONF";
upstream backend { server $backend max_fails=0; }
add_header X-Verdict "\$throttle_status \$throttle_rule" always;
add_header X-Remaining \$throttle_remaining always;
add_header X-Delay \$throttle_delay always;
add_header X-Would-Refuse \$throttle_would_refuse always;
$self->{http}
CONF
    return $self->SUPER::_text;
}

1;

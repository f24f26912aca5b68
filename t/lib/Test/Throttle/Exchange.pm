package Test::Throttle::Exchange;

# For tests that do not know beforehand whether a request will reach a Test::Throttle::Proxy's upstream.

use v5.20;
use warnings;

use Exporter qw(import);
use IO::Select;

use Test::Throttle::Process qw($PATIENCE);

our @EXPORT_OK = qw(conclude intercept);

# The client's request as the upstream holds it, or nothing if nginx has answered by itself.
sub intercept {
    my ($nginx, $client) = @_;
    IO::Select->new($client->handle, $nginx->upstream->{socket})->can_read($PATIENCE) or die 'nginx does nothing';
    return $client->answers_within(0) ? () : $nginx->upstream->take($client);
}

# The client's response, once nginx has finished with the request. If that reaches the upstream,
# @answer is its status and headers.
sub conclude {
    my ($nginx, $client, @answer) = @_;
    $_->answer(@answer) for intercept($nginx, $client);
    my ($response) = $client->responses(1);
    $nginx->settle;
    return $response;
}

1;

package Test::Throttle::Gateway;

# A server for tests of lists. Its API is at /throttle/, and it trusts X-Real-IP,
# so that a test can be any client.

use v5.20;
use warnings;

use parent 'Test::Throttle::Server';

use Exporter    qw(import);
use JSON::PP    qw(decode_json encode_json);
use Test::More  ();
use URI::Escape qw(uri_escape);

use Test::Throttle::Client;

our @EXPORT_OK = qw($AUTHORIZATION $TOKEN addresses api_request is_problem json start_gateway);

our $TOKEN         = 'c0ffee-0123456789-abcdef-0123456789';
our $AUTHORIZATION = "Authorization: Bearer $TOKEN";

# Takes the settings of Test::Throttle::Config.
sub start_gateway {
    my (%setting) = @_;
    return __PACKAGE__->new(%setting)->start;
}

sub new {
    my ($class, %setting) = @_;
    return $class->SUPER::new(%setting, files => { 'api.token' => "$TOKEN\n", %{ $setting{files} // {} } });
}

# $count different addresses in 10.$block.0.0/16.
sub addresses {
    my ($block, $count) = @_;
    return map { join '.', 10, $block, $_ >> 8, $_ & 255 } 1 .. $count;
}

# The text of a call. $body is JSON's text, or a structure to encode. A path that is not
# absolute is below /throttle/, and gets the token.
sub api_request {
    my ($method, $path, $body, @headers) = @_;
    ($path, @headers) = ("/throttle/$path", $AUTHORIZATION, @headers) if $path !~ m{^/};
    $body = encode_json($body) if ref $body;
    push @headers, 'Content-Length: ' . length $body if defined $body;
    return Test::Throttle::Client::request($method, $path, @headers) . ($body // '');
}

sub json {
    my ($response) = @_;
    return decode_json($response->content);
}

# Tests that a response is an RFC 9457 problem, whose detail names the cause.
sub is_problem {
    my ($response, $status, $cause, $name) = @_;
    my $problem = eval { json($response) } // { status => 'no JSON', detail => $response->content };
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return Test::More::like(join(' ', $response->code, scalar $response->content_type, @$problem{qw(status detail)}),
        qr{\A$status application/problem\+json $status .*$cause}s, $name);
}

# Takes what api_request does, and returns the response.
sub call {
    my ($self, @request) = @_;
    return $self->client->exchange(api_request(@request));
}

# The decoded reply to a call that must succeed.
sub reply {
    my ($self, @request) = @_;
    my $response = $self->call(@request);
    die "@request[0, 1] failed: ", $response->as_string if $response->code != 200;
    return json($response);
}

# Each item is an entry, or the API's object for one.
sub add {
    my ($self, $list, @items) = @_;
    return $self->reply(POST => "lists/$list", [ map { ref ? $_ : { entry => $_ } } @items ]);
}

sub remove {
    my ($self, $list, $entry) = @_;
    return $self->reply(DELETE => "lists/$list?entry=" . uri_escape($entry));
}

# The API's objects for the whole list. $between runs after each page but the last.
sub listings {
    my ($self, $list, $page_size, $between) = @_;
    my $path = "lists/$list?limit=" . ($page_size // 1000);
    my ($cursor, @listings) = ('');
    for (1 .. 1000) {
        my $page = $self->reply(GET => "$path$cursor");
        push @listings, @{ $page->{entries} };
        return \@listings if !defined $page->{next};
        $cursor = '&cursor=' . uri_escape($page->{next});
        $between->() if $between;
    }
    die "the pages of $list do not end";
}

sub entries {
    my ($self, @paging) = @_;
    return [ map { $_->{entry} } @{ $self->listings(@paging) } ];
}

sub get_as {
    my ($self, $address, $path) = @_;
    return $self->get($path // '/', "X-Real-IP: $address");
}

# The statuses of a request from each address in turn, as in '200 429 403'.
sub statuses {
    my ($self, @addresses) = @_;
    return $self->statuses_at('/', @addresses);
}

sub statuses_at {
    my ($self, $path, @addresses) = @_;
    my $client = $self->client;
    return join ' ', map { $client->get($path, "X-Real-IP: $_")->code } @addresses;
}

sub _text {
    my ($self) = @_;
    local $self->{server} = <<"CONF";
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
location /throttle/ { throttle off; throttle_api token_file=api.token; }
$self->{server}
CONF
    return $self->SUPER::_text;
}

1;

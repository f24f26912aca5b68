#!/usr/bin/env perl

# Any kind of request can wait, and goes on from where it stopped.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Client;
use Test::Throttle::Proxy qw(start_proxy statuses verdict);

my $nginx = start_proxy(
    files => {
        'html/ssi/page.html'    => 'a<!--# include virtual="/held?b" -->c<!--# include virtual="/return/d" -->e',
        'html/index/index.html' => 'the index',
    },
    http => <<'HTTP', server => <<'SERVER');
throttle_concurrency one  max=1 queue=5;
throttle_concurrency late max=1 queue=5 after_auth key=$account;
throttle_concurrency soon max=1 queue=5 max_wait=100ms;
HTTP
location /held     { throttle one; proxy_pass http://backend; }
location /streamed { throttle one; proxy_pass http://backend; proxy_request_buffering off; }
location /ssi      { throttle one; ssi on; }
location /index    { throttle one; }
location /tried    { try_files /missing @named; }
location @named    { throttle one; return 200 named; }
location /closed   { throttle one; return 444; }
location /moved    { throttle one; return 302 /elsewhere; }
location /missing  { throttle one; error_page 404 /return/page; return 404; }

location ~ ^/return/(\w+) { throttle one; set $trail "$arg_trail+"; set $trail "$trail+"; return 200 "$1$trail"; }
location /conditional     { throttle one; if ($arg_stop) { return 200 stopped; } proxy_pass http://backend; }

location /late {
    throttle late;
    auth_request /auth;
    auth_request_set $account $upstream_http_x_account;
    proxy_pass http://backend;
}
location = /auth { proxy_pass http://backend/?auth; }

location /soon    { throttle soon; proxy_pass http://backend; error_page 429 @refused; }
location /soon/r  { throttle soon; error_page 429 @refused; return 200; }
location @refused { return 429 "refused by $throttle_rule"; }
SERVER
my $upstream = $nginx->upstream;

sub request {
    my (@request) = @_;
    return Test::Throttle::Client::request(@request);
}

# Sends a request while the slot is held, and then frees the slot. Returns the client.
sub after_waiting {
    my ($text, $meanwhile) = @_;
    my $held   = $nginx->hold(0, '/held');
    my $client = $nginx->ask_with_text(1, $text);
    $meanwhile->($client) if $meanwhile;
    ok $nginx->upstream_is_idle && !$client->answers_within(0), 'waits: ' . $text =~ s/ HTTP.*//sr;
    $held->answer;
    return $client;
}

subtest 'a request body' => sub {
    my $body = join ',', 1 .. 8000;
    for my $path (qw(/held /streamed)) {
        my $head  = request(POST => $path, 'Content-Length: ' . length $body);
        my %sends = (
            'with the head'   => [ $head . $body ],
            'during the wait' => [ $head, sub { $_[0]->send_text($body) } ],
            'around the wait' => [ $head . substr $body, 0, 100 ],
        );
        for my $when (sort keys %sends) {
            my $client = after_waiting(@{ $sends{$when} });
            $client->send_text(substr $body, 100) if $when eq 'around the wait';
            ok $upstream->take->answer->content eq $body, "sent $when, it arrives whole";
            is verdict($client->response), '200 DELAYED one', 'and is answered';
        }
    }

    my $chunked = after_waiting(request(POST => '/held', 'Transfer-Encoding: chunked') . "2\r\nab\r\n",
        sub { $_[0]->send_text("1\r\nc\r\n0\r\n\r\n") });
    is $upstream->take->answer->content, 'abc', 'a chunked one too';

    my $expecting = after_waiting(request(POST => '/held', 'Content-Length: 3', 'Expect: 100-continue'));
    is statuses($expecting), 100, 'a client that asks is told to continue at its turn';
    $expecting->send_text('abc');
    is $upstream->take->answer->content, 'abc', 'and does';
};

subtest 'SSI' => sub {
    my $client = after_waiting("GET /ssi/page.html HTTP/1.0\r\n\r\n");
    is $upstream->serve(1), 'b', 'a subrequest does not wait for the slot that its parent holds';
    like $client->rest, qr/\r\n\r\nabcd\+\+e\z/, 'and the page is whole';
};

subtest 'return' => sub {
    my $response = after_waiting(request(GET => '/return/captured?trail=-'))->response;
    is verdict($response), '200 DELAYED one', 'is delayed';
    is $response->content, 'captured-++',     'with its captures and variables';

    is after_waiting(request(GET => '/conditional?stop=1'))->response->content, 'stopped', 'inside "if"';
    is statuses(after_waiting(request(GET => '/moved'))),                       302,       'with a redirect';
    is after_waiting(request(GET => '/missing'))->response->content,            'page++',  'with an error page';
    is after_waiting(request(GET => '/closed'))->rest,                          '',        'with 444';
};

subtest 'internal redirects' => sub {
    is after_waiting(request(GET => '/tried'))->response->content, 'named',
        'a rule first met after one makes it wait there';
    my $response = after_waiting(request(GET => '/index/'))->response;
    is $response->content, 'the index',       'a request does not wait again for its own slot';
    is verdict($response), '200 DELAYED one', 'and still counts as delayed';
};

subtest 'pipelining' => sub {
    my $client =
        after_waiting(request(GET => '/return/a') . request(GET => '/return/b'), sub { $_[0]->send_gets('/return/c') });
    is join(', ', map { $_->content . ' ' . verdict($_) } $client->responses(3)),
        'a++ 200 DELAYED one, b++ 200 PASSED one, c++ 200 PASSED one', 'the requests behind a waiting one follow it';
};

subtest 'after_auth' => sub {
    my @clients;
    my $log_in = sub {
        push @clients, $nginx->ask(scalar @clients, "/late?$_[0]");
        $upstream->take->answer(200, "X-Account: $_[1]");
    };
    $log_in->(first => 'a');
    my $held = $upstream->take;
    $log_in->(second => 'a');
    ok $nginx->upstream_is_idle, 'a request waits once it is authenticated';
    $log_in->(other => 'b');
    is $upstream->serve(1), 'other', 'another account does not';
    $held->answer;
    is $upstream->serve(1),            'second',           'it goes on without authenticating again';
    is verdict($clients[1]->response), '200 DELAYED late', 'and is answered';
};

subtest 'a refusal after waiting' => sub {
    my $held   = $nginx->hold(0, '/soon');
    my $client = $nginx->client_of(1);
    for my $path (qw(/soon /soon/r)) {
        my $response = $client->exchange(request(POST => $path, 'Content-Length: 3') . 'abc');
        is $response->content,               'refused by soon', "$path gets its error page";
        is $response->header('Retry-After'), 1,                 'with Retry-After';
    }
    is $client->get('/')->code, 200, 'and the connection stays usable';
};

subtest 'a client that leaves' => sub {
    my $held = $nginx->hold(0, '/held');
    $nginx->ask(1, '/return/gone') for 1 .. 5;
    $nginx->ask(1, '/streamed?gone', 'Content-Length: 100') for 1 .. 5;

    # nginx finds these requests and the end of their connections in one event.
    my @hasty = map { $nginx->client_of(1) } 1 .. 5;
    $nginx->with_worker_stopped(1, sub { shift(@hasty)->send_gets('/held?gone') while @hasty });

    my $stays = $nginx->ask(0, '/held?stays');
    $held->answer;
    is $upstream->serve(1), 'stays', 'from a "return", an upload, or before it is read, gives back its place';
    ok $nginx->upstream_is_idle, 'and never reaches the upstream';
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# How calls reach the API: large and chunked bodies, HTTP/2, and connections that end early.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use JSON::PP qw(encode_json);
use Test::Throttle::Client;
use Test::Throttle::Gateway qw($AUTHORIZATION addresses api_request is_problem json start_gateway);
use Test::Throttle::Process qw(run);
use Test::Throttle::Upstream;

my $LIMIT = 16 * 2**20;
my $LISTS = 'client_max_body_size 1k; throttle_blacklist banned max_entries=200000; throttle banned;';

my $nginx = start_gateway(http => $LISTS);

# A body of exactly $size bytes that adds $address.
sub padded {
    my ($address, $size) = @_;
    return sprintf '%*s', $size, qq({"entry": "$address"});
}

sub chunked {
    my ($body, $chunk_size) = @_;
    my @chunks = map { sprintf "%x\r\n%s\r\n", length, $_ } unpack("(a$chunk_size)*", $body), '';
    return join '', api_request(POST => 'lists/banned', undef, 'Transfer-Encoding: chunked'), @chunks;
}

sub head_of_post {
    my ($length, @headers) = @_;
    return api_request(POST => 'lists/banned', undef, "Content-Length: $length", @headers);
}

# A call that takes the background thread a while.
sub bulk_post {
    my ($block) = @_;
    return api_request(POST => 'lists/banned', [ map { { entry => $_ } } addresses($block, 20_000) ]);
}

subtest 'the limit is 16 MiB, whatever client_max_body_size is inherited' => sub {
    my $too_large = qr/16 ?MiB/;
    is $nginx->call(POST => 'lists/banned', padded('192.0.2.1', $LIMIT))->code, 200, 'a body at the limit';
    is_problem $nginx->call(POST => 'lists/banned', padded('192.0.2.2', $LIMIT + 1)), 413, $too_large, 'a byte more';
    is $nginx->client->exchange(chunked(padded('192.0.2.3', $LIMIT), 65_536))->code, 200, 'chunked, at the limit';
    is_problem $nginx->client->exchange(chunked(padded('192.0.2.4', $LIMIT + 1), 65_536)), 413, $too_large,
        'chunked, a byte more';
    is $nginx->client->exchange(chunked('{"entry": "192.0.2.5"}', 1))->code, 200, 'a byte to a chunk';
    is $nginx->statuses(map {"192.0.2.$_"} 1 .. 5), '403 200 403 200 403', 'only those that fit have changed the list';
};

subtest 'Expect: 100-continue' => sub {
    my ($client, $expect) = ($nginx->client, 'Expect: 100-continue');
    is $client->exchange(head_of_post(2000, $expect))->code,              100, 'the API asks for the body';
    is $client->exchange(padded('192.0.2.10', 2000))->code,               200, 'and takes it';
    is $nginx->client->exchange(head_of_post($LIMIT + 1, $expect))->code, 413, 'it does not ask for one too large';
    my $stranger = $nginx->call(POST => '/throttle/lists/banned', undef, 'Content-Length: 9', $expect);
    is $stranger->code, 401, 'nor for one without the token';
};

subtest 'the connection stays usable, and pipelined calls are answered in order' => sub {
    my $client = $nginx->client;
    my $visit  = Test::Throttle::Client::request(GET => '/', 'X-Real-IP: 192.0.2.20');
    $client->send_text(
        join '',
        api_request(POST => '/throttle/lists/banned', '{"entry": "192.0.2.20"}'),
        $visit,
        api_request(POST => 'lists/banned', '{bad'),
        $visit,
        api_request(POST => 'lists/banned', '{"entry": "192.0.2.20"}'),
        $visit,
        api_request(GET    => 'lists', 'ignored'),
        api_request(DELETE => 'lists/banned?entry=192.0.2.20'),
        $visit,
    );
    is join(' ', map { $_->code } $client->responses(9)), '401 200 400 200 200 403 200 200 200', 'all nine';

    $client->send_text(api_request(HEAD => 'lists', undef, 'Connection: close'));
    like $client->rest, qr{\AHTTP/1.1 200 .*application/json.*\r\n\r\n\z}s, 'HEAD gets no body';
};

subtest 'calls that wait at the same time each get their own reply' => sub {
    my @clients = map { $nginx->client } 1 .. 100;
    $clients[$_]->send_text(api_request(GET => "lists/list$_")) for 0 .. $#clients;
    is_deeply [ map { json($_->response)->{detail} } @clients ], [ map {qq(unknown list "list$_")} 0 .. $#clients ],
        'a hundred';
};

subtest 'a client that hangs up' => sub {
    $nginx->client->send_text(head_of_post(100) . '{"entry": "192.0.2.30"}');
    $nginx->client->send_text(chunked('{"entry": "192.0.2.31"}', 100) =~ s/0\r\n\r\n\z//r);
    $nginx->client->send_text(bulk_post(1));
    $nginx->client->send_text(api_request(GET => 'lists/banned?limit=10000')) for 1 .. 20;

    is $nginx->add(banned => '192.0.2.32')->{added}, 1,         'harms no later call';
    is $nginx->statuses(qw(192.0.2.30 192.0.2.31)),  '200 200', 'changes nothing with half a body';
    like scalar(grep {/^10\.1\./} @{ $nginx->entries('banned', 10_000) }), qr/^(?:0|20000)$/,
        'and all or nothing with a whole one';
};

subtest 'a call in flight during a reload is answered, and holds' => sub {
    my ($slow, $busy) = map { $nginx->client } 1, 2;
    $slow->exchange(head_of_post(100, 'Expect: 100-continue'));
    my ($head, $body) = split /(?<=\r\n\r\n)/, bulk_post(2);
    $busy->exchange($head =~ s/\r\n\z/Expect: 100-continue\r\n\r\n/r);
    $busy->send_text($body);
    $nginx->reload;

    is json($busy->response)->{added},                   20_000,    'one that was being worked on';
    is $slow->exchange(padded('192.0.2.40', 100))->code, 200,       'one whose body was still to come';
    is $nginx->statuses(qw(10.2.78.32 192.0.2.40)),      '403 403', 'new workers have both';
    ($slow, $busy) = ();
    $nginx->restart('QUIT');
    is $nginx->statuses(qw(10.2.78.32 192.0.2.40)), '403 403', 'and so has the disk';
};

$nginx->stop;

subtest 'settings that would put a body in a file' => sub {
    for my $setting ('client_body_buffer_size 1k', 'client_body_in_file_only on') {
        my $filing = start_gateway(http => "$LISTS $setting;");
        my $batch  = encode_json([ map { { entry => $_ } } addresses(3, 1000) ]);
        is json($filing->call(POST => 'lists/banned', $batch))->{added},      1000, "$setting: all of it is read";
        is json($filing->client->exchange(chunked($batch, 700)))->{updated}, 1000, 'also in chunks';
        is_deeply [ glob $filing->path('client_body_temp/*') ], [], 'and no file is left';
        $filing->stop;
    }
};

subtest 'a broken body whose error page has to wait' => sub {
    my $upstream = Test::Throttle::Upstream->new;
    my $address  = $upstream->address;
    my $paged    = start_gateway(http => $LISTS, server => <<"SERVER");
error_page 400 /page;
location = /page { proxy_pass http://$address; proxy_ignore_client_abort on; }
SERVER
    my $client = $paged->client;
    $client->send_text(api_request(POST => 'lists/banned', undef, 'Transfer-Encoding: chunked') . "1\r\n{\r\n");
    ok !$client->answers_within(0.1), 'the call waits for its body';
    $client->send_text("zz\r\n");
    my $page = $upstream->take;
    undef $client;
    is_deeply $paged->entries('banned'), [], 'the worker outlives the client, and nothing was added';
    $page->answer;
    $paged->stop;
};

subtest 'HTTP/2' => sub {
    my $http2 = start_gateway(listen => 'http2', http => $LISTS);
    my $call  = sub {
        my ($body, @options) = @_;
        $http2->change(files => { body => $body });
        my (undef, $printed) = run(
            qw(nghttp --timeout=20 --header),
            $AUTHORIZATION, '--data', $http2->path('body'),
            @options,       $http2->url('/throttle/lists/banned')
        );
        return $printed;
    };
    for my $options ([], ['--no-content-length']) {
        like $call->(padded('192.0.2.1', $_), @$options), qr/"scope":"node"/, "$_ bytes @$options" for 30, $LIMIT;
        like $call->(padded('192.0.2.2', $LIMIT + 1), @$options), qr/(?=.*"status":413).*16 ?MiB/, 'a byte too many';
    }
    like $call->('{"entry": "192.0.2.2"}'), qr/"added":1/, 'which added nothing';
    is scalar(() = $call->('{"entry": "192.0.2.2"}', '--multiply=50') =~ /"updated":1/g), 50, 'fifty streams at once';
    $http2->stop;
};

done_testing;

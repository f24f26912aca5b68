#!/usr/bin/env perl

# Each HTTP/3 stream is a request of its own, for rules, lists and the API. ci/check-http3 runs this.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Http3  qw(listen_quic);
use Test::Throttle::Server qw(start_nginx);

my ($port, $listen) = listen_quic();
my $nginx = start_nginx(http => <<'HTTP', server => $listen . <<'SERVER');
throttle_token_bucket five  rate=5r/d key=$uri;
throttle_token_bucket perip rate=2r/d;
throttle_blacklist    banned;
HTTP
location /content  { throttle five; throttle_headers five; empty_gif; }
location /return   { throttle five; throttle_headers five; return 200 returned; }
location /tried    { throttle five; throttle_headers five; try_files /missing /; }
location /perip    { throttle perip; empty_gif; }
location /listed   { throttle banned; empty_gif; }
location /protocol { return 200 $server_protocol; }
location /throttle/ { throttle_api auth=off; }
SERVER
my $http3 = Test::Throttle::Http3->new($port);

is $http3->response($http3->request('/protocol'))->{start}, 'HTTP/3.0', 'the client speaks HTTP/3';

for my $path (qw(/content /return /tried)) {
    subtest "ten streams for $path on one connection" => sub {
        my @streams = map { $http3->request("$path?$_") } 1 .. 10;
        my @headers = map { $http3->response($_)->{headers} } @streams;
        is $http3->statuses(@streams), '200 200 200 200 200 429 429 429 429 429', 'five pass';
        is scalar(grep { $_->{'retry-after'} } @headers), 5, 'the others have Retry-After';
        is_deeply [ map { $_->{'ratelimit-policy'} } @headers ], [ ('"five";q=5;w=86400') x 10 ], 'all have the policy';
    };
}

subtest 'an address has one count over TCP and QUIC' => sub {
    is $nginx->get('/perip')->code,                                '200',     'a request over TCP passes';
    is $http3->statuses(map { $http3->request('/perip') } 1 .. 2), '200 429', 'and leaves one for QUIC';
};

subtest 'the API, and a list' => sub {
    is $http3->statuses($http3->request('/listed')), 200, 'the client is not listed';
    my $call = $http3->request('/throttle/lists/banned', '[{"entry":"127.0.0.1"}]');
    is $http3->statuses($call),                      200, 'a call with a body lists it';
    is $http3->statuses($http3->request('/listed')), 403, 'so it is refused';
};

$http3->leave;
$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Slots and places in a queue belong to HTTP/2 streams, not to their connection.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Http2;
use Test::Throttle::Proxy   qw(start_proxy);
use Test::Throttle::Sandbox qw(reserve_port);

my $port  = reserve_port();
my $nginx = start_proxy(http => <<'HTTP', server => "listen 127.0.0.1:$port http2;" . <<'SERVER');
throttle_concurrency five   max=5;
throttle_concurrency queued max=1 queue=2;
HTTP
location /five     { throttle five;   proxy_pass http://backend; }
location /queued   { throttle queued; proxy_pass http://backend; }
location /returned { throttle queued; return 200 returned; }
SERVER
my $upstream = $nginx->upstream;
my $http2    = Test::Throttle::Http2->new($port);

subtest "ten slow streams under max=5, round $_" => sub {
    my @streams = map { $http2->request("/five?$_") } 1 .. 10;
    my @held    = map { $upstream->take } 1 .. 5;
    is $http2->statuses(@streams[ 5 .. 9 ]), '429 429 429 429 429', 'five are refused while five are in flight';
    $_->answer for @held;
    is $http2->statuses(@streams[ 0 .. 4 ]),   '200 200 200 200 200', 'and those pass';
    is $http2->statuses($http2->request('/')), 200,                   'the connection stays up';
    }
    for 1, 2;

subtest 'a waiting stream does not hold up its neighbours' => sub {
    my ($first, $held) = ($http2->request('/queued?first'), $upstream->take);
    my @waiting = ($http2->request('/queued?posted', 'a body'), $http2->request('/returned'));
    is $http2->statuses($http2->request('/')),       200, 'a later stream is answered';
    is $http2->statuses($http2->request('/queued')), 429, 'one past the queue is refused';

    my $neighbour = $http2->request('/five?neighbour', 'its own body');
    is $upstream->take->answer->content, 'its own body', 'an upload gets through';
    is $http2->statuses($neighbour),     200,            'and is answered';

    $held->answer;
    is $upstream->take->answer->content,   'a body',      'the waiting stream brings its body';
    is $http2->statuses($first, @waiting), '200 200 200', 'and all finish';
    is $http2->body($waiting[1]),          'returned',    'also in a "return"';
};

subtest 'a stream that is reset while it waits' => sub {
    my $held = $nginx->hold(0, '/queued');
    my ($reset, $kept) = map { $http2->request("/queued?$_") } qw(reset kept);
    $http2->cancel($reset);
    my $late = $http2->request('/queued?late');
    $http2->ping;
    $held->answer;
    is $upstream->serve(2),            'kept late', 'gives back its place, and never reaches the upstream';
    is $http2->statuses($kept, $late), '200 200',   'its neighbours finish';
};

subtest 'a connection that closes with streams in flight and waiting' => sub {
    my $closing = Test::Throttle::Http2->new($port);
    $closing->request("/queued?$_") for 1 .. 3;
    my $held = $upstream->take;
    $closing->ping;
    undef $closing;
    ok $held->is_abandoned,      'nginx leaves the upstream';
    ok $nginx->upstream_is_idle, 'the freed slot goes to none of its own streams';

    my @clients = map { $nginx->ask($_, "/queued?$_") } 1 .. 3;
    is $upstream->serve(3), '1 2 3', 'the slot and both places are free';
};

# nginx would linger over an open connection for five seconds.
undef $http2;
$nginx->stop;

done_testing;

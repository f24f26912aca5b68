#!/usr/bin/env perl

# Slots and places in a queue belong to HTTP/3 streams, and are freed however a client leaves.
# ci/check-http3 runs this.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Http3 qw(listen_quic);
use Test::Throttle::Proxy qw(start_proxy);

my ($port, $listen) = listen_quic();
my $nginx = start_proxy(http => <<'HTTP', server => $listen . <<'SERVER');
throttle_concurrency  five   max=5;
throttle_concurrency  queued max=1 queue=2;
throttle_leaky_bucket even   rate=2r/s queue=5;
HTTP
location /five     { throttle five;   proxy_pass http://backend; }
location /queued   { throttle queued; proxy_pass http://backend; }
location /returned { throttle queued; return 200 returned; }
location /free     { add_header X-Verdict none; empty_gif; }
location /even     { throttle even;   empty_gif; }
SERVER
my $upstream = $nginx->upstream;
my $http3    = Test::Throttle::Http3->new($port);

subtest "ten slow streams under max=5, round $_" => sub {
    my @streams = map { $http3->request("/five?$_") } 1 .. 10;
    my @held    = map { $upstream->take } 1 .. 5;
    is $http3->statuses(@streams[ 5 .. 9 ]), '429 429 429 429 429', 'five are refused while five are in flight';
    $_->answer for @held;
    is $http3->statuses(@streams[ 0 .. 4 ]), '200 200 200 200 200', 'and those pass';
    $http3->response($_) for @streams;
    }
    for 1, 2;

subtest 'streams wait for a rate' => sub {
    my @streams = map { $http3->request('/even') } 1 .. 3;
    is $http3->statuses(@streams), '200 200 200', 'all pass';
    like $http3->response($streams[2])->{headers}{'x-verdict'}, qr/^DELAYED/, 'the last after a delay';
};

subtest 'a waiting stream does not hold up its neighbours' => sub {
    my ($first, $held) = ($http3->request('/queued?first'), $upstream->take);
    my @waiting = ($http3->request('/queued?posted', 'a body'), $http3->request('/returned'));
    is $http3->statuses($http3->request('/free')),       200, 'a later stream is answered';
    is $http3->statuses($http3->request('/queued')), 429, 'one past the queue is refused';

    $held->answer;
    is $upstream->take->answer->content,       'a body',      'the waiting stream brings its body';
    is $http3->statuses($first, @waiting),     '200 200 200', 'and all finish';
    is $http3->response($waiting[1])->{start}, 'returned',    'also in a "return"';
};

for my $case ([ GET => undef ], [ POST => 'a body' ]) {
    my ($method, $body) = @$case;
    subtest "a $method that is cancelled while it waits" => sub {
        my $held = $nginx->hold(0, '/queued');
        my ($cancelled, $kept) = map { $http3->request("/queued?$_", $body) } qw(cancelled kept);
        $http3->cancel($cancelled);
        my $late = $http3->request('/queued?late');
        $nginx->settle;
        $held->answer;
        is $upstream->serve(2),            'kept late', 'gives back its place, and never reaches the upstream';
        is $http3->statuses($kept, $late), '200 200',   'its neighbours finish';
    };
}

subtest 'a request that comes with its cancellation' => sub {
    my $held = $nginx->hold(0, '/queued');
    $http3->request_cancelled('/queued?cancelled');
    $http3->request("/queued?$_") for qw(a b);
    $nginx->settle;
    $held->answer;
    is $upstream->serve(2), 'a b', 'keeps no place';
};

subtest 'a stream that is cancelled in flight' => sub {
    my ($cancelled, $held) = ($http3->request('/queued?cancelled'), $upstream->take);
    my $next = $http3->request('/queued?next');
    $http3->cancel($cancelled);
    ok $held->is_abandoned, 'nginx leaves the upstream';
    is $upstream->serve(1),     'next', 'the slot goes to the next stream';
    is $http3->statuses($next), 200,    'which finishes';
};

subtest 'a connection that closes with streams in flight and waiting' => sub {
    my $closing = Test::Throttle::Http3->new($port);
    $closing->request("/queued?$_") for 1 .. 3;
    my $held = $upstream->take;
    $closing->leave;
    ok $held->is_abandoned,      'nginx leaves the upstream';
    ok $nginx->upstream_is_idle, 'the freed slot goes to none of its own streams';

    my @clients = map { $nginx->ask($_, "/queued?$_") } 1 .. 3;
    is $upstream->serve(3), '1 2 3', 'the slot and both places are free';
};

$http3->leave;
$nginx->stop;

done_testing;

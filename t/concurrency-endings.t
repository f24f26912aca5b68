#!/usr/bin/env perl

# A slot comes back however its request ends.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Socket      qw(SOL_SOCKET SO_LINGER);
use Time::HiRes qw(sleep);
use Test::Throttle::Http2;
use Test::Throttle::Process qw(is_alive wait_until);
use Test::Throttle::Proxy   qw(start_proxy statuses);
use Test::Throttle::Sandbox qw(reserve_port);

my $RULES      = 'throttle_concurrency slots max=10; throttle_token_bucket roomy rate=1000000r/s;';
my $http2_port = reserve_port();
my $nginx      = start_proxy(
    http   => "$RULES throttle slots;",
    files  => { 'html/large' => 'x' x 2**20 },
    listen => 'sndbuf=16k',
    server => "listen 127.0.0.1:$http2_port http2;" . <<'SERVER');
location /held    { proxy_pass http://backend; }
location /timeout { proxy_pass http://backend; proxy_read_timeout 50ms; error_page 504 /held?page; }
location /closed  { return 444; }
location /large   { }
location /socket {
    proxy_pass http://backend;
    proxy_http_version 1.1;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection upgrade;
}
SERVER
my $upstream = $nginx->upstream;

# Besides the request that looks.
sub in_flight {
    return 9 - $nginx->ask(1, '/')->response->header('X-Remaining');
}

sub open_websocket {
    my $held = $nginx->hold(0, '/socket', 'Upgrade: websocket', 'Connection: upgrade');
    $held->send_head(101, 'Upgrade: websocket', 'Connection: upgrade');
    is statuses($held->client), 101, 'the connection is upgraded';
    $held->client->send_text('frame');
    is $held->receive(5), 'frame', 'and carries data';
    return $held;
}

# Each starts a request, and returns what ends it.
my %ENDINGS = (
    'success' => sub {
        my $held = $nginx->hold(0, '/held');
        return sub { is statuses($held->answer->client), 200, 'it is answered, and stays connected' };
    },
    'an upstream that hangs up' => sub {
        my $held = $nginx->hold(0, '/held');
        return sub { is statuses($held->hang_up->client), 502, 'nginx reports it' };
    },
    'an upstream time-out with error_page' => sub {
        my ($silent, $page) = ($nginx->hold(0, '/timeout'), $upstream->take);
        return sub { $page->answer; is $silent->client->response->content, 'page', 'the page is served' };
    },
    'a client that closes' => sub {
        my $held = $nginx->hold(0, '/held');
        return sub { ok $held->disconnect_client->is_abandoned, 'nginx leaves the upstream' };
    },
    'a client that resets a download' => sub {
        my $client = $nginx->ask(0, '/large');
        return sub { setsockopt $client->handle, SOL_SOCKET, SO_LINGER, pack 'ii', 1, 0; undef $client };
    },
    'a client that closes during an upload' => sub {
        my $client = $nginx->ask(0, '/held', 'Content-Length: 100');
        return sub { undef $client };
    },
    'an HTTP/2 stream reset' => sub {
        my $http2 = Test::Throttle::Http2->new($http2_port);
        my ($stream, $held) = ($http2->request('/held'), $upstream->take);
        return sub { $http2->cancel($stream); ok $held->is_abandoned, 'nginx leaves the upstream'; $http2->ping };
    },
    'an HTTP/2 connection that closes' => sub {
        my $http2 = Test::Throttle::Http2->new($http2_port);
        my (undef, $held) = ($http2->request('/held'), $upstream->take);
        return sub { undef $http2; ok $held->is_abandoned, 'nginx leaves the upstream' };
    },
    'a WebSocket that the client closes' => sub {
        my $held = open_websocket();
        return sub { ok $held->disconnect_client->is_abandoned, 'nginx leaves the upstream' };
    },
    'a WebSocket that the upstream closes' => sub {
        my $held = open_websocket();
        return sub { is $held->hang_up->client->rest, '', 'nginx closes the other side' };
    },
);

# A rule that is alone takes a shorter path through the module.
for my $applied ('slots', 'slots roomy') {
    $nginx->reload(http => "$RULES throttle $applied;");
    for my $ending (sort keys %ENDINGS) {
        subtest "throttle $applied: $ending" => sub {
            my $end = $ENDINGS{$ending}->();
            is in_flight(), 1, 'the request holds a slot';
            $end->();
            is in_flight(), 0, 'and gives it back';
        };
    }
    is $nginx->ask(0, '/closed')->rest, '', '"return 444" closes the connection';
    is in_flight(),                     0,  'and keeps no slot';
}

subtest 'a reload, with old workers draining' => sub {
    my @old  = map { $nginx->pid_of($_) } 0, 1;
    my @held = map { $nginx->hold($_, '/held') } 0, 1;
    $nginx->reload;
    is in_flight(), 2, 'new workers count the slots of old ones';

    for my $worker (0, 1) {
        is statuses($held[$worker]->answer->client), 200, 'an old worker finishes its request';
        $held[$worker]->disconnect_client;
        wait_until('it has exited', sub { !is_alive($old[$worker]) });
        is in_flight(), 1 - $worker, 'and its slot is back';
    }
};

subtest 'a binary upgrade' => sub {
    my $held = $nginx->hold(0, '/held');
    $nginx->upgrade_around(sub { is statuses($held->answer->client), 200, 'the old worker finishes its request' });
    is in_flight(), 0, 'and the new ones inherit no slot';
};

subtest 'worker_shutdown_timeout' => sub {
    $nginx->reload(main => 'worker_shutdown_timeout 50ms;');
    my $held = $nginx->hold(0, '/held');
    $nginx->reload(main => '');
    ok $held->is_abandoned, 'cuts a request short';
    wait_until('the old workers have exited', sub { $nginx->workers == 2 });
    is in_flight(), 0, 'and its slot is back';
};

subtest 'kill -9 of a worker' => sub {
    my @doomed   = map { $nginx->hold(0, '/held') } 1 .. 7;
    my @survived = map { $nginx->hold(1, '/held') } 1 .. 3;
    is $nginx->get('/')->code, 429, 'the key is full';

    $nginx->kill_worker($nginx->pid_of(0));
    sleep 1;
    is in_flight(), 3, "a second later its slots are back, and the other worker's are not";
    $_->answer for @survived;
    is in_flight(), 0, 'until their requests end';
};

subtest 'kill -9 of every worker, one of them draining' => sub {
    my @held = $nginx->hold(0, '/held');
    my $idle = $nginx->pid_of(1);
    $nginx->reload;
    wait_until('the idle worker has exited', sub { !is_alive($idle) });
    push @held, map { $nginx->hold($_, '/held') } 1 .. 4;
    is in_flight(), 5, 'three workers hold slots';

    # The oldest is first. It is not replaced.
    $nginx->kill_worker($_) for $nginx->workers;
    sleep 1;
    is in_flight(), 0, 'a second later all are back';
};

$nginx->stop;

done_testing;

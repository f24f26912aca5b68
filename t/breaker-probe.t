#!/usr/bin/env perl

# An open breaker lets one probe through, and nothing that becomes of it leaves the breaker stuck.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude intercept);
use Test::Throttle::Flood    qw(flood);
use Test::Throttle::Process  qw(wait_until);
use Test::Throttle::Proxy    qw(start_proxy statuses);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_proxy(clock => $clock, http => <<'HTTP', server => <<'SERVER');
throttle_breaker app key=$arg_key min_requests=2 window=30s open=5s;
throttle_token_bucket none rate=0r/s;
HTTP
throttle app;
location /app     { proxy_pass http://backend; }
location /refused { throttle none; proxy_pass http://backend; }
location /denied  { deny all; }
location /local   { return 204; }
SERVER

my $key = 0;

sub status {
    my ($answer) = @_;
    return conclude($nginx, $nginx->ask(1, "/app?key=$key"), $answer)->code;
}

sub open_and_wait {
    status(500) for 1, 2;
    $clock->advance(5);
    return;
}

sub finish {
    my ($held, $answer) = @_;
    $held->answer($answer)->client->response;
    return $nginx->settle;
}

# The next request is the only one let through, and its success closes the breaker.
sub probes_and_closes {
    my ($probe) = @_;
    $probe //= $nginx->hold(1, "/app?key=$key");
    is status(200), 503, 'one probe is out';
    finish($probe, 200);
    my @held = map { $nginx->hold($_, "/app?key=$key") } 0, 1;
    is statuses(map { $_->answer->client } @held), '200 200', 'and closes it';
    $key++;
    return;
}

subtest 'of many requests at once, on both workers' => sub {
    open_and_wait();
    my @clients = map { $nginx->client_of($_) } 1 .. 40;
    $_->send_gets("/app?key=$key") for @clients;
    my $probe = $nginx->upstream->take;
    is_deeply flood([ $nginx->clients ], 1000, "/app?key=$key"), { 503 => 1000 }, 'later ones are refused';
    ok $nginx->upstream_is_idle, 'exactly one reaches the upstream';
    $probe->answer(500);
    is join(' ', sort split / /, statuses(@clients)), join(' ', 500, (503) x 39), 'it fails';

    $nginx->settle;
    $clock->advance(4.999);
    is status(200), 503, 'so the breaker is open for as long again';
    $clock->advance(0.001);
    probes_and_closes();
};

subtest 'a probe whose client leaves' => sub {
    open_and_wait();
    my $probe = $nginx->hold(0, "/app?key=$key");
    ok $probe->disconnect_client->is_abandoned, 'is dropped';
    probes_and_closes();
};

subtest 'a probe whose worker is killed' => sub {
    open_and_wait();
    my $lost = $nginx->hold(0, "/app?key=$key");
    $nginx->kill_worker($nginx->pid_of(0));
    $clock->advance(1);
    probes_and_closes(
        wait_until('another probe is let through', sub { (intercept($nginx, $nginx->ask(0, "/app?key=$key")))[0] }));
};

subtest 'a probe that hangs' => sub {
    open_and_wait();
    my $hung = $nginx->hold(0, "/app?key=$key");
    $clock->advance(29);
    is status(200), 503, 'is given as long as the window';
    $clock->advance(1);
    probes_and_closes();
};

for my $path (qw(/refused /denied /local)) {
    subtest "a request for $path, which reaches no upstream, proves nothing" => sub {
        open_and_wait();
        isnt $nginx->get("$path?key=$key")->code, 503, 'it gets its own answer';
        probes_and_closes();
    };
}

subtest 'a probe in a worker that a reload has retired' => sub {
    open_and_wait();
    my $probe = $nginx->hold(0, "/app?key=$key");
    $nginx->reload;
    probes_and_closes($probe);
};

subtest 'requests from before it opened' => sub {
    my ($early, @late) = map { $nginx->hold($_, "/app?key=$key") } 1 .. 4;
    open_and_wait();
    my $probe = $nginx->hold(0, "/app?key=$key");
    finish($early, 200);
    is status(200), 503, 'do not close it';
    finish($probe, 200);
    finish($_,     500) for @late;
    is status(200), 200, 'nor open it again';
};

$nginx->stop;

done_testing;

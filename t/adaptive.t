#!/usr/bin/env perl

# An adaptive concurrency limit in front of an upstream of fixed capacity, on a clock that the test moves.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use JSON::PP   qw(decode_json);
use List::Util qw(max);
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(intercept);
use Test::Throttle::Metrics  qw(samples);
use Test::Throttle::Proxy    qw(start_proxy);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_proxy(clock => $clock, http => <<'HTTP', server => <<'SERVER');
throttle_concurrency app     key=all max=200 adaptive min=2;
throttle_concurrency floor   key=all max=200 adaptive min=12;
throttle_concurrency queued  key=all max=30  adaptive min=2 queue=100;
throttle_concurrency streams key=all max=200 adaptive min=2;
HTTP
location /app       { throttle app;     proxy_pass http://backend; }
location /floor     { throttle floor;   proxy_pass http://backend; }
location /queued    { throttle queued;  proxy_pass http://backend; }
location /streams   { throttle streams; proxy_pass http://backend; proxy_buffering off; }
location /throttle/ { throttle_api auth=off; }
location /metrics   { throttle_metrics; }
SERVER

my $STEP = 0.05;
my (@idle, @queue);

# The request as the upstream holds it, unless it is refused.
sub offer {
    my ($path) = @_;
    state $worker = 0;
    my $client = shift(@idle) // $nginx->client_of($worker++);
    $client->send_gets($path);
    my $held = intercept($nginx, $client);
    return $held if $held;
    $client->response->code == 429 or die 'not a refusal';
    push @idle, $client;
    return;
}

sub tick {
    $nginx->settle;
    return $clock->advance($STEP);
}

# In each step $offered requests arrive, and the upstream answers the $capacity oldest. Returns the
# share of that capacity that was used, the most steps that a request took, and how many were refused.
sub run {
    my ($path, $steps, $offered, $capacity) = @_;
    state $now = 0;
    my ($served, $slowest, $refused) = (0, 0, 0);
    for (1 .. $steps) {
        my @admitted = map { offer($path) } 1 .. $offered;
        $refused += $offered - @admitted;
        push @queue, map { [ $_, $now ] } @admitted;
        tick();
        $now++;
        for (splice @queue, 0, $capacity) {
            my ($held, $began) = @$_;
            $held->answer->client->response;
            push @idle, $held->client;
            ($served, $slowest) = ($served + 1, max($slowest, $now - $began));
        }
        $nginx->settle;
    }
    return { used => $served / $steps / $capacity, slowest => $slowest, refused => $refused };
}

sub limit {
    my ($rule) = @_;
    return decode_json($nginx->get("/throttle/rules/$rule")->content)->{limit};
}

sub metric {
    my ($name) = @_;
    return samples($nginx->get('/metrics')->content)->{"throttle_$name"};
}

sub copes_with {
    my ($capacity) = @_;
    run('/app', 50, 18, $capacity);
    my $report = run('/app', 50, 18, $capacity);
    cmp_ok $report->{used},    '>=', 0.9, "a capacity of $capacity is kept busy";
    cmp_ok $report->{slowest}, '<=', 3,   'and no request takes over three times as long';
    return;
}

is run('/app', 20, 5, 6)->{refused}, 0,   'an upstream that keeps up is refused nothing';
is limit('app'),                     200, 'and has the limit of max';

copes_with($_) for 6, 3, 6;
cmp_ok limit('app'), '<', 18, 'the API shows the limit';
is metric('adaptive_limit{rule="app"}'), limit('app'), 'as do the metrics';

my $before = limit('app');
$nginx->reload;
is limit('app'), $before, 'a reload keeps it';

# The old workers close their connections.
$_->[0]->answer for splice @queue;
@idle = ();

run('/app', 80, 2, 6);
is limit('app'), 200, 'once the load has gone it returns to max';

subtest 'min' => sub {
    run('/floor', 60, 9, 3);
    my $report = run('/floor', 30, 9, 3);
    cmp_ok $report->{refused}, '>',  0,  'the limit falls';
    cmp_ok limit('floor'),     '>=', 12, 'but not below min';
    $_->[0]->answer for splice @queue;
};

subtest 'a slow transfer is not a slow upstream' => sub {
    my @streams;
    for my $step (1 .. 80) {
        my @new = map { offer('/streams') } 1 .. 4;
        tick();
        $_->send_head(200, 'Content-Length: 2')->send_text('a')->client->answers_within(20) for @new;
        push @streams, @new;

        # From the tenth step on, they pile up as a queue would.
        for my $held (splice @streams, 0, $step < 10 ? 4 : 2) {
            $held->send_text('b')->client->response;
            push @idle, $held->client;
        }
    }
    is scalar @streams,  142, 'none is refused';
    is limit('streams'), 200, 'and the limit stays at max';
};

subtest 'with a queue, what the upstream cannot take waits in nginx' => sub {
    my @clients = map { $nginx->ask($_, "/queued?$_") } 0 .. 29;
    my ($served, @at_upstream) = (0);
    for (1 .. 120) {
        $nginx->settle;
        push @at_upstream, $nginx->upstream->take while $nginx->upstream->has_request;
        tick();
        for my $number (map { $_->answer->name } splice @at_upstream, 0, 4) {
            $served++ if $clients[$number]->response->code == 200;
            $clients[$number]->send_gets("/queued?$number");
        }
    }
    cmp_ok scalar @at_upstream, '<=', 4,              'the upstream has a short queue';
    cmp_ok $served,             '>=', 0.85 * 4 * 120, 'and is kept busy';
    is metric('requests_total{rule="queued",outcome="rejected"}'), 0, 'none is refused';
    $_->answer for @at_upstream;
    $nginx->upstream->serve(30 - @at_upstream);

    # A worker does not exit before the queue's timer has fired.
    $nginx->settle;
    $clock->advance(1);
};

$nginx->stop;

done_testing;

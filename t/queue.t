#!/usr/bin/env perl

# Requests wait their turn in a queue, whichever worker holds them.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes           qw(time);
use Test::Throttle::Flood qw(flood);
use Test::Throttle::Proxy qw(median start_proxy statuses verdict);

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
throttle_concurrency one   max=1 queue=30;
throttle_concurrency short max=1 queue=2;
throttle_concurrency none  max=1 queue=0;
throttle_concurrency brief max=1 queue=1 max_wait=300ms status=503;
HTTP
location /one   { throttle one;   proxy_pass http://backend; }
location /short { throttle short; proxy_pass http://backend; }
location /none  { throttle none;  proxy_pass http://backend; }
location /brief { throttle brief; proxy_pass http://backend; }

location /now/one { throttle one; empty_gif; }
SERVER
my $upstream = $nginx->upstream;

subtest 'first come, first served' => sub {
    my @workers = (0, 1, 1, 0, 0, 0, 1, 0, 1, 1);
    my $held    = $nginx->hold(0, '/one');
    my @clients = map { $nginx->ask($workers[$_], "/one?$_") } keys @workers;
    for my $turn (keys @workers) {
        ok $nginx->upstream_is_idle, 'nobody passes while the slot is held';
        $held->answer;
        $held = $upstream->take;
        is $held->name, $turn, "then request $turn does";
    }
    $held->answer;
    is statuses(@clients), join(' ', (200) x @workers), 'all are answered';
};

subtest 'a newcomer does not take a slot from a worker that is slow to claim it' => sub {
    my $held = $nginx->hold(0, '/one');
    my ($waiter, $newcomer) = ($nginx->ask(1, '/one?waiter'), $nginx->client_of(0));
    $nginx->with_worker_stopped(
        1,
        sub {
            statuses($held->answer->client);
            $newcomer->send_gets('/one?newcomer');
            ok !$upstream->has_request(0.1), 'the slot stays free';
        }
    );
    is $upstream->serve(2), 'waiter newcomer', 'for the waiter';
};

# Were waiters called only by their workers' rounds, 250 ms apart, the median would be 125 ms.
subtest 'a freed slot is handed on without waiting for a timer' => sub {
    my %worker_of = ('in one worker' => sub {0}, 'between workers' => sub { $_[0] });
    for my $case (sort keys %worker_of) {
        my $held    = $nginx->hold(0, '/one');
        my @clients = map { $nginx->ask($worker_of{$case}->($_), '/one') } 1 .. 15;
        my @seconds;
        for (@clients) {
            my $freed = time;
            $held->answer;
            $held = $upstream->take;
            push @seconds, time - $freed;
        }
        $held->answer;
        cmp_ok median(@seconds), '<', 0.05, $case;
    }
};

subtest 'no turn is lost in a rush' => sub {
    is_deeply flood([ map { $nginx->client_of($_) } 1 .. 30 ], 6000, '/now/one'), { 200 => 6000 },
        'thirty clients share one slot';
};

subtest 'queue=0' => sub {
    my $held = $nginx->hold(0, '/none');
    is statuses($nginx->ask(1, '/none')), 429, 'nobody waits';
};

subtest 'max_wait' => sub {
    my $held = $nginx->hold(0, '/brief');
    for my $worker (0, 1) {
        my $began = time;
        is verdict($nginx->ask($worker, '/brief')->response), '503 REJECTED brief',
            'a request that gets no slot is refused';
        cmp_ok time - $began, '>=', 0.29, 'after waiting, in the place that the one before gave back';
    }
    $held->answer;
    ok $nginx->upstream_is_idle, 'neither reaches the upstream';
};

subtest 'a client that leaves while it waits' => sub {
    for my $leaver (0, 1) {
        my $held    = $nginx->hold(0, '/short');
        my @waiting = map { $nginx->ask($_, "/short?$_") } 0, 1;
        undef $waiting[$leaver];
        push @waiting, $nginx->ask(0, '/short?late');
        $held->answer;
        is $upstream->serve(2), (1 - $leaver) . ' late', "gives back place $leaver";
        ok $nginx->upstream_is_idle, 'and never reaches the upstream';
    }
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Requests wait their turn in a queue, whichever worker holds them.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util            qw(max);
use Time::HiRes           qw(sleep time);
use Test::Throttle::Flood qw(flood);
use Test::Throttle::Proxy qw(median start_proxy statuses verdict);

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
throttle_concurrency  one    max=1 queue=30;
throttle_concurrency  short  max=1 queue=2 key=$http_x_key;
throttle_concurrency  none   max=1 queue=0;
throttle_concurrency  brief  max=1 queue=1 max_wait=300ms status=503;
throttle_concurrency  costly max=3 queue=5 cost=$http_x_cost;
throttle_concurrency  dry    max=1 queue=2 dry_run;
throttle_token_bucket bucket rate=10r/s burst=2 queue=10;
throttle_token_bucket dry_bucket rate=1r/m burst=2 queue=5 max_wait=3m dry_run;
HTTP
location /one    { throttle one;    proxy_pass http://backend; }
location /short  { throttle short;  proxy_pass http://backend; }
location /none   { throttle none;   proxy_pass http://backend; }
location /brief  { throttle brief;  proxy_pass http://backend; }
location /costly { throttle costly; proxy_pass http://backend; }
location /dry    { throttle dry;    proxy_pass http://backend; }
location /bucket { throttle bucket; empty_gif; }

location /now/one        { throttle one;        empty_gif; }
location /now/dry_bucket { throttle dry_bucket; empty_gif; }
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

subtest 'variables' => sub {
    my $held   = $nginx->hold(0, '/one');
    my $began  = time;
    my $waiter = $nginx->ask(1, '/now/one');
    sleep 0.2;
    is verdict($held->answer->client->response), '200 PASSED one', 'a request that did not wait';

    my $response = $waiter->response;
    is verdict($response),               '200 DELAYED one', 'one that did';
    is $response->header('Retry-After'), undef,             'is not told to retry';
    cmp_ok $response->header('X-Delay'), '>=', 190,                         'its delay is in milliseconds';
    cmp_ok $response->header('X-Delay'), '<=', 1000 * (time - $began) + 10, 'and no more than it took';
};

subtest 'a full queue' => sub {
    my $held    = $nginx->hold(0, '/short', 'X-Key: a');
    my @waiting = map { $nginx->ask($_, "/short?$_", 'X-Key: a') } 1, 2;
    for my $worker (0, 1) {
        my $response = $nginx->ask($worker, '/short', 'X-Key: a')->response;
        is verdict($response),               '429 REJECTED short', "worker $worker refuses the next at once";
        is $response->header('Retry-After'), 1,                    'with Retry-After';
    }

    my @others = ($nginx->hold(0, '/short', 'X-Key: b'), $nginx->ask(1, '/short?other', 'X-Key: b'));
    $others[0]->answer;
    is $upstream->serve(1), 'other', 'another key has a queue of its own';
    $held->answer;
    is $upstream->serve(2), '1 2', 'and those in the full one are served';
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

subtest 'costs' => sub {
    my @held    = map { $nginx->hold($_, '/costly') } 0, 1;
    my @waiting = ($nginx->ask(0, '/costly?large', 'X-Cost: 3'), map { $nginx->ask($_, "/costly?$_") } 1 .. 3);
    ok $nginx->upstream_is_idle, 'small requests do not pass a large one that waits';
    is statuses($nginx->ask(0, '/costly', 'X-Cost: 4')), 429, 'one that could never fit does not wait';

    $_->answer for @held;
    is $upstream->serve(1),                                             'large', 'the large one goes first';
    is join(' ', sort map { $_->name } map { $upstream->take } 1 .. 3), '1 2 3', 'and its slots serve three at once';
};

subtest 'a token bucket' => sub {
    my @clients = map { $nginx->client_of($_) } 1 .. 6;
    my $began   = time;
    $_->send_gets('/bucket') for @clients;
    is statuses(@clients), '200 200 200 200 200 200', 'lets a burst of six through';
    cmp_ok time - $began, '>=', 0.39, 'four of them as it refills';
};

subtest 'a dry run delays nobody, and reports only what its queue could not have held' => sub {
    my $reports = sub {
        join ' ', map { $_->header('X-Would-Refuse') // '-' } @_;
    };
    my @held = map { $nginx->hold($_, '/dry') } 1 .. 4;
    is $reports->(map { $_->answer->client->response } @held), '- - - dry', 'a slot and two places';

    my @responses = map { $nginx->get('/now/dry_bucket') } 1 .. 6;
    is $reports->(@responses), '- - - - - dry_bucket',        'two tokens, and the three that come within max_wait';
    is max(map { $_->header('X-Delay') // 0 } @responses), 0, 'with no delay';
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Queues go on when workers are replaced or killed.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes             qw(sleep);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Proxy   qw(start_proxy statuses verdict);

my $RULES = <<'HTTP';
throttle_concurrency  one   max=1 queue=3 priority=$http_x_priority;
throttle_leaky_bucket leaky rate=10r/s queue=5 cost=$http_x_cost;
HTTP
my $nginx = start_proxy(http => $RULES, server => <<'SERVER');
location /one   { throttle one;   proxy_pass http://backend; }
location /leaky { throttle leaky; proxy_pass http://backend; }
SERVER
my $upstream = $nginx->upstream;

sub old_workers_exit {
    wait_until('the old workers have exited', sub { $nginx->workers == 2 });
    return;
}

subtest 'old and new workers share a queue through a reload' => sub {
    my $held    = $nginx->hold(0, '/one');
    my @waiting = map { $nginx->ask($_, "/one?old$_") } 0, 1;
    $nginx->reload;
    push @waiting, $nginx->ask(0, '/one?new');
    is statuses($nginx->ask(1, '/one')), 429, 'which is full';
    push @waiting, $nginx->ask(1, '/one?urgent', 'X-Priority: 1');
    $held->answer;
    is $upstream->serve(3), 'urgent old0 old1', 'order and priority hold';
    is statuses(@waiting),  '200 200 429 200',  'and all are answered';
};
old_workers_exit();

subtest "requests that wait for a bucket's timer finish through a reload" => sub {
    $nginx->hold(0, '/leaky', 'X-Cost: 5')->answer;
    my @waiting = map { $nginx->ask($_, "/leaky?$_") } 1 .. 4;
    $nginx->reload;
    is $upstream->serve(4), '1 2 3 4',         'in order';
    is statuses(@waiting),  '200 200 200 200', 'and are answered';
};
old_workers_exit();

my %CHANGES = (
    'resizes the zone' => "$RULES throttle_zone default 8m;",
    'changes the key'  => $RULES =~ s/max=1/max=1 key=all/r,
);
for my $change (sort keys %CHANGES) {
    subtest "a reload that $change" => sub {
        my $held    = $nginx->hold(0, '/one');
        my @waiting = map { $nginx->ask($_, "/one?$_") } 1, 2;
        $nginx->reload(http => $CHANGES{$change});
        $held->answer;
        is $upstream->serve(2), '1 2',     'lets the waiting requests through';
        is statuses(@waiting),  '200 200', 'and they are answered';
    };
    old_workers_exit();
    my $next = $nginx->ask(0, '/one?next');
    is $upstream->serve(1) . ' ' . verdict($next->response), 'next 200 PASSED one', 'they leave nothing behind';
}

subtest 'a worker dies with the slot' => sub {
    my $held   = $nginx->hold(0, '/one');
    my $waiter = $nginx->ask(1, '/one?waiter');
    $nginx->kill_worker($nginx->pid_of(0));
    ok $upstream->has_request(1), 'within a second, with no other traffic, it is handed on';
    is $upstream->serve(1), 'waiter', "to the other worker's waiter";
};

subtest 'a worker dies with the first places' => sub {
    my $held    = $nginx->hold(1, '/one');
    my @waiting = ((map { $nginx->ask(0, '/one?dead') } 1, 2), $nginx->ask(1, '/one?waiter'));
    $nginx->kill_worker($nginx->pid_of(0));
    $held->answer;
    ok $upstream->has_request(1), 'within a second they hold up nobody';
    is $upstream->serve(1), 'waiter', 'and the next is served';
};

subtest 'a worker dies with the whole queue' => sub {
    my $held = $nginx->hold(1, '/one');
    my @dead = map { $nginx->ask(0, '/one?dead') } 1 .. 3;
    $nginx->kill_worker($nginx->pid_of(0));
    sleep 1;
    my @waiting = map { $nginx->ask($_, "/one?$_") } 1 .. 3;
    $held->answer;
    is $upstream->serve(3), '1 2 3', 'a second later its places are free';
};

subtest 'a graceful stop' => sub {
    my $held    = $nginx->hold(0, '/one');
    my @waiting = map { $nginx->ask($_, "/one?$_") } 1, 2;
    $nginx->run_nginx(qw(-s quit));
    wait_until(
        'both workers are stopping',
        sub {
            2 == grep { $nginx->error_log->lines(qr/ $_#\d+: gracefully shutting down/) } $nginx->workers;
        }
    );
    $held->answer;
    is $upstream->serve(2), '1 2',     'lets the waiting requests through';
    is statuses(@waiting),  '200 200', 'and they are answered';
};

$nginx->stop;

done_testing;

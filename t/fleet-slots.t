#!/usr/bin/env perl

# Shared concurrency: a slot is held as long as its request lives, and no longer than its node.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util  qw(max);
use Time::HiRes qw(sleep time);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Upstream;

# Seconds that a slot lasts in Redis unless it is renewed, and the margin for a busy machine.
my ($LIFE, $MARGIN) = (10, 2);

my $redis    = start_redis();
my $upstream = Test::Throttle::Upstream->new;
my $backend  = $upstream->address;
my %setting  = (redis => $redis->url, http => <<'HTTP', server => <<"SERVER");
throttle_concurrency slots key=$arg_key max=$arg_max default_max=1 redis=fleet;
throttle_concurrency lined key=all max=1 queue=5 redis=fleet;
throttle_token_bucket shut key=all rate=0r/s;
HTTP
location /hold  { throttle slots; proxy_pass http://$backend; }
location /try   { throttle slots; empty_gif; }
location /shut  { throttle slots shut; empty_gif; }
location /lined { throttle lined; proxy_pass http://$backend; }
SERVER
my @nodes = start_nodes(2, %setting, workers => 2);
my ($one, $two) = @nodes;

sub hold {
    my ($node, $query) = @_;
    return $upstream->take($node->send_get("/hold?$query"));
}

sub await_free_slot {
    my ($node, $query) = @_;
    return wait_until("a slot is free for $query", sub { sleep 0.02; $node->admitted(1, "/try?$query") });
}

# These take a slot's whole life to show, so they begin first.
my ($doomed, $bereft, $reloaded) = start_nodes(3, %setting);
my %long = (
    live     => hold($one,      'key=live'),
    draining => hold($reloaded, 'key=draining'),
    node     => hold($doomed,   'key=node'),
    worker   => hold($bereft,   'key=worker'),
    beside   => hold($one,      'key=mixed&max=2'),
    mixed    => hold($doomed,   'key=mixed&max=2'),
);
is $two->admitted(1, "/try?key=$_"), 0, "the slot of \"$_\" is held" for qw(live draining node worker mixed&max=2);
$reloaded->reload;
$doomed->halt('KILL');
$bereft->kill_worker($bereft->workers);
my $killed = time;

subtest 'nodes share the slots' => sub {
    my @held = map { hold($_, 'key=a&max=3') } $one, $two, $one;
    is $_->admitted(1, '/try?key=a&max=3'), 0, 'a fourth request is refused' for @nodes;
    is $two->admitted(1, '/try?key=b'),     1, 'another key has its own';

    is $held[0]->answer->client->response->code, 200, 'one request ends';
    ok await_free_slot($two, 'key=a&max=3'), 'and the other node can have its slot';
    $_->answer for @held[ 1, 2 ];
};

subtest 'a crowd gets exactly the slots that there are' => sub {
    my @crowd = map { $_->send_get('/hold?key=crowd&max=5') } (@nodes) x 30;
    my @held  = map { $upstream->take } 1 .. 5;
    wait_until(
        'the others are answered',
        sub {
            55 == grep { $_->answers_within(0) } @crowd;
        }
    );
    ok !$upstream->has_request, 'no sixth reaches the upstream';
    $_->answer for @held;
    is scalar(grep { $_->response->code == 429 } @crowd), 55, 'the others are refused';
};

subtest 'a slot comes back however its request ends' => sub {
    my $held = hold($one, 'key=gone');
    ok $held->disconnect_client->is_abandoned, 'a client hangs up';
    ok await_free_slot($two, 'key=gone'),      'its slot is free';

    is $one->admitted(3, '/shut?key=shut'), 0, 'another rule refuses';
    ok await_free_slot($two, 'key=shut'), 'no slot is kept';

    my ($stopped) = start_nodes(1, %setting);
    my $cut_short = hold($stopped, 'key=stopped');
    $stopped->halt('TERM');
    ok await_free_slot($two, 'key=stopped'), 'a node that is stopped gives its slots back';
    cmp_ok time - $killed, '<', $LIFE, 'and none had to expire';
};

subtest 'a waiter gets the slot that another node frees' => sub {
    my $first  = $upstream->take($one->send_get('/lined?first'));
    my $waiter = $two->send_get('/lined?second');
    ok !$upstream->has_request(0.3), 'it waits';
    $first->answer;
    is $upstream->serve(1),     'second', 'it goes on';
    is $waiter->response->code, 200,      'and is answered';
};

subtest 'a node on its own has its share of the slots' => sub {
    my $link  = Test::Throttle::Link->new($redis);
    my ($cut) = start_nodes(1, %setting, redis => $link->url . ' prefix=apart nodes=2');
    my ($far) = start_nodes(1, %setting, redis => $redis->url . ' prefix=apart');
    $link->cut;
    $cut->await_on_its_own;
    my @held = map { hold($cut, 'key=a&max=4') } 1 .. 2;
    is $cut->admitted(1, '/try?key=a&max=4'), 0, 'half of them';

    $link->mend;
    ok wait_until('Redis knows of the slots', sub { sleep 0.05; !$far->admitted(1, '/try?key=a&max=2') }),
        'which count in the fleet once it is back';
    $_->answer for @held;
    ok await_free_slot($far, 'key=a'), 'until they end';
    $_->stop for $cut, $far;
};

subtest 'the slots of the dead expire' => sub {
    await_free_slot($two, "key=$_") for qw(node worker mixed&max=2);
    cmp_ok time - $killed, '<', $LIFE + $MARGIN, 'of a node and of a worker, also where others hold the same key';
};

subtest 'a long request keeps its slot' => sub {
    sleep max 0, $killed + $LIFE + 1 - time;
    is $two->admitted(1, '/try?key=live'),     0, 'past the life of one that is not renewed';
    is $two->admitted(1, '/try?key=mixed'),    0, 'beside one that expired';
    is $two->admitted(1, '/try?key=draining'), 0, 'and in a worker that a reload has retired';
    $_->answer for @long{qw(live beside draining)};
    ok await_free_slot($two, "key=$_"), "until \"$_\" ends" for qw(live mixed draining);
};

$doomed->error_log->is_clean('nothing grave before the crash');
$_->stop for @nodes, $bereft, $reloaded;

done_testing;

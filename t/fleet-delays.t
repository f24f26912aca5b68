#!/usr/bin/env perl

# Delays that are no fault of Redis's do not keep a node on its own.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use POSIX       qw(O_NONBLOCK O_WRONLY mkfifo);
use Time::HiRes qw(sleep time);
use Test::Throttle::Client;
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_node start_nodes);
use Test::Throttle::Process qw(process_state wait_until);
use Test::Throttle::Redis   qw(start_redis);

my $link    = Test::Throttle::Link->new(start_redis(password => 'hush'));
my %setting = (
    redis => $link->url . ' password_file=password on_failure=deny',
    files => { password => "hush\n" },
    http  => 'throttle_fixed_window wide key=all rate=1000000r/year redis=fleet lease=off;',

    # Opening a named pipe holds up the worker, as a slow disk would, until the test opens it too.
    server => <<'SERVER');
location /wide  { throttle wide; empty_gif; }
location /stall { auth_basic stall; auth_basic_user_file pipe; empty_gif; }
SERVER

subtest 'a busy worker spends no round trip on reading Redis\'s clock' => sub {
    my ($node) = start_nodes(1, %setting);
    $node->get('/wide');
    my ($trips, $began, $passed) = ($link->trips, time, 0);
    while (time < $began + 1.7) {
        $passed += $node->admitted(1, '/wide');
        sleep 0.01;
    }
    is $link->trips - $trips, $passed, 'there is one for each request';
    $node->stop;
};

subtest 'a worker that is held up for longer than the timeout, before it has asked' => sub {
    my ($node)   = start_nodes(1, %setting, timeout => '1s');
    my ($worker) = $node->workers;
    my $pipe     = $node->path('pipe');
    mkfifo($pipe, oct 644) or die "$pipe: $!";
    my ($asker, $staller) = map { $node->client } 1, 2;
    $_->get('/worker') for $asker, $staller;

    # So that the worker finds both requests in one turn.
    kill STOP => $worker;
    wait_until('the worker has stopped', sub { process_state($worker) eq 'T' });
    $asker->send_gets('/wide');
    $staller->send_text(Test::Throttle::Client::request(GET => '/stall', 'Authorization: Basic YTpi'));
    $link->hold_reply;
    kill CONT => $worker;
    ok !$asker->answers_within(1.2), 'a request waits';

    $node->error_log->expect(qr/pread\(\) "\S+pipe" failed/);
    wait_until('the worker opens the pipe', sub { sysopen my $writer, $pipe, O_WRONLY | O_NONBLOCK });
    $node->get('/worker') for 1, 2;
    $link->mend;
    is $asker->response->code,              200, 'and gets Redis\'s answer';
    is $node->redis_metric('errors_total'), 0,   'with no call counted as failed';
    $node->stop;
};

subtest 'a handshake that takes longer than the timeout' => sub {
    my ($node) = start_nodes(1, %setting, timeout => '250ms');
    $link->slow_handshakes(0.5);
    $link->cut;
    is $node->get('/wide')->code, 503, 'the connections are lost';
    $link->mend;
    ok wait_until('a request passes', sub { $node->get('/wide')->code == 200 }), 'the node recovers under load';
    $node->stop;
};

subtest 'a slow first reply, where there is nothing to log in with' => sub {
    my $tunnel = Test::Throttle::Link->new(start_redis());
    $tunnel->slow_handshakes(0.5);
    my $node = start_node(%setting, redis => $tunnel->url . ' on_failure=deny', timeout => '250ms');
    ok wait_until('a request passes', sub { $node->get('/wide')->code == 200 }), 'counts as the handshake';
    $node->stop;
};

done_testing;

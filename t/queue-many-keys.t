#!/usr/bin/env perl

# Many keys that wait in one rule add no work for other queues, and are still woken in time.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Console qw(start_console);
use Test::Throttle::Http2;
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Proxy   qw(statuses);
use Test::Throttle::Sandbox qw(read_file reserve_port);
use Time::HiRes             qw(sleep);

my $KEYS    = 30_000;
my $h2_port = reserve_port();
my $nginx   = start_console(http => <<'HTTP', server => <<"SERVER");
throttle_leaky_bucket crowd key=$args rate=1r/h queue=1 max_wait=1d;
throttle_leaky_bucket other key=$args rate=1r/h queue=1 max_wait=1d;
throttle_concurrency  slots key=$args max=1     queue=1 max_wait=1d;
http2_max_concurrent_streams 100000;
http2_streams_index_size 65536;
HTTP
listen 127.0.0.1:$h2_port http2;
location /crowd { throttle crowd; return 204; }
SERVER

# All of the crowd waits in worker 0. The first request of each key passes.
my $crowd = wait_until(
    'worker 0 takes a connection',
    sub {
        my $connection = Test::Throttle::Http2->new($h2_port);
        $connection->body($connection->request('/worker')) == $nginx->pid_of(0) && $connection;
    }
);
for my $key (1 .. $KEYS) {
    $crowd->request("/crowd?$key") for 1, 2;
    $crowd->ping if $key % 500 == 0;
}
is $nginx->rule('crowd')->{waiting}, $KEYS, 'each key has a waiter';

# The KiB of memory that worker 0 reads or writes during $action. This counts work, and not time.
sub memory_touched {
    my ($action) = @_;
    my $pid = $nginx->pid_of(0);
    open my $control, '>', "/proc/$pid/clear_refs" or die "clear_refs: $!";
    print {$control} "1\n";
    close $control or die "clear_refs: $!";
    $action->();
    my $touched = 0;
    $touched += $_ for read_file("/proc/$pid/smaps") =~ /memfd:.*?^Referenced: +(\d+)/msg;
    return $touched;
}

# Holds a slot of each key in worker 1, with a waiter for it in worker 0.
sub waiting_for_slots {
    my (@keys) = @_;
    my @held = map { $nginx->hold(1, "/by/slots?$_") } @keys;
    return (\@held, [ map { $nginx->ask(0, "/by/slots?$_") } @keys ]);
}

# The first round may check every key once, for processes that left before the crowd came.
sleep 1;
my $idle = memory_touched(sub { sleep 0.6 });
note "$idle KiB";
ok $idle > 0 && $idle < 1024, 'a worker whose keys all wait visits few of them';

subtest 'more slots are freed at once than a worker\'s socket has room for wakeups' => sub {
    my ($held, $waiters) = waiting_for_slots(1 .. 40);
    my $touched = memory_touched(
        sub {
            $nginx->with_worker_stopped(0, sub { $_->answer for @$held; sleep 0.2 });
            $nginx->upstream->serve(40);
        }
    );
    is statuses(@$waiters), join(' ', (200) x 40), 'every waiter is served';
    cmp_ok $touched, '<', 1024, 'with no visit to the crowd';
};

# Left alone, each of these waiters would outlast the test's patience.
sub waiting_for_other {
    my ($key) = @_;
    $nginx->get("/by/other?$key");
    return $nginx->ask(0, "/by/other?$key");
}

my $waiter = waiting_for_other('reset');
$nginx->reply(DELETE => 'rules/other/keys?key=reset');
is statuses($waiter), 200, 'a reset wakes its key';

$waiter = waiting_for_other('raised');
$nginx->change_rule(other => rate => '100r/s');
is statuses($waiter), 200, 'so does a live change';

my ($held, $waiters) = waiting_for_slots('dead');
$nginx->kill_worker($nginx->pid_of(1));
is $nginx->upstream->serve(1), 'dead', "and so does the death of a slot's worker";

undef $crowd;
$nginx->stop;

done_testing;

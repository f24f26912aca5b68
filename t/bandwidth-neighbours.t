#!/usr/bin/env perl

# Clients that take no bytes leave a shared rule to those that do.

use v5.20;
use warnings;

use lib 't/lib';
use POSIX  qw(SIGKILL _exit);
use Socket qw(AF_INET INADDR_LOOPBACK SOCK_STREAM SOL_SOCKET SO_RCVBUF pack_sockaddr_in);
use Test::More;
use Test::Throttle::Client;
use Test::Throttle::Downloads qw($K $M downloads noise run_together);
use Test::Throttle::Http2Window;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw($PATIENCE);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Sandbox qw(reserve_port);
use Time::HiRes             qw(sleep time);

my $file    = noise(3 * $M);
my $short   = noise(300 * $K);
my $redis   = start_redis();
my $h2_port = reserve_port();

# "client" stands for the address, and each case has a "site" of its own. The site's rule is named
# first, which must not matter.
my ($nginx) = start_nodes(
    1,
    redis => $redis->url,
    files => { 'html/file' => $file, 'html/short' => $short },
    http  => <<'HTTP', server => <<"SERVER");
throttle_bandwidth perip  rate=1m  key=$arg_site$arg_client;
throttle_bandwidth local  rate=10m key=$arg_site;
throttle_bandwidth shared rate=10m key=$arg_site redis=fleet;
http2_max_concurrent_streams 4000;
open_file_cache max=10;
sendfile on;
HTTP
listen 127.0.0.1:$h2_port http2;
location /local  { alias html/file; throttle local perip; }
location /shared { alias html/file; throttle shared perip; }
location /short  { alias html/short; throttle shared perip; }
SERVER

# Each of these gives a function that is called 120 times a second, with a new request's URI.
sub opening_streams {
    my ($window) = @_;
    my $connection = Test::Throttle::Http2Window->new($h2_port, $window);
    return sub { $connection->request($_[0]) };
}

sub resetting_streams {
    my $connection = Test::Throttle::Http2Window->new($h2_port, 2**30);
    my @open;
    return sub {
        my ($uri) = @_;
        push @open, map { $connection->request($uri) } 1 .. 4;
        $connection->cancel(shift @open) while @open > 480;
        $connection->ping;
    };
}

# Its receive buffer is small, since what that takes has really been sent.
sub deaf_client {
    my ($uri) = @_;
    socket my $socket, AF_INET, SOCK_STREAM, 0 or die "socket: $!";
    setsockopt $socket, SOL_SOCKET, SO_RCVBUF, 4 * $K or die "setsockopt: $!";
    connect $socket, pack_sockaddr_in($nginx->port, INADDR_LOOPBACK) or die "connect: $!";
    syswrite $socket, Test::Throttle::Client::request(GET => $uri) or die "send: $!";
    return $socket;
}

sub not_reading {
    my @open;
    return sub {
        my ($uri) = @_;
        push @open, map { deaf_client($uri) } 1, 2 if @open < 300;
    };
}

sub hanging_up {
    my @open;
    return sub {
        my ($uri) = @_;
        push @open, map { deaf_client($uri) } 1 .. 3;
        shift @open while @open > 360;
    };
}

# A name, whether the requests come from many addresses, and what makes them.
my @CASES = (
    [ 'a zero window, from one address',   0, sub { opening_streams(0) } ],
    [ 'a zero window, from many',          1, sub { opening_streams(0) } ],
    [ 'a window of ten bytes, from many',  1, sub { opening_streams(10) } ],
    [ 'streams that are reset',            0, \&resetting_streams ],
    [ '300 stop reading, at one address',  0, \&not_reading ],
    [ '300 stop reading, at many',         1, \&not_reading ],
    [ 'clients that hang up',              0, \&hanging_up ],
);

# Runs every case against a rule in a child process, and returns its id.
sub disturb {
    my ($rule) = @_;
    my $pid = fork // die "fork: $!";
    return $pid if $pid;
    my $has_ended = eval {
        my @requests = map { $_->[2]->() } @CASES;
        my $began    = time;
        for my $tick (1 .. 120 * $PATIENCE) {
            $requests[$_]->("/$rule?site=$rule$_&client=" . $tick * $CASES[$_][1]) for keys @CASES;
            my $early = $began + $tick / 120 - time;
            sleep $early if $early > 0;
        }
        1;
    };
    print {*STDERR} $@ if !$has_ended;
    return _exit(1);
}

for my $rule (qw(local shared)) {
    my $pid = disturb($rule);
    sleep 1;
    my @honest = map { downloads([ $nginx->url("/$rule?site=$rule$_&client=honest") ]) } keys @CASES;
    run_together(@honest);
    kill KILL => $pid;
    waitpid $pid, 0;
    is $?, SIGKILL, "$rule rule: the other clients kept on throughout";

    # Alone, the download takes 2.9 s.
    for my $case (keys @CASES) {
        subtest "$rule rule: $CASES[$case][0]" => sub {
            note sprintf '%.0f KiB/s', 3 * $K / $honest[$case]{took};
            $honest[$case]->are_intact($file);
            $honest[$case]->end_within(5);
        };
    }
}

subtest 'a stream whose window opens late gets its whole body' => sub {
    my %connection = map { $_ => Test::Throttle::Http2Window->new($h2_port, $_) } 0, 1, 10;
    my %id         = map { $_ => $connection{$_}->request("/short?site=late$_") } keys %connection;
    sleep 0.2;
    $connection{$_}->widen($id{$_}, $M) for keys %connection;
    ok $connection{$_}->body($id{$_}) eq $short, "from $_ bytes" for sort keys %connection;
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# nginx reads the clock once for each turn of its event loop. A worker that blocks in a
# turn goes on with an old time, while the others store newer ones.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use POSIX qw(O_NONBLOCK O_RDONLY mkfifo);
use Test::Throttle::Clock;
use Test::Throttle::Server qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');

# An access log with a variable in its name is opened after the response is sent, and
# opening a FIFO blocks until someone reads it.
my $nginx = start_nginx(clock => $clock, workers => 2, http => <<'HTTP', server => <<'SERVER');
add_header X-Time $msec always;
throttle_token_bucket   bucket  rate=5r/s key=$args;
throttle_fixed_window   fixed   rate=5r/s key=$args;
throttle_sliding_window sliding rate=5r/s key=$args;
HTTP
location /block   { access_log html$uri; empty_gif; }
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
SERVER

my $fifo = $nginx->path('html/block');
mkfifo $fifo, 0600 or die "mkfifo $fifo: $!";
chmod 0666, $fifo or die "chmod $fifo: $!";

my ($stale, $fresh) = $nginx->clients;

# Blocks one worker with ten requests in hand, moves the clock on, lets the other worker
# admit $spent requests, and releases the first. Returns how many of its ten pass.
sub admitted_when_stale {
    my ($path, $lag, $spent) = @_;
    $stale->send_gets('/block', ($path) x 10);
    my $blocked_at = $stale->response->header('X-Time');

    $clock->advance($lag);
    is $fresh->admitted($spent, $path), $spent, "the other worker admits $spent, $lag s later";

    sysopen my $reader, $fifo, O_RDONLY | O_NONBLOCK or die "open $fifo: $!";
    my @responses = $stale->responses(10);
    close $reader;
    is $responses[-1]->header('X-Time'), $blocked_at, 'the blocked worker still has the old time';
    return scalar grep { $_->code == 200 } @responses;
}

for my $kind (qw(bucket fixed sliding)) {

    # limit_req starts a key afresh when its stored time is over a minute ahead.
    for my $lag (0.001, 1, 61, 86_400) {
        subtest "$kind, $lag s behind" => sub {
            is admitted_when_stale("/$kind?spent-$lag", $lag, 5), 0, 'it mints nothing for a spent key';
            is $fresh->admitted(10, "/$kind?spent-$lag"),         0, 'nor for the other worker';

            is admitted_when_stale("/$kind?half-$lag", $lag, 3), 2, 'it spends what is left of another';
            is $fresh->admitted(10, "/$kind?half-$lag"),         0, 'and does not turn its time back';
        };
    }
}

$nginx->stop;

done_testing;

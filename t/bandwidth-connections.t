#!/usr/bin/env perl

# Paced responses and their connections: clients that stall or leave, time-outs, neighbours, reloads.

use v5.20;
use warnings;

use lib 't/lib';
use List::Util qw(max sum0);
use Test::More;
use Test::Throttle::Downloads qw($K $M downloads noise run_together);
use Test::Throttle::Process   qw($PATIENCE is_alive run wait_until);
use Test::Throttle::Sandbox   qw(read_file reserve_port);
use Test::Throttle::Server    qw(start_nginx);
use Time::HiRes               qw(time);

my %body    = (tiny => noise(24 * $K), small => noise(100 * $K), large => noise(1500 * $K));
my %files   = map { ("html/$_" => $body{$_}) } keys %body;
my $origin  = start_nginx(files => \%files, server => 'location /files/ { alias html/; }');
my $proxied = $origin->url('/files/');
my $h2_port = reserve_port();

# The small send buffer lets nginx notice soon that a client has stopped reading.
my $nginx = start_nginx(workers => 2, listen => 'sndbuf=32k', files => \%files, http => <<'HTTP', server => <<"SERVER");
throttle_bandwidth shared key=$arg_key rate=$arg_rate default_rate=1m;
log_format endings '$arg_key $request_completion';
HTTP
listen 127.0.0.1:$h2_port http2;
access_log endings.log endings;
throttle shared;
location /paced/   { alias html/; }
location /unpaced/ { alias html/; throttle off; }
location /brisk/ {
    send_timeout 500ms;
    location /brisk/static/     { alias html/; }
    location /brisk/proxy/      { proxy_pass $proxied; }
    location /brisk/unbuffered/ { proxy_pass $proxied; proxy_buffering off; }
}
SERVER
my ($http, $h2) = map {"http://127.0.0.1:$_"} $nginx->port, $h2_port;
my @SOURCES = qw(static proxy unbuffered);

# A client whose response has begun, and which reads none of it.
sub stalled {
    my ($uri) = @_;
    my $client = $nginx->send_get($uri);
    $client->answers_within($PATIENCE) or die "no answer to $uri";
    return $client;
}

# Waits until $count requests of a key have ended, and returns how many were cut short.
sub cut_short {
    my ($key, $count) = @_;
    my @endings;
    wait_until("$count requests of $key have ended",
        sub { (@endings = read_file($nginx->path('endings.log')) =~ /^$key (.*)$/mg) == $count });
    return scalar grep { $_ ne 'OK' } @endings;
}

# Fetches URIs over one HTTP/2 connection. Returns each stream's bytes and the time of its last one.
sub streams {
    my (@uris) = @_;
    my ($status, $frames) = run(qw(nghttp --verbose --null-out), "--timeout=$PATIENCE", map {"$h2$_"} @uris);
    is $status, 0, 'nghttp succeeds';
    unlike $frames, qr/recv (?:GOAWAY|RST_STREAM)/, 'nginx resets nothing';
    my %stream;
    while ($frames =~ /^\[ *([\d.]+)\] recv DATA frame <length=(\d+), \S+ stream_id=(\d+)>/mg) {
        $stream{$3}{bytes} += $2;
        $stream{$3}{ended} = $1;
    }
    return @stream{ sort { $a <=> $b } keys %stream };
}

my @timed_out = map { stalled("/brisk/$_/large?key=timeout-$_") } @SOURCES;
my @stalled   = map { stalled('/paced/large?key=stall') } 1 .. 4;
my $resuming  = stalled('/paced/large?key=resume');
for my $source (@SOURCES) {
    close $_->handle for map { stalled("/brisk/$source/large?key=abort") } 1 .. 2;
}

# At 8k the pauses last a second.
my %pausing = map {
    (   "$_, HTTP/1.1" => downloads(["$http/brisk/$_/tiny?rate=8k&key=pause1-$_"]),
        "$_, HTTP/2"   => downloads(["$h2/brisk/$_/tiny?rate=8k&key=pause2-$_"], '--http2-prior-knowledge'),
    )
} @SOURCES;
my %beside = map { $_ => downloads(["$http/paced/large?key=$_"]) } qw(stall abort);
run_together(values %pausing, values %beside);

for my $name (sort keys %pausing) {
    subtest "a pause does not trip a shorter send_timeout: $name" => sub {
        $pausing{$name}->are_intact($body{tiny});
        $pausing{$name}->keep_to(8 * $K, 8 * $K);
    };
}

for my $key (sort keys %beside) {
    subtest "clients that $key leave their share to the rest" => sub {
        $beside{$key}->are_intact($body{large});
        $beside{$key}->keep_to($M, $M / 10);
    };
}
is cut_short('abort', 7), 6, 'the requests of clients that left have ended';
is cut_short("timeout-$_", 1), 1, "send_timeout ends a stalled response: $_" for @SOURCES;
close $_->handle for @stalled, @timed_out;

# Socket buffers, the burst and what the response had drawn come to less than 600k.
subtest 'a client that stalled for seconds has not saved them up' => sub {
    my $began = time;
    ok $resuming->response->content eq $body{large}, 'the body is intact';
    cmp_ok time - $began, '>', 900 * $K / $M, 'the rest is paced';
};

subtest 'requests on one keep-alive connection' => sub {
    my $client = $nginx->client;
    for my $round (1, 2) {
        my $began = time;
        ok $client->get("/paced/tiny?rate=20k&key=alive$round")->content eq $body{tiny}, 'a paced one is intact';
        cmp_ok time - $began, '>', 0.95 * (24 - 16) / 20, 'and paced';
        $began = time;
        ok $client->get('/unpaced/large')->content eq $body{large}, 'an unpaced one after it is intact';
        cmp_ok time - $began, '<', 5, 'and not paced';
    }
    $client->send_gets('/paced/small?rate=500k&key=pipeline', '/unpaced/large');
    ok join('', map { $_->content } $client->responses(2)) eq $body{small} . $body{large}, 'so are pipelined ones';
};

subtest 'HTTP/2 streams on one connection' => sub {
    my @streams = streams((map {"/paced/small?rate=200k&key=streams&$_"} 1 .. 5), '/unpaced/large');
    is_deeply [ map { $_->{bytes} / $K } @streams ], [ (100) x 5, 1500 ], 'all arrive whole';
    my $unpaced = pop @streams;
    my $ended   = max map { $_->{ended} } @streams;
    cmp_ok sum0(map { $_->{bytes} } @streams), '<=', 1.05 * (20 + 200 * $ended) * $K, 'paced ones share the rate';
    cmp_ok $unpaced->{ended}, '<', $ended, 'an unpaced one does not wait for them';
};

subtest 'old and new workers share the rate through a reload' => sub {
    my @old     = $nginx->workers;
    my $began   = time;
    my $earlier = stalled('/paced/small?rate=100k&key=reload');
    $nginx->reload;
    my $later = downloads(["$http/paced/small?rate=100k&key=reload"])->start;
    ok $earlier->response->content eq $body{small}, 'the old worker finishes its download';
    $later->run->are_intact($body{small});
    cmp_ok 200, '<=', 1.05 * (16 + 100 * (time - $began)), 'together they keep under the rate';
    ok wait_until('the old workers have exited', sub { !grep { is_alive($_) } @old }), 'the old workers exit';
};

$_->stop for $nginx, $origin;

done_testing;

#!/usr/bin/env perl

# The end of a bandwidth rule's pause does not end another module's delay.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Downloads qw($K downloads run_together);
use Test::Throttle::Sandbox   qw(reserve_port);
use Test::Throttle::Server    qw(start_nginx);
use Time::HiRes               qw(time);

# The text is more than the burst, so the response is paused when the subrequest begins its delay.
my ($text, $long) = ('x' x (20 * $K), 'x' x (150 * $K));
my %files = (
    'html/page.html' => qq($text<!--# include virtual="/delayed?\$args" -->),
    'html/long.html' => qq($long<!--# include virtual="/delayed?\$args" -->),
    'html/part'      => 'end',
);
my $h2_port = reserve_port();
my $nginx   = start_nginx(files => \%files, http => <<'HTTP', server => <<"SERVER");
throttle_bandwidth paced key=$arg_key rate=$arg_rate default_rate=100k burst=4k;
limit_req_zone $arg_key zone=theirs:1m rate=30r/m;
HTTP
listen 127.0.0.1:$h2_port http2;
location ~ html\$   { throttle paced; ssi on; default_type text/html; output_buffers 1 256k; }
location = /delayed { limit_req zone=theirs burst=5; alias html/part; }
SERVER

my %PROTOCOLS = ('HTTP/1.1' => [ $nginx->port ], 'HTTP/2' => [ $h2_port, '--http2-prior-knowledge' ]);
my (%short, %outlasting);
for my $name (keys %PROTOCOLS) {
    my ($port, @options) = @{ $PROTOCOLS{$name} };
    $short{$name}      = downloads(["http://127.0.0.1:$port/page.html?key=short$port"],         @options);
    $outlasting{$name} = downloads(["http://127.0.0.1:$port/long.html?key=long$port&rate=50k"], @options);
}

# The next request of each key is then due in two seconds.
my $primed = time;
$nginx->get("/delayed?key=$_") for map { ("short$_", "long$_") } $nginx->port, $h2_port;
run_together(values %short, values %outlasting);

for my $name (sort keys %PROTOCOLS) {
    subtest "$name: limit_req's delay outlasts a pause" => sub {
        $short{$name}->are_intact("${text}end");
        cmp_ok $short{$name}{began} + $short{$name}{took} - $primed, '>', 1.9, 'the delay is served in full';
        $short{$name}->end_within(6);
    };
    subtest "$name: pacing outlasts limit_req's delay" => sub {
        $outlasting{$name}->are_intact("${long}end");
        $outlasting{$name}->keep_under(50 * $K, 4 * $K);
        $outlasting{$name}->end_within(10);
    };
}

$nginx->stop;

done_testing;

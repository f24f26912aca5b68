#!/usr/bin/env perl

# With "sendfile on", nginx reads a file into memory to encrypt it, and the buffer then describes
# both copies. What is sent from such a buffer counts like anything else.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Authority;
use Test::Throttle::Downloads qw($K downloads noise run_together);
use Test::Throttle::Sandbox   qw(reserve_port);
use Test::Throttle::Server    qw(start_nginx);

my $body = noise(80 * $K);
my $port = reserve_port();
my ($certificate, $private_key) = Test::Throttle::Authority->new->issue('IP:127.0.0.1');

my $nginx = start_nginx(files => { 'html/file' => $body }, http => <<'HTTP', server => <<"SERVER");
throttle_bandwidth shared key=$arg_key rate=100k;
HTTP
listen 127.0.0.1:$port ssl http2;
ssl_certificate $certificate;
ssl_certificate_key $private_key;
location /file { throttle shared; sendfile on; }
SERVER

my %by_option = map { $_ => downloads([ ("https://127.0.0.1:$port/file?key=$_") x 3 ], $_) } qw(--http1.1 --http2);
run_together(values %by_option);
for my $option (sort keys %by_option) {
    subtest "curl $option" => sub {
        $by_option{$option}->are_intact($body);
        $by_option{$option}->keep_to(100 * $K, 16 * $K);
    };
}

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Each HTTP/2 stream is a request of its own.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Server qw(start_nginx);

# nginx 1.25.1 replaced the parameter of "listen" with a directive, but still takes it.
my $nginx = start_nginx(listen => 'http2', http => <<'HTTP', server => <<'SERVER');
throttle_token_bucket five rate=5r/d key=$uri;
throttle five;
throttle_headers five;
HTTP
location /return { return 200 returned; }
location /tried  { try_files /missing /; }
SERVER

for my $path (qw(/content /return /tried)) {
    subtest "ten streams for $path on one connection" => sub {
        my @urls = map { $nginx->url("$path?$_") } 1 .. 10;
        open my $nghttp, '-|', qw(nghttp --verbose --null-out --timeout=20), @urls or die "nghttp: $!";
        my $frames = join '', <$nghttp>;
        ok close $nghttp, 'nghttp succeeds';

        my $count = sub { scalar(() = $frames =~ /recv \(stream_id=\d+\) $_[0]$/mg) };
        is $count->(':status: 200'),                         5,  'five pass';
        is $count->(':status: 429'),                         5,  'five are refused';
        is $count->('retry-after: \d+'),                     5,  'with Retry-After';
        is $count->('ratelimit-policy: "five";q=5;w=86400'), 10, 'all have the policy';
        unlike $frames, qr/recv (?:GOAWAY|RST_STREAM)/, 'and nginx resets nothing';
    };
}

$nginx->stop;

done_testing;

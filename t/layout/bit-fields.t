#!/usr/bin/env perl

# Pacing an HTTP/2 response reads the request's "header_sent" bit. If the module looks for it in
# the wrong place, the body never comes. ci/check-layout runs this.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Http2;
use Test::Throttle::Sandbox qw(reserve_port);
use Test::Throttle::Server  qw(start_nginx);

my $port  = reserve_port();
my $nginx = start_nginx(
    files  => { 'html/file' => 'a body' },
    http   => 'throttle_bandwidth files rate=1g; throttle files;',
    server => "listen 127.0.0.1:$port http2; location /file { }",
);

my $http2 = Test::Throttle::Http2->new($port);
is $http2->body($http2->request('/file')), 'a body', 'a paced HTTP/2 response has its body';

undef $http2;
$nginx->stop;

done_testing;

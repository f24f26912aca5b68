#!/usr/bin/env perl

# throttle_headers: the RateLimit and RateLimit-Policy fields.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== they are off by default, but Retry-After is not
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval
[ "!RateLimit\n!RateLimit-Policy\n!Retry-After", "!RateLimit\n!RateLimit-Policy\nRetry-After: 60" ]

=== named rules show, in the order applied, and a level's choice replaces the one above
--- http_config
throttle_token_bucket a rate=9r/s;
throttle_token_bucket b rate=8r/s;
throttle_token_bucket c rate=7r/s;
throttle_token_bucket unused rate=1r/s;
throttle a b c;
throttle_headers c a;
--- config
location /b      { throttle_headers b;      empty_gif; }
location /all    { throttle_headers all;    empty_gif; }
location /off    { throttle_headers off;    empty_gif; }
location /unused { throttle_headers unused; empty_gif; }
--- request eval: [ 'GET /', 'GET /b', 'GET /all', 'GET /off', 'GET /unused' ]
--- error_code eval: [ (200) x 5 ]
--- response_headers eval
[ 'RateLimit-Policy: "a";q=9;w=1,"c";q=7;w=1',
  'RateLimit-Policy: "b";q=8;w=1',
  'RateLimit-Policy: "a";q=9;w=1,"b";q=8;w=1,"c";q=7;w=1',
  ("!RateLimit-Policy\n!RateLimit") x 2 ]

=== they come once with returned, redirected and proxied answers, and with error pages
--- http_config
throttle_token_bucket four rate=4r/m;
server { listen $TEST_NGINX_BACKEND; return 500; }
--- config
throttle four;
throttle_headers all;
error_page 429 /;
location /return  { return 302 /; }
location /tried   { try_files /missing /; }
location /proxied { proxy_pass http://$TEST_NGINX_BACKEND; }
location /auth    { auth_request /; empty_gif; }
--- request eval: [ 'GET /return', 'GET /tried', 'GET /proxied', 'GET /auth', 'GET /return' ]
--- error_code eval: [ 302, 200, 500, 200, 429 ]
--- response_headers eval
[ 'RateLimit: "four";r=3;t=15',
  'RateLimit: "four";r=2;t=15',
  'RateLimit: "four";r=1;t=15',
  'RateLimit: "four";r=0;t=15',
  qq{RateLimit: "four";r=0;t=15\nRetry-After: 15\nContent-Type: image/gif} ]

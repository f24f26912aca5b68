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

=== each kind of rule says what remains, and when there will be more
--- http_config
throttle_token_bucket   bucket  rate=2r/m;
throttle_fixed_window   fixed   rate=2r/h;
throttle_sliding_window sliding rate=2r/10m;
throttle_headers all;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval: [ ('GET /bucket') x 3, ('GET /fixed') x 3, ('GET /sliding') x 3 ]
--- error_code eval: [ 200, 200, 429, 200, 200, 429, 200, 200, 429 ]
--- response_headers eval
[ qq{RateLimit-Policy: "bucket";q=2;w=60\nRateLimit: "bucket";r=1;t=30},
  qq{RateLimit-Policy: "bucket";q=2;w=60\nRateLimit: "bucket";r=0;t=30\n!Retry-After},
  qq{RateLimit-Policy: "bucket";q=2;w=60\nRateLimit: "bucket";r=0;t=30\nRetry-After: 30},
  qq{RateLimit-Policy: "fixed";q=2;w=3600\nRateLimit: "fixed";r=1;t=2370},
  qq{RateLimit-Policy: "fixed";q=2;w=3600\nRateLimit: "fixed";r=0;t=2370},
  qq{RateLimit-Policy: "fixed";q=2;w=3600\nRateLimit: "fixed";r=0;t=2370\nRetry-After: 2370},
  qq{RateLimit-Policy: "sliding";q=2;w=600\nRateLimit: "sliding";r=1;t=600},
  qq{RateLimit-Policy: "sliding";q=2;w=600\nRateLimit: "sliding";r=0;t=600},
  qq{RateLimit-Policy: "sliding";q=2;w=600\nRateLimit: "sliding";r=0;t=600\nRetry-After: 600} ]

=== rules are listed as applied, outer level first; a refusal shows that it charged none
--- http_config
throttle_token_bucket third  rate=1r/s;
throttle_token_bucket second rate=10r/m after_auth;
throttle_fixed_window first  rate=1000r/d;
throttle first;
throttle_headers all;
--- config
location /both { throttle third; empty_gif; }
location /late { throttle second; empty_gif; }
--- request eval: [ ('GET /both') x 2, 'GET /late' ]
--- error_code eval: [ 200, 429, 200 ]
--- response_headers eval
[ 'RateLimit-Policy: "first";q=1000;w=86400,"third";q=1;w=1',
  qq{RateLimit: "first";r=999;t=49170,"third";r=0;t=1\nRetry-After: 1},
  'RateLimit: "first";r=998;t=49170,"second";r=9;t=6' ]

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

=== q is the rate's count, w is rounded up, and t is 0 while nothing is used
--- http_config
throttle_token_bucket   bucket  rate=5r/100ms  burst=20 cost=0;
throttle_fixed_window   fixed   rate=6r/1500ms cost=0;
throttle_sliding_window sliding rate=7r/w      cost=0;
throttle_headers all;
--- config
throttle bucket fixed sliding;
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 200 ]
--- response_headers eval
[ 'RateLimit-Policy: "bucket";q=5;w=1,"fixed";q=6;w=2,"sliding";q=7;w=604800',
  'RateLimit: "bucket";r=20;t=0,"fixed";r=6;t=0,"sliding";r=7;t=0' ]

=== the policy is the request's tier, and a skipped rule does not show
--- http_config
throttle_token_bucket plan key=$args rate=$arg_rate default_rate=10r/m;
throttle_headers plan;
--- config
throttle plan;
--- request eval: [ 'GET /?rate=500r/h', 'GET /?rate=bad', 'GET /?rate=off' ]
--- error_code eval: [ 200, 200, 200 ]
--- response_headers eval
[ 'RateLimit-Policy: "plan";q=500;w=3600', 'RateLimit-Policy: "plan";q=10;w=60', "!RateLimit-Policy\n!RateLimit" ]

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

#!/usr/bin/env perl

# Limits chosen for each request: rate=$var, default_rate= and burst=$var.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== each plan gets its own rate, from every kind of rule
--- http_config
map $arg_user $plan_rate { gold 3r/m; silver 2/min; }
throttle_token_bucket   bucket  key=$arg_user rate=$plan_rate default_rate=1r/m;
throttle_fixed_window   fixed   key=$arg_user rate=$plan_rate default_rate=1r/m;
throttle_sliding_window sliding key=$arg_user rate=$plan_rate default_rate=1r/m;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval
[ map { ("GET /$_?user=gold") x 4, ("GET /$_?user=silver") x 3, ("GET /$_?user=other") x 2 } qw(bucket fixed sliding) ]
--- error_code eval: [ (200, 200, 200, 429, 200, 200, 429, 200, 429) x 3 ]

=== plans may differ in their period
--- http_config
throttle_token_bucket plan key=$arg_rate rate=$arg_rate default_rate=1r/m;
--- config
throttle plan;
--- request eval: [ 'GET /?rate=1r/s', 'GET /?rate=1r/d', 'GET /?rate=1r/s', 'GET /?rate=1r/d' ]
--- error_code eval: [ 200, 200, 429, 429 ]
--- response_headers eval: [ '', '', 'Retry-After: 1', 'Retry-After: 86400' ]

=== an empty or bad rate takes the default
--- http_config
throttle_token_bucket plan rate=$arg_rate default_rate=100r/m;
--- config
throttle plan;
--- request eval: [ 'GET /', map {"GET /?rate=$_"} qw(fast 500 500r/M -5r/m 5r/0s 99999999999r/s) ]
--- error_code eval: [ (200) x 7 ]
--- response_headers eval: [ map {"\$throttle_remaining: $_"} 99, 98, 97, 96, 95, 94, 93 ]

=== "off" is no limit, and is not counted
--- http_config
throttle_token_bucket plan rate=$arg_rate default_rate=1r/m;
--- config
throttle plan;
--- request eval: [ ('GET /?rate=off') x 3, 'GET /', 'GET /', 'GET /?rate=off' ]
--- error_code eval: [ (200) x 4, 429, 200 ]
--- response_headers eval: [ ("!\$throttle_status\n!\$throttle_rule\n!\$throttle_remaining") x 3, '', '', '' ]

=== a count of 0 refuses all, with the rule's status and no Retry-After
--- http_config
throttle_token_bucket   bucket  rate=$arg_rate default_rate=1r/m burst=5 status=402;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=0r/m;
throttle_sliding_window sliding rate=0r/s;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval: [ 'GET /bucket?rate=0r/m', 'GET /bucket', 'GET /fixed', 'GET /fixed?rate=1r/m', 'GET /sliding' ]
--- error_code eval: [ 402, 200, 429, 200, 429 ]
--- response_headers eval
[ "!Retry-After\n\$throttle_remaining: 0", '$throttle_remaining: 4', '!Retry-After', '', '!Retry-After' ]

=== a key that changes plan keeps what it has used
--- http_config
throttle_token_bucket   bucket  rate=$arg_rate default_rate=2r/h;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=2r/h;
throttle_sliding_window sliding rate=$arg_rate default_rate=2r/h;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval
[ map { ("GET /$_") x 3, "GET /$_?rate=5r/h", "GET /$_", "GET /$_?rate=5r/d", "GET /$_?rate=5r/m", "GET /$_?rate=5r/d" }
  qw(bucket fixed sliding) ]
--- error_code eval: [ (200, 200, 429, 200, 429, 200, 200, 429) x 3 ]
--- response_headers eval: [ ('', '', '', (map {"\$throttle_remaining: $_"} 2, 0, 1, 0), '') x 3 ]

=== a request that falls back to a default of another period is counted apart
--- http_config
throttle_token_bucket   bucket  rate=$arg_rate default_rate=2r/s;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=2r/s;
throttle_sliding_window sliding rate=$arg_rate default_rate=2r/s;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval
[ map { ("GET /$_?rate=3r/month") x 3, ("GET /$_") x 3, "GET /$_?rate=3r/month" } qw(bucket fixed sliding) ]
--- error_code eval: [ ((200) x 5, 429, 429) x 3 ]

=== burst= may be a variable; empty or bad, it is the count of the rate
--- http_config
throttle_token_bucket plain  key=$args rate=10r/m burst=$arg_burst;
throttle_token_bucket tiered key=$args rate=$arg_rate default_rate=10r/m burst=$arg_burst;
--- config
location /plain  { throttle plain;  empty_gif; }
location /tiered { throttle tiered; empty_gif; }
--- request eval
[ ('GET /plain?burst=2') x 3, 'GET /plain?burst=50', 'GET /plain?burst=', 'GET /plain?burst=many',
  'GET /plain?burst=-3', 'GET /tiered?rate=30r/m&burst=5', 'GET /tiered?rate=30r/m&burst=no' ]
--- error_code eval: [ 200, 200, 429, (200) x 6 ]
--- response_headers eval
[ '', '', 'Retry-After: 6', '$throttle_remaining: 49', ('$throttle_remaining: 9') x 3, '$throttle_remaining: 4',
  '$throttle_remaining: 29' ]

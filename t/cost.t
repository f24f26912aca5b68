#!/usr/bin/env perl

# cost=: requests that weigh more or less than one.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== a fixed cost is charged by every kind of rule
--- http_config
throttle_token_bucket   bucket  rate=10r/m cost=4;
throttle_fixed_window   fixed   rate=10r/m cost=4;
throttle_sliding_window sliding rate=10r/m cost=4;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval: [ map { ("GET /$_") x 3 } qw(bucket fixed sliding) ]
--- error_code eval: [ (200, 200, 429) x 3 ]
--- response_headers eval
[ map { ('$throttle_remaining: 6', '$throttle_remaining: 2', "Retry-After: $_") } 12, 30, 60 ]

=== a request that costs more than remains takes nothing, and a cheaper one gets in
--- http_config
throttle_token_bucket ten rate=10r/m cost=$arg_cost;
--- config
throttle ten;
--- request eval: [ 'GET /?cost=7', 'GET /?cost=4', 'GET /?cost=3' ]
--- error_code eval: [ 200, 429, 200 ]
--- response_headers eval
[ '$throttle_remaining: 3', "\$throttle_remaining: 3\nRetry-After: 6", '$throttle_remaining: 0' ]

=== a fraction is rounded up, and what is no number costs 1
--- http_config
throttle_token_bucket hundred rate=100r/m cost=$arg_cost;
--- config
throttle hundred;
--- request eval: [ (map {"GET /?cost=$_"} qw(2.5 0.1 2.0 -1 abc 5x), ''), 'GET /' ]
--- error_code eval: [ (200) x 8 ]
--- response_headers eval: [ map {"\$throttle_remaining: $_"} 97, 96, 94, 93, 92, 91, 90, 89 ]

=== a cost of 0 only looks, and passes when nothing remains
--- http_config
throttle_token_bucket   bucket  rate=2r/m cost=$arg_cost;
throttle_fixed_window   fixed   rate=2r/m cost=$arg_cost;
throttle_sliding_window sliding rate=2r/m cost=$arg_cost;
throttle_token_bucket   free    rate=1r/m cost=0;
--- config
location /kinds { throttle bucket fixed sliding; empty_gif; }
location /free  { throttle free; empty_gif; }
--- request eval
[ ('GET /kinds?cost=0') x 3, 'GET /kinds?cost=2', 'GET /kinds?cost=0', 'GET /kinds?cost=1', ('GET /free') x 2 ]
--- error_code eval: [ (200) x 5, 429, 200, 200 ]
--- response_headers eval
[ ("\$throttle_status: PASSED\n\$throttle_remaining: 2") x 3, '', "\$throttle_status: PASSED\n\$throttle_remaining: 0",
  '', ('$throttle_remaining: 1') x 2 ]

=== a cost above the limit, however far, is refused with no Retry-After and takes nothing
--- http_config
throttle_token_bucket   bucket  rate=100r/m burst=10 cost=$arg_cost status=413;
throttle_fixed_window   fixed   rate=10r/m           cost=$arg_cost;
throttle_sliding_window sliding rate=10r/m           cost=$arg_cost;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- request eval
[ 'GET /bucket?cost=11', 'GET /bucket?cost=4294967297', 'GET /bucket?cost=18446744073709551617', 'GET /bucket?cost=10',
  'GET /fixed?cost=11', 'GET /fixed?cost=10', 'GET /sliding?cost=11', 'GET /sliding?cost=10' ]
--- error_code eval: [ 413, 413, 413, 200, 429, 200, 429, 200 ]
--- response_headers eval
[ "!Retry-After\n!\$throttle_retry_after", ('!Retry-After') x 2, '', '!Retry-After', '', '!Retry-After', '' ]

=== counts, bursts and costs go to a billion, exactly
--- http_config
throttle_token_bucket   bucket  rate=1000000000r/year cost=$arg_cost;
throttle_token_bucket   deep    rate=1r/s burst=1000000000 cost=$arg_cost;
throttle_fixed_window   fixed   rate=1000000000r/d cost=$arg_cost;
throttle_sliding_window sliding rate=1000000000r/d cost=$arg_cost;
--- config
throttle bucket deep fixed sliding;
--- request eval: [ 'GET /?cost=1000000001', 'GET /?cost=999999999', ('GET /?cost=1') x 2 ]
--- error_code eval: [ 429, 200, 200, 429 ]
--- response_headers eval: [ '!Retry-After', '$throttle_remaining: 1', '$throttle_remaining: 0', 'Retry-After: 86400' ]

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
--- exchanges
GET /bucket  -> 200 [$throttle_remaining: 6]
GET /bucket  -> 200 [$throttle_remaining: 2]
GET /bucket  -> 429 [Retry-After: 12]
GET /fixed   -> 200 [$throttle_remaining: 6]
GET /fixed   -> 200 [$throttle_remaining: 2]
GET /fixed   -> 429 [Retry-After: 30]
GET /sliding -> 200 [$throttle_remaining: 6]
GET /sliding -> 200 [$throttle_remaining: 2]
GET /sliding -> 429 [Retry-After: 60]

=== a request that costs more than remains takes nothing, and a cheaper one gets in
--- http_config
throttle_token_bucket ten rate=10r/m cost=$arg_cost;
--- config
throttle ten;
--- exchanges
GET /?cost=7 -> 200 [$throttle_remaining: 3]
GET /?cost=4 -> 429 [$throttle_remaining: 3] [Retry-After: 6]
GET /?cost=3 -> 200 [$throttle_remaining: 0]

=== a fraction is rounded up, and what is no number costs 1
--- http_config
throttle_token_bucket hundred rate=100r/m cost=$arg_cost;
--- config
throttle hundred;
--- exchanges
GET /?cost=2.5 -> 200 [$throttle_remaining: 97]
GET /?cost=0.1 -> 200 [$throttle_remaining: 96]
GET /?cost=2.0 -> 200 [$throttle_remaining: 94]
GET /?cost=-1  -> 200 [$throttle_remaining: 93]
GET /?cost=abc -> 200 [$throttle_remaining: 92]
GET /?cost=5x  -> 200 [$throttle_remaining: 91]
GET /?cost=    -> 200 [$throttle_remaining: 90]
GET /          -> 200 [$throttle_remaining: 89]

=== a cost of 0 only looks, and passes when nothing remains
--- http_config
throttle_token_bucket   bucket  rate=2r/m cost=$arg_cost;
throttle_fixed_window   fixed   rate=2r/m cost=$arg_cost;
throttle_sliding_window sliding rate=2r/m cost=$arg_cost;
throttle_token_bucket   free    rate=1r/m cost=0;
--- config
location /kinds { throttle bucket fixed sliding; empty_gif; }
location /free  { throttle free; empty_gif; }
--- exchanges
3x GET /kinds?cost=0 -> 200 [$throttle_status: PASSED] [$throttle_remaining: 2]
GET /kinds?cost=2    -> 200
GET /kinds?cost=0    -> 200 [$throttle_status: PASSED] [$throttle_remaining: 0]
GET /kinds?cost=1    -> 429
2x GET /free         -> 200 [$throttle_remaining: 1]

=== a cost above the limit, however far, is refused with no Retry-After and takes nothing
--- http_config
throttle_token_bucket   bucket  rate=100r/m burst=10 cost=$arg_cost status=413;
throttle_fixed_window   fixed   rate=10r/m           cost=$arg_cost;
throttle_sliding_window sliding rate=10r/m           cost=$arg_cost;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- exchanges
GET /bucket?cost=11                   -> 413 [!Retry-After] [!$throttle_retry_after]
GET /bucket?cost=4294967297           -> 413 [!Retry-After]
GET /bucket?cost=18446744073709551617 -> 413 [!Retry-After]
GET /bucket?cost=10                   -> 200
GET /fixed?cost=11                    -> 429 [!Retry-After]
GET /fixed?cost=10                    -> 200
GET /sliding?cost=11                  -> 429 [!Retry-After]
GET /sliding?cost=10                  -> 200

=== counts, bursts and costs go to a billion, exactly
--- http_config
throttle_token_bucket   bucket  rate=1000000000r/year cost=$arg_cost;
throttle_token_bucket   deep    rate=1r/s burst=1000000000 cost=$arg_cost;
throttle_fixed_window   fixed   rate=1000000000r/d cost=$arg_cost;
throttle_sliding_window sliding rate=1000000000r/d cost=$arg_cost;
--- config
throttle bucket deep fixed sliding;
--- exchanges
GET /?cost=1000000001 -> 429 [!Retry-After]
GET /?cost=999999999  -> 200 [$throttle_remaining: 1]
GET /?cost=1          -> 200 [$throttle_remaining: 0]
GET /?cost=1          -> 429 [Retry-After: 86400]

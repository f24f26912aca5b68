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
--- exchanges eval
CORE::join '', map {<<"END"} qw(bucket fixed sliding)
3x GET /$_?user=gold   -> 200
GET /$_?user=gold      -> 429
2x GET /$_?user=silver -> 200
GET /$_?user=silver    -> 429
GET /$_?user=other     -> 200
GET /$_?user=other     -> 429
END

=== plans may differ in their period
--- http_config
throttle_token_bucket plan key=$arg_rate rate=$arg_rate default_rate=1r/m;
--- config
throttle plan;
--- exchanges
GET /?rate=1r/s -> 200
GET /?rate=1r/d -> 200
GET /?rate=1r/s -> 429 [Retry-After: 1]
GET /?rate=1r/d -> 429 [Retry-After: 86400]

=== an empty or bad rate takes the default
--- http_config
throttle_token_bucket plan rate=$arg_rate default_rate=100r/m;
--- config
throttle plan;
--- exchanges
GET /                     -> 200 [$throttle_remaining: 99]
GET /?rate=fast           -> 200 [$throttle_remaining: 98]
GET /?rate=500            -> 200 [$throttle_remaining: 97]
GET /?rate=500r/M         -> 200 [$throttle_remaining: 96]
GET /?rate=-5r/m          -> 200 [$throttle_remaining: 95]
GET /?rate=5r/0s          -> 200 [$throttle_remaining: 94]
GET /?rate=99999999999r/s -> 200 [$throttle_remaining: 93]

=== "off" is no limit, and is not counted
--- http_config
throttle_token_bucket plan rate=$arg_rate default_rate=1r/m;
--- config
throttle plan;
--- exchanges
3x GET /?rate=off -> 200 [!$throttle_status] [!$throttle_rule] [!$throttle_remaining]
GET /             -> 200
GET /             -> 429
GET /?rate=off    -> 200

=== a count of 0 refuses all, with the rule's status and no Retry-After
--- http_config
throttle_token_bucket   bucket  rate=$arg_rate default_rate=1r/m burst=5 status=402;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=0r/m;
throttle_sliding_window sliding rate=0r/s;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- exchanges
GET /bucket?rate=0r/m -> 402 [!Retry-After] [$throttle_remaining: 0]
GET /bucket           -> 200 [$throttle_remaining: 4]
GET /fixed            -> 429 [!Retry-After]
GET /fixed?rate=1r/m  -> 200
GET /sliding          -> 429 [!Retry-After]

=== a key that changes plan keeps what it has used
--- http_config
throttle_token_bucket   bucket  rate=$arg_rate default_rate=2r/h;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=2r/h;
throttle_sliding_window sliding rate=$arg_rate default_rate=2r/h;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- exchanges eval
CORE::join '', map {<<"END"} qw(bucket fixed sliding)
2x GET /$_        -> 200
GET /$_           -> 429
GET /$_?rate=5r/h -> 200 [\$throttle_remaining: 2]
GET /$_           -> 429 [\$throttle_remaining: 0]
GET /$_?rate=5r/d -> 200 [\$throttle_remaining: 1]
GET /$_?rate=5r/m -> 200 [\$throttle_remaining: 0]
GET /$_?rate=5r/d -> 429
END

=== a request that falls back to a default of another period is counted apart
--- http_config
throttle_token_bucket   bucket  rate=$arg_rate default_rate=2r/s;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=2r/s;
throttle_sliding_window sliding rate=$arg_rate default_rate=2r/s;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; empty_gif; }
--- exchanges eval
CORE::join '', map {<<"END"} qw(bucket fixed sliding)
3x GET /$_?rate=3r/month -> 200
2x GET /$_               -> 200
GET /$_                  -> 429
GET /$_?rate=3r/month    -> 429
END

=== burst= may be a variable; empty or bad, it is the count of the rate
--- http_config
throttle_token_bucket plain  key=$args rate=10r/m burst=$arg_burst;
throttle_token_bucket tiered key=$args rate=$arg_rate default_rate=10r/m burst=$arg_burst;
--- config
location /plain  { throttle plain;  empty_gif; }
location /tiered { throttle tiered; empty_gif; }
--- exchanges
2x GET /plain?burst=2           -> 200
GET /plain?burst=2              -> 429 [Retry-After: 6]
GET /plain?burst=50             -> 200 [$throttle_remaining: 49]
GET /plain?burst=               -> 200 [$throttle_remaining: 9]
GET /plain?burst=many           -> 200 [$throttle_remaining: 9]
GET /plain?burst=-3             -> 200 [$throttle_remaining: 9]
GET /tiered?rate=30r/m&burst=5  -> 200 [$throttle_remaining: 4]
GET /tiered?rate=30r/m&burst=no -> 200 [$throttle_remaining: 29]

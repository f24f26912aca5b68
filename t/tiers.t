#!/usr/bin/env perl

# Limits chosen for each request: rate=$var and default_rate=.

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

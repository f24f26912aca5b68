#!/usr/bin/env perl

# A refused request charges none of the rules decided with it.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== it holds across levels and zones, and before "return"
--- http_config
throttle_zone first  64k;
throttle_zone second 64k;
throttle_sliding_window outer rate=5r/m zone=first;
throttle_fixed_window   inner rate=1r/m zone=second;
throttle outer;
--- config
location /content { throttle inner; empty_gif; }
location /return  { throttle inner; return 204; }
--- request eval: [ ('GET /content') x 4, ('GET /return') x 3, 'GET /' ]
--- error_code eval: [ 200, (429) x 6, 200 ]
--- response_headers eval: [ ('') x 7, '$throttle_remaining: 3' ]

=== it holds among after_auth rules
--- http_config
throttle_token_bucket site rate=2r/m key=all       after_auth;
throttle_token_bucket user rate=1r/m key=$arg_user after_auth;
--- config
throttle site user;
--- request eval: [ ('GET /?user=greedy') x 4, 'GET /?user=ann' ]
--- error_code eval: [ 200, 429, 429, 429, 200 ]

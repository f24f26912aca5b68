#!/usr/bin/env perl

# A refused request charges none of the rules decided with it.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== one user's refused requests do not drain the quota shared with others
--- http_config
throttle_token_bucket   user    rate=1r/m key=$arg_user;
throttle_token_bucket   bucket  rate=3r/m key=all;
throttle_fixed_window   fixed   rate=3r/m key=all;
throttle_sliding_window sliding rate=3r/m key=all;
--- config
throttle bucket fixed user sliding;
--- exchanges
GET /?user=greedy     -> 200
10x GET /?user=greedy -> 429 [$throttle_rule: user]
GET /?user=ann        -> 200
GET /?user=bob        -> 200
GET /?user=eve        -> 429

=== a user refused by the shared quota keeps their own
--- http_config
throttle_token_bucket user rate=5r/m key=$arg_user;
throttle_token_bucket site rate=1r/m key=all;
--- config
throttle user;
location /shared { throttle site; empty_gif; }
--- exchanges
GET /shared?user=ann    -> 200
5x GET /shared?user=bob -> 429 [$throttle_rule: site]
GET /?user=bob          -> 200 [$throttle_remaining: 4]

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
--- exchanges
GET /content    -> 200
3x GET /content -> 429
3x GET /return  -> 429
GET /           -> 200 [$throttle_remaining: 3]

=== it holds among after_auth rules
--- http_config
throttle_token_bucket site rate=2r/m key=all       after_auth;
throttle_token_bucket user rate=1r/m key=$arg_user after_auth;
--- config
throttle site user;
--- exchanges
GET /?user=greedy    -> 200
3x GET /?user=greedy -> 429
GET /?user=ann       -> 200

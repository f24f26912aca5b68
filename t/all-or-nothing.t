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
--- request eval: [ ('GET /?user=greedy') x 11, 'GET /?user=ann', 'GET /?user=bob', 'GET /?user=eve' ]
--- error_code eval: [ 200, (429) x 10, 200, 200, 429 ]
--- response_headers eval: [ '', ('$throttle_rule: user') x 10, '', '', '' ]

=== a user refused by the shared quota keeps their own
--- http_config
throttle_token_bucket user rate=5r/m key=$arg_user;
throttle_token_bucket site rate=1r/m key=all;
--- config
throttle user;
location /shared { throttle site; empty_gif; }
--- request eval: [ 'GET /shared?user=ann', ('GET /shared?user=bob') x 5, 'GET /?user=bob' ]
--- error_code eval: [ 200, (429) x 5, 200 ]
--- response_headers eval: [ '', ('$throttle_rule: site') x 5, '$throttle_remaining: 4' ]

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

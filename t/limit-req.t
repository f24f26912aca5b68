#!/usr/bin/env perl

# Living beside limit_req and limit_conn.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== limit_req still refuses what a rule lets pass, and keeps its own variable
--- http_config
limit_req_zone $binary_remote_addr zone=theirs:1m rate=1r/m;
throttle_token_bucket ours rate=2r/m;
--- config
throttle ours;
limit_req zone=theirs;
add_header X-Limit-Req $limit_req_status always;
--- request eval: [ ('GET /') x 3 ]
--- error_code eval: [ 200, 503, 429 ]
--- response_headers eval
[ 'X-Limit-Req: PASSED',
  "X-Limit-Req: REJECTED\n\$throttle_status: PASSED\n!Retry-After",
  "!X-Limit-Req\n\$throttle_status: REJECTED" ]

=== limit_conn still refuses, here a second request at once
--- http_config
limit_conn_zone all zone=theirs:1m;
throttle_token_bucket ours rate=10r/m;
server { listen $TEST_NGINX_BACKEND; location / { throttle ours; limit_conn theirs 1; empty_gif; } }
--- config
location /twice { limit_conn theirs 1; proxy_pass http://$TEST_NGINX_BACKEND; }
--- request: GET /twice
--- error_code: 503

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
--- exchanges
GET / -> 200 [X-Limit-Req: PASSED]
GET / -> 503 [X-Limit-Req: REJECTED] [$throttle_status: PASSED] [!Retry-After]
GET / -> 429 [!X-Limit-Req] [$throttle_status: REJECTED]

=== limit_conn still refuses, here a second request at once
--- http_config
limit_conn_zone all zone=theirs:1m;
throttle_token_bucket ours rate=10r/m;
server { listen $TEST_NGINX_BACKEND; location / { throttle ours; limit_conn theirs 1; empty_gif; } }
--- config
location /twice { limit_conn theirs 1; proxy_pass http://$TEST_NGINX_BACKEND; }
--- exchanges
GET /twice -> 503

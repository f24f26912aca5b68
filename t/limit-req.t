#!/usr/bin/env perl

# Moving from limit_req, and living beside it.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== burst=20 nodelay admits 21, and so does burst=21 here
--- http_config
limit_req_zone $binary_remote_addr zone=theirs:1m rate=10r/s;
throttle_token_bucket ours rate=10r/s burst=21 status=503;
--- config
location /theirs { limit_req zone=theirs burst=20 nodelay; empty_gif; }
location /ours   { throttle ours; empty_gif; }
--- exchanges
21x GET /theirs -> 200
GET /theirs     -> 503
21x GET /ours   -> 200
GET /ours       -> 503

=== limit_req with no burst is burst=1 here
--- http_config
limit_req_zone $binary_remote_addr zone=theirs:1m rate=10r/s;
throttle_token_bucket ours rate=10r/s burst=1;
--- config
location /theirs { limit_req zone=theirs; empty_gif; }
location /ours   { throttle ours; empty_gif; }
--- exchanges
GET /theirs -> 200
GET /theirs -> 503
GET /ours   -> 200
GET /ours   -> 429

=== limit_req exempts an empty key, as empty_key=skip does
--- http_config
limit_req_zone $arg_user zone=theirs:1m rate=1r/m;
throttle_token_bucket ours rate=1r/m key=$arg_user empty_key=skip;
--- config
location /theirs { limit_req zone=theirs; empty_gif; }
location /ours   { throttle ours; empty_gif; }
--- exchanges
3x GET /theirs -> 200
3x GET /ours   -> 200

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

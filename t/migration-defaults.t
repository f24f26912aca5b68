#!/usr/bin/env perl

# Where docs/migration.md says that a rule differs from limit_req, both sides are as it says.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== the status, and the burst that is left out
--- http_config
limit_req_zone $binary_remote_addr zone=theirs:1m rate=3r/m;
throttle_token_bucket ours rate=3r/m;
--- config
location /theirs { empty_gif; limit_req zone=theirs; }
location /ours   { empty_gif; throttle ours; }
--- request eval: [ ('GET /theirs') x 2, ('GET /ours') x 4 ]
--- error_code eval: [ 200, 503, 200, 200, 200, 429 ]
--- response_headers eval: [ '', '!Retry-After', '', '', '', 'Retry-After: 20' ]

=== a location's own limit drops the inherited one there, and here only after "off"
--- http_config
limit_req_zone $uri zone=their_outer:1m rate=1r/m;
limit_req_zone $uri zone=their_inner:1m rate=1r/m;
throttle_token_bucket outer rate=1r/m key=$uri;
throttle_token_bucket inner rate=9r/m key=$uri;
--- config
location /theirs {
    limit_req zone=their_outer;
    location /theirs/inner { empty_gif; limit_req zone=their_inner burst=8 nodelay; }
}
location /ours {
    throttle outer;
    location /ours/inner    { empty_gif; throttle inner; }
    location /ours/replaced { empty_gif; throttle off inner; }
}
--- request eval: [ ('GET /theirs/inner') x 2, ('GET /ours/inner') x 2, ('GET /ours/replaced') x 2 ]
--- error_code eval: [ 200, 200, 200, 429, 200, 200 ]

=== an empty key
--- http_config
limit_req_zone $remote_user zone=theirs:1m rate=1r/m;
throttle_token_bucket ours rate=1r/m key=$remote_user;
--- config
location /theirs { empty_gif; limit_req zone=theirs; }
location /ours   { empty_gif; throttle ours; }
--- request eval: [ ('GET /theirs') x 2, ('GET /ours') x 2 ]
--- error_code eval: [ 200, 200, 200, 429 ]

=== two addresses of one /64
--- http_config
set_real_ip_from 127.0.0.1;
limit_req_zone $binary_remote_addr zone=theirs:1m rate=1r/m;
throttle_token_bucket ours rate=1r/m;
--- config
location /theirs { empty_gif; limit_req zone=theirs; }
location /ours   { empty_gif; throttle ours; }
--- request eval: [ ('GET /theirs') x 2, ('GET /ours') x 2 ]
--- more_headers eval: [ map {"X-Real-IP: $_"} qw(2001:db8::1 2001:db8::2 2001:db8::1 2001:db8::2) ]
--- error_code eval: [ 200, 200, 200, 429 ]

=== return
--- http_config
limit_req_zone $binary_remote_addr zone=theirs:1m rate=1r/m;
throttle_token_bucket ours rate=1r/m;
--- config
location /theirs { return 204; limit_req zone=theirs; }
location /ours   { return 204; throttle ours; }
--- request eval: [ ('GET /theirs') x 2, ('GET /ours') x 2 ]
--- error_code eval: [ 204, 204, 204, 429 ]

=== a second limit, after an internal redirect
--- http_config
limit_req_zone $binary_remote_addr zone=their_first:1m  rate=1r/m;
limit_req_zone $binary_remote_addr zone=their_second:1m rate=1r/m;
throttle_token_bucket first  rate=9r/m;
throttle_token_bucket second rate=1r/m;
--- config
location /theirs  { try_files /none /their-2; limit_req zone=their_first burst=8 nodelay; }
location /their-2 { empty_gif; limit_req zone=their_second; }
location /ours    { try_files /none /our-2; throttle first; }
location /our-2   { empty_gif; throttle second; }
--- request eval: [ ('GET /theirs') x 2, ('GET /ours') x 2 ]
--- error_code eval: [ 200, 200, 200, 429 ]

#!/usr/bin/env perl

# throttle_whitelist: its entries pass every blacklist and rule, uncounted.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== a whitelisted client is not counted, and passes a spent rule and a blacklist, in any order
--- http_config
throttle_whitelist office file=../html/office.txt;
throttle_blacklist banned file=../html/office.txt;
throttle_token_bucket site rate=2r/m key=all;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle site banned office;
location /return { return 204; }
--- user_files
>>> office.txt
192.0.2.0/24
2001:db8::7
--- request eval: [ ('GET /') x 3, ('GET /return') x 3, ('GET /') x 4 ]
--- more_headers eval: [ ('X-Real-IP: 192.0.2.1') x 6, '', '', 'X-Real-IP: 2001:db8::8', 'X-Real-IP: 2001:db8::7' ]
--- error_code eval: [ 200, 200, 200, 204, 204, 204, 200, 200, 429, 200 ]
--- response_headers eval
[ ("\$throttle_status: WHITELISTED\n\$throttle_rule: office") x 3, ('$throttle_status: WHITELISTED') x 3,
  "\$throttle_status: PASSED\n\$throttle_remaining: 1", '', '', '' ]

=== it holds only where it is applied
--- http_config
throttle_whitelist office file=../html/office.txt;
throttle_token_bucket closed rate=0r/m;
--- config
throttle office;
location /inherited { throttle closed; empty_gif; }
location /dropped   { throttle closed -office; empty_gif; }
--- user_files
>>> office.txt
127.0.0.1
--- request eval: [ 'GET /inherited', 'GET /dropped' ]
--- error_code eval: [ 200, 429 ]

=== it covers after_auth rules, and lasts through redirects
--- http_config
throttle_whitelist office file=../html/office.txt;
throttle_blacklist banned file=../html/office.txt;
throttle_token_bucket early rate=0r/m;
throttle_token_bucket late  rate=0r/m after_auth;
--- config
location /late  { throttle office late; empty_gif; }
location /tried { throttle office; try_files /missing /app; }
location /error { throttle office; error_page 418 = @app; return 418; }
location /app   { throttle banned early late; empty_gif; }
location @app   { throttle banned early late; return 204; }
--- user_files
>>> office.txt
127.0.0.1
--- request eval: [ 'GET /late', 'GET /tried', 'GET /error', 'GET /app' ]
--- error_code eval: [ 200, 200, 204, 403 ]
--- response_headers eval: [ '', ('$throttle_status: WHITELISTED') x 2, '' ]

=== it does not open what nginx itself has closed
--- http_config
throttle_whitelist office file=../html/office.txt;
--- config
throttle office;
location /denied { deny all; }
--- user_files
>>> office.txt
127.0.0.1
--- request: GET /denied
--- error_code: 403
--- response_headers
$throttle_status: WHITELISTED

=== texts, if=, and an entry that has ended
--- http_config
throttle_whitelist partners key=$arg_key if=$arg_on file=../html/partners.txt;
throttle_token_bucket closed rate=0r/m;
--- config
throttle partners closed;
--- user_files
>>> partners.txt
ann
bob expires=2030-06-12T10:20:29Z
127.0.0.1
--- request eval: [ 'GET /?on=1&key=ann', 'GET /?on=0&key=ann', 'GET /?on=1&key=bob', 'GET /?on=1' ]
--- error_code eval: [ 200, 429, 429, 429 ]

=== after_auth whitelists an account
--- http_config
throttle_whitelist partners key=$account after_auth file=../html/partners.txt;
throttle_token_bucket daily key=$account after_auth rate=1r/d;
--- config
location /api { throttle partners daily; auth_request /auth; auth_request_set $account $http_authorization; empty_gif; }
location = /auth { internal; return 204; }
--- user_files
>>> partners.txt
ann
--- request eval: [ ('GET /api') x 5 ]
--- more_headers eval: [ ('Authorization: ann') x 3, ('Authorization: bob') x 2 ]
--- error_code eval: [ (200) x 4, 429 ]
--- response_headers eval: [ ('$throttle_status: WHITELISTED') x 3, '', '' ]

=== a whitelisted client earns no strikes
--- http_config
throttle_whitelist office file=../html/office.txt;
throttle_blacklist banned;
throttle_token_bucket perip rate=1r/m ban=banned ban_after=2r/m;
--- config
throttle perip;
location /office { throttle office; empty_gif; }
--- user_files
>>> office.txt
127.0.0.1
--- request eval: [ ('GET /office') x 5, ('GET /') x 4, 'GET /office' ]
--- error_code eval: [ (200) x 6, 429, 429, 403, 200 ]

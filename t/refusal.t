#!/usr/bin/env perl

# What a refused client gets: status=, Retry-After and error pages.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== the default is 429, and status= changes it
--- http_config
throttle_token_bucket plain   rate=1r/m;
throttle_token_bucket busy    rate=1r/m status=503;
throttle_token_bucket unusual rate=1r/m status=599;
--- config
location /plain   { throttle plain;   empty_gif; }
location /busy    { throttle busy;    empty_gif; }
location /unusual { throttle unusual; empty_gif; }
--- request eval: [ ('GET /plain') x 2, 'HEAD /plain', ('GET /busy') x 2, ('GET /unusual') x 2 ]
--- error_code eval: [ 200, 429, 429, 200, 503, 200, 599 ]
--- response_headers eval
[ '!Retry-After', "Retry-After: 60\nContent-Type: text/html", 'Retry-After: 60', '', 'Retry-After: 60', '',
  'Retry-After: 60' ]

=== of several rules that refuse, the one with the longest wait answers
--- http_config
throttle_token_bucket second rate=1r/s status=420;
throttle_token_bucket hour   rate=1r/h status=503;
throttle_token_bucket minute rate=1r/m status=403;
throttle_token_bucket day    rate=2r/d;
--- config
throttle second hour minute day;
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 503 ]
--- response_headers eval: [ '', "Retry-After: 3600\n\$throttle_rule: hour\n\$throttle_retry_after: 3600" ]

=== no wait is promised when one of the rules will never admit the request
--- http_config
throttle_token_bucket minute rate=1r/m;
throttle_token_bucket size   rate=5r/s cost=$arg_cost status=413;
--- config
throttle minute size;
--- request eval: [ 'GET /', 'GET /?cost=6' ]
--- error_code eval: [ 200, 413 ]
--- response_headers eval: [ '', "!Retry-After\n\$throttle_rule: size" ]

=== the connection and its next request survive a refusal, with or without a body
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
location /content { throttle closed; empty_gif; }
location /return  { throttle closed; return 204; }
--- pipelined_requests eval
[ 'GET /content', "POST /content\nGET /ignored", 'GET /return', "POST /return\nGET /ignored", 'GET /' ]
--- error_code eval
[ 429, 429, 429, 429, 200 ]

=== an error page is served with Retry-After, though its location has the same rule
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
error_page 429 /slow-down.txt;
location = /slow-down.txt { internal; }
location /return { return 204; }
--- user_files
>>> slow-down.txt
Slow down.
--- request eval: [ 'GET /', 'GET /', 'GET /return' ]
--- error_code eval: [ 200, 429, 429 ]
--- response_headers eval: [ '', ("Retry-After: 60\n\$throttle_status: REJECTED") x 2 ]
--- response_body eval: [ qr/^GIF/, ("Slow down.\n") x 2 ]

=== an error page can show the variables
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
error_page 429 @json;
location @json { return 429 '{"rule": "$throttle_rule", "wait": $throttle_retry_after}'; }
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]
--- response_body eval: [ qr/^GIF/, '{"rule": "one", "wait": 60}' ]

=== an error page may be proxied
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; return 200 "from the backend"; }
--- config
throttle one;
error_page 429 @backend;
location @backend { proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]
--- response_body eval: [ qr/^GIF/, 'from the backend' ]

=== our Retry-After replaces that of a proxied error page
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; add_header Retry-After 5 always; return 200 "from the backend"; }
--- config
throttle one;
error_page 429 @backend;
location @backend { proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]
--- response_body eval: [ qr/^GIF/, 'from the backend' ]

=== Retry-After is dropped when the answer is no longer an error
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
location /ok       { error_page 429 =200 /; }
location /redirect { error_page 429 https://example.com/queue; }
location /named    { error_page 429 = @stale; }
location /busy     { error_page 429 =503 /; }
location @stale    { return 200 stale; }
--- request eval: [ 'GET /', 'GET /ok', 'GET /redirect', 'GET /named', 'GET /busy' ]
--- error_code eval: [ 200, 200, 302, 200, 503 ]
--- response_headers eval: [ '', ('!Retry-After') x 3, 'Retry-After: 60' ]
--- response_body eval: [ qr/^GIF/, qr/^GIF/, qr/<title>302/, 'stale', qr/^GIF/ ]

=== an error page that keeps an error status meets no rules
--- http_config
throttle_token_bucket closed rate=0r/m;
throttle_token_bucket pages  rate=1r/m status=403;
--- config
location /same    { throttle closed; error_page 429 /page.txt; empty_gif; }
location /changed { throttle closed; error_page 429 =503 /page.txt; empty_gif; }
location = /page.txt { throttle pages; }
--- user_files
>>> page.txt
Sorry.
--- request eval: [ ('GET /same') x 2, ('GET /changed') x 2, ('GET /page.txt') x 2 ]
--- error_code eval: [ 429, 429, 503, 503, 200, 403 ]
--- response_headers eval: [ ('$throttle_rule: closed') x 4, '', '' ]
--- response_body eval: [ ("Sorry.\n") x 5, qr/<title>403/ ]

=== error_page 429 = @other hands the overflow to a location with rules of its own
--- http_config
throttle_token_bucket fast rate=1r/m;
throttle_token_bucket slow rate=2r/h status=503;
--- config
throttle fast;
error_page 429 = @overflow;
location @overflow { throttle slow; try_files /overflow.txt =404; }
--- user_files
>>> overflow.txt
the slow lane
--- request eval: [ ('GET /') x 4 ]
--- error_code eval: [ 200, 200, 200, 503 ]
--- response_headers eval: [ 'Content-Type: image/gif', '', '', "\$throttle_rule: slow\nRetry-After: 1800" ]
--- response_body eval: [ qr/^GIF/, ("the slow lane\n") x 2, qr/<title>503/ ]

=== the overflow does not escape a rule that both locations have
--- http_config
throttle_token_bucket fast rate=1r/m;
throttle_token_bucket site rate=3r/h key=all status=503;
--- config
throttle fast site;
error_page 429 = @slow;
location @slow { empty_gif; }
--- request eval: [ ('GET /') x 4 ]
--- error_code eval: [ 200, 200, 200, 503 ]
--- response_headers eval: [ '', '', '', "\$throttle_rule: site\nRetry-After: 1200" ]

=== a refusal that is answered by "return" drains no shared quota
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_user;
throttle_token_bucket site rate=2r/h key=all status=503;
--- config
throttle user site;
location /kept    { error_page 429 @json;   empty_gif; }
location /changed { error_page 429 = @json; empty_gif; }
location @json    { return 429 '{}'; }
--- request eval
[ 'GET /?user=ann', ('GET /kept?user=ann') x 3, ('GET /changed?user=ann') x 3, 'GET /?user=bob', 'GET /?user=eve' ]
--- error_code eval: [ 200, (429) x 6, 200, 503 ]
--- response_headers eval: [ '', ('Retry-After: 60') x 6, '', '' ]
--- response_body eval: [ qr/^GIF/, ('{}') x 6, qr/^GIF/, qr/<title>503/ ]

=== an error page that turns the refusal into a 200 meets its own rules
--- http_config
throttle_token_bucket closed rate=0r/m;
throttle_token_bucket pages  rate=1r/m status=503;
--- config
location /start      { throttle closed; error_page 429 =200 /page.txt; empty_gif; }
location = /page.txt { throttle pages; }
--- user_files
>>> page.txt
Sorry.
--- request eval: [ ('GET /start') x 2 ]
--- error_code eval: [ 200, 503 ]
--- response_headers eval: [ '', "\$throttle_rule: pages\nRetry-After: 60" ]
--- response_body eval: [ "Sorry.\n", qr/<title>503/ ]

=== a refused POST gets the static error page too
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
error_page 429 /page.txt;
location /limited    { throttle one; return 200 secret; }
location = /page.txt { }
--- user_files
>>> page.txt
Sorry.
--- request eval: [ ('GET /limited') x 2, 'POST /limited' ]
--- error_code eval: [ 200, 429, 429 ]
--- response_headers eval: [ '', '', 'Retry-After: 60' ]
--- response_body eval: [ 'secret', ("Sorry.\n") x 2 ]

=== recursive error pages do not loop
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
throttle closed;
recursive_error_pages on;
error_page 429 /page.txt;
location = /page.txt { }
--- user_files
>>> page.txt
Sorry.
--- request: GET /
--- error_code: 429
--- response_body
Sorry.

=== status=444 closes the connection without a word
--- http_config
throttle_token_bucket closed rate=0r/m status=444;
--- config
throttle closed;
--- request
GET /
--- http09
--- response_body_like: \A\z
--- error_log
rule "closed" refused

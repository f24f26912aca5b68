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
--- exchanges
GET /plain   -> 200 [!Retry-After]
GET /plain   -> 429 [Retry-After: 60] [Content-Type: text/html]
HEAD /plain  -> 429 [Retry-After: 60]
GET /busy    -> 200
GET /busy    -> 503 [Retry-After: 60]
GET /unusual -> 200
GET /unusual -> 599 [Retry-After: 60]

=== of several rules that refuse, the one with the longest wait answers
--- http_config
throttle_token_bucket second rate=1r/s status=420;
throttle_token_bucket hour   rate=1r/h status=503;
throttle_token_bucket minute rate=1r/m status=403;
throttle_token_bucket day    rate=2r/d;
--- config
throttle second hour minute day;
--- exchanges
GET / -> 200
GET / -> 503 [Retry-After: 3600] [$throttle_rule: hour] [$throttle_retry_after: 3600]

=== no wait is promised when one of the rules will never admit the request
--- http_config
throttle_token_bucket minute rate=1r/m;
throttle_token_bucket size   rate=5r/s cost=$arg_cost status=413;
--- config
throttle minute size;
--- exchanges
GET /        -> 200
GET /?cost=6 -> 413 [!Retry-After] [$throttle_rule: size]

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
--- exchanges
GET /       -> 200
GET /       -> 429 [Retry-After: 60] [$throttle_status: REJECTED] "Slow down."
GET /return -> 429 [Retry-After: 60] [$throttle_status: REJECTED] "Slow down."

=== an error page can show the variables
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
error_page 429 @json;
location @json { return 429 '{"rule": "$throttle_rule", "wait": $throttle_retry_after}'; }
--- exchanges
GET / -> 200
GET / -> 429 [Retry-After: 60] "{"rule": "one", "wait": 60}"

=== an error page may be proxied
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; return 200 "from the backend"; }
--- config
throttle one;
error_page 429 @backend;
location @backend { proxy_pass http://$TEST_NGINX_BACKEND; }
--- exchanges
GET / -> 200
GET / -> 429 [Retry-After: 60] "from the backend"

=== our Retry-After replaces that of a proxied error page
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; add_header Retry-After 5 always; return 200 "from the backend"; }
--- config
throttle one;
error_page 429 @backend;
location @backend { proxy_pass http://$TEST_NGINX_BACKEND; }
--- exchanges
GET / -> 200
GET / -> 429 [Retry-After: 60] "from the backend"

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
--- exchanges
GET /         -> 200
GET /ok       -> 200 [!Retry-After]
GET /redirect -> 302 [!Retry-After]
GET /named    -> 200 [!Retry-After] "stale"
GET /busy     -> 503 [Retry-After: 60]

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
--- exchanges
2x GET /same    -> 429 [$throttle_rule: closed] "Sorry."
2x GET /changed -> 503 [$throttle_rule: closed] "Sorry."
GET /page.txt   -> 200
GET /page.txt   -> 403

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
--- exchanges
GET /    -> 200 [Content-Type: image/gif]
2x GET / -> 200 "the slow lane"
GET /    -> 503 [$throttle_rule: slow] [Retry-After: 1800]

=== the overflow does not escape a rule that both locations have
--- http_config
throttle_token_bucket fast rate=1r/m;
throttle_token_bucket site rate=3r/h key=all status=503;
--- config
throttle fast site;
error_page 429 = @slow;
location @slow { empty_gif; }
--- exchanges
3x GET / -> 200
GET /    -> 503 [$throttle_rule: site] [Retry-After: 1200]

=== a refusal that is answered by "return" drains no shared quota
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_user;
throttle_token_bucket site rate=2r/h key=all status=503;
--- config
throttle user site;
location /kept    { error_page 429 @json;   empty_gif; }
location /changed { error_page 429 = @json; empty_gif; }
location @json    { return 429 '{}'; }
--- exchanges
GET /?user=ann           -> 200
3x GET /kept?user=ann    -> 429 [Retry-After: 60] "{}"
3x GET /changed?user=ann -> 429 [Retry-After: 60] "{}"
GET /?user=bob           -> 200
GET /?user=eve           -> 503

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
--- exchanges
GET /start -> 200 "Sorry."
GET /start -> 503 [$throttle_rule: pages] [Retry-After: 60]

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
--- exchanges
GET /limited  -> 200 "secret"
GET /limited  -> 429 "Sorry."
POST /limited -> 429 [Retry-After: 60] "Sorry."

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
--- exchanges
GET / -> 429 "Sorry."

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

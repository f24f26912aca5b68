#!/usr/bin/env perl

# "return" and "rewrite" end a request before limit_req sees it. They do not skip these rules.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== every form of "return"
--- http_config
throttle_token_bucket page rate=1r/m key=$uri;
--- config
throttle page;
location /text      { return 200 hello; }
location /empty     { return 204; }
location /redirect  { return 302 /elsewhere; }
location /url       { return https://example.com/; }
location /forbidden { return 403; }
--- exchanges
GET /text      -> 200 "hello"
GET /text      -> 429 [Retry-After: 60]
GET /empty     -> 204
GET /empty     -> 429
GET /redirect  -> 302
GET /redirect  -> 429 [!Location]
GET /url       -> 302 [Location: https://example.com/]
GET /url       -> 429 [!Location]
GET /forbidden -> 403
GET /forbidden -> 429

=== "return" inside "if", taken or not, charges once
--- http_config
throttle_token_bucket three rate=3r/m;
--- config
location /maybe {
    throttle three;
    if ($arg_a) { return 201; }
    if ($arg_b) { set $note b; return 202 $note; }
    empty_gif;
}
--- exchanges
GET /maybe?a=1 -> 201 [$throttle_remaining: 2]
GET /maybe?b=1 -> 202 [$throttle_remaining: 1] "b"
GET /maybe     -> 200 [$throttle_remaining: 0]
GET /maybe?a=1 -> 429
GET /maybe?b=1 -> 429

=== "return" at the server level
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
throttle two;
if ($arg_old) { return 410; }
return 301 https://example.com/;
--- exchanges
GET /?old=1 -> 410
GET /       -> 301
GET /?old=1 -> 429 [Retry-After: 30]
GET /       -> 429 [!Location]

=== a server-level "return" that is not taken leaves the decision to the location
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
throttle closed;
if ($arg_old) { return 410; }
location /free { throttle off; empty_gif; }
--- exchanges
GET /free       -> 200
GET /free?old=1 -> 429

=== the error page of a server-level refusal is served
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
error_page 429 @refused;
location @refused { return 429 "wait $throttle_retry_after"; }
return 204;
--- exchanges
GET / -> 204
GET / -> 429 [Retry-After: 60] "wait 60"

=== "set" comes before the decision, and the returned text after it
--- http_config
throttle_token_bucket user rate=2r/m key=$user;
--- config
location /left { throttle user; set $user $arg_user; return 200 "$throttle_status $throttle_remaining"; }
--- exchanges
GET /left?user=ann -> 200 "PASSED 1"
GET /left?user=ann -> 200 "PASSED 0"
GET /left?user=ann -> 429
GET /left?user=bob -> 200 "PASSED 1"

=== a key's regular expression does not disturb the captures that a redirect uses
--- http_config
map $uri $section { ~^/(\w+) $1; }
throttle_token_bucket section rate=1r/m key=$section;
--- config
location /moved { throttle section; rewrite ^/moved/(.*) https://example.com/$1 permanent; }
--- exchanges
GET /moved/page -> 301 [Location: https://example.com/page]
GET /moved/page -> 429

=== nor those of a location, in "return" and proxy_pass
--- http_config
map $uri $section { ~^/(\w+) $1; }
map $uri $plan    { ~^/(\w)(\w) 9r/m; }
throttle_token_bucket early rate=9r/m key=$section;
throttle_token_bucket late  rate=$plan default_rate=1r/m after_auth;
server { listen $TEST_NGINX_BACKEND; return 200 $uri; }
--- config
throttle early late;
location ~ ^/old/(.*)         { return 301 https://example.com/new/$1; }
location ~ ^/proxy/(\w+)/(.*) { proxy_pass http://$TEST_NGINX_BACKEND/$2/$1; }
--- exchanges
GET /old/page      -> 301 [Location: https://example.com/new/page] [$throttle_status: PASSED]
GET /proxy/one/two -> 200 [$throttle_status: PASSED] "/two/one"

=== "return" that leads to an error page
--- http_config
throttle_token_bucket one rate=1r/m key=$request_uri;
--- config
location /kept    { throttle one; error_page 404 /;      return 404; }
location /changed { throttle one; error_page 418 = @app; return 418; }
location @app     { empty_gif; }
--- exchanges
GET /kept    -> 404 [Content-Type: image/gif]
GET /kept    -> 429 [Retry-After: 60]
GET /changed -> 200
GET /changed -> 429 [Retry-After: 60]

=== a location reached through error_page applies its rules before its "return"
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /start { error_page 418 = @app; return 418; }
location @app   { throttle one; return 200 app; }
--- exchanges
GET /start -> 200 "app"
GET /start -> 429 [Retry-After: 60]

=== "return 444" is charged, and refused like any other
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; location / { throttle one; return 444; } }
--- config
location /closed { proxy_pass http://$TEST_NGINX_BACKEND; }
--- exchanges
GET /closed -> 502
GET /closed -> 429 [Retry-After: 60]

=== a rewrite that redirects is charged, and one that does not match charges once
--- http_config
throttle_token_bucket page rate=1r/m key=$uri;
--- config
throttle page;
rewrite ^/server$ /new permanent;
location /old {
    rewrite ^/old/found$ /new redirect;
    rewrite ^/old/moved$ /new permanent;
    rewrite ^/old/url$   https://example.com/;
    empty_gif;
}
--- exchanges
GET /server    -> 301
GET /server    -> 429 [!Location]
GET /old/found -> 302
GET /old/found -> 429 [!Location]
GET /old/moved -> 301
GET /old/moved -> 429
GET /old/url   -> 302
GET /old/url   -> 429
GET /old/other -> 200
GET /old/other -> 429

=== a location left by "rewrite ... last" applies none of its own rules
--- http_config
throttle_token_bucket closed rate=0r/m;
throttle_token_bucket two    rate=2r/m;
--- config
location /last {
    throttle closed;
    rewrite ^/last/never$ /elsewhere redirect;
    rewrite ^ /target last;
    return 500;
}
location /implied { throttle closed; rewrite ^ /target; }
location /target  { throttle two; empty_gif; }
--- exchanges
GET /last    -> 200
GET /implied -> 200
GET /last    -> 429 [$throttle_rule: two]

=== "rewrite ... break" stays, and so do the rules
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /break { throttle one; rewrite ^ /index.html break; return 500; }
--- exchanges
GET /break -> 200
GET /break -> 429

=== a script of many branches takes the same ones as without rules
--- http_config
throttle_token_bucket five rate=5r/m;
--- config
location /script {
    throttle five;
    rewrite_log on;
    set $trail start;
    if ($arg_to = a)  { return 200 "$trail a"; }
    set $trail "$trail middle";
    rewrite ^/script/(old)$ /$1-moved redirect;
    if ($arg_to ~ ^b) { rewrite ^/never$ / permanent; set $trail "$trail b"; }
    if (-f $document_root/$arg_to) { rewrite ^ /$arg_to break; }
    return 200 "$trail end";
}
--- user_files
>>> file.txt
the file
--- exchanges
GET /script?to=a        -> 200 [$throttle_remaining: 4] "start a"
GET /script/old         -> 302 [$throttle_remaining: 3]
GET /script?to=b        -> 200 [$throttle_remaining: 2] "start middle b end"
GET /script?to=file.txt -> 200 [$throttle_remaining: 1] "the file"
GET /script             -> 200 [$throttle_remaining: 0] "start middle end"
GET /script             -> 429

=== the error page for a malformed request applies its rules
--- http_config
throttle_token_bucket one rate=1r/m key=$http_x_key$uri$args;
--- config
error_page 400 /bad;
location = /bad { throttle one; return 400 "bad request"; }
--- exchanges
GET /../up -> 400 "bad request"
GET /../up -> 429 [Retry-After: 60]

=== a request that passes still meets the access phase
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /denied { throttle one; deny all; }
--- exchanges
GET /denied -> 403
GET /denied -> 429

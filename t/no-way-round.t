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
--- request eval: [ map { ("GET /$_") x 2 } qw(text empty redirect url forbidden) ]
--- error_code eval: [ map { ($_, 429) } 200, 204, 302, 302, 403 ]
--- response_headers eval
[ '', 'Retry-After: 60', '', '', '', '!Location', 'Location: https://example.com/', '!Location', '', '' ]
--- response_body eval: [ map { ($_, qr/<title>429/) } 'hello', '', qr/<title>302/, qr/<title>302/, qr/<title>403/ ]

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
--- request eval: [ 'GET /maybe?a=1', 'GET /maybe?b=1', 'GET /maybe', 'GET /maybe?a=1', 'GET /maybe?b=1' ]
--- error_code eval: [ 201, 202, 200, 429, 429 ]
--- response_headers eval: [ '$throttle_remaining: 2', '$throttle_remaining: 1', '$throttle_remaining: 0', '', '' ]
--- response_body eval: [ '', 'b', qr/^GIF/, (qr/<title>429/) x 2 ]

=== "return" at the server level
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
throttle two;
if ($arg_old) { return 410; }
return 301 https://example.com/;
--- request eval: [ 'GET /?old=1', 'GET /', 'GET /?old=1', 'GET /' ]
--- error_code eval: [ 410, 301, 429, 429 ]
--- response_headers eval: [ '', '', 'Retry-After: 30', '!Location' ]

=== a server-level "return" that is not taken leaves the decision to the location
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
throttle closed;
if ($arg_old) { return 410; }
location /free { throttle off; empty_gif; }
--- request eval: [ 'GET /free', 'GET /free?old=1' ]
--- error_code eval: [ 200, 429 ]

=== the error page of a server-level refusal is served
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
error_page 429 @refused;
location @refused { return 429 "wait $throttle_retry_after"; }
return 204;
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 204, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]
--- response_body eval: [ '', 'wait 60' ]

=== "set" comes before the decision, and the returned text after it
--- http_config
throttle_token_bucket user rate=2r/m key=$user;
--- config
location /left { throttle user; set $user $arg_user; return 200 "$throttle_status $throttle_remaining"; }
--- request eval: [ ('GET /left?user=ann') x 3, 'GET /left?user=bob' ]
--- error_code eval: [ 200, 200, 429, 200 ]
--- response_body eval: [ 'PASSED 1', 'PASSED 0', qr/<title>429/, 'PASSED 1' ]

=== a key's regular expression does not disturb the captures that a redirect uses
--- http_config
map $uri $section { ~^/(\w+) $1; }
throttle_token_bucket section rate=1r/m key=$section;
--- config
location /moved { throttle section; rewrite ^/moved/(.*) https://example.com/$1 permanent; }
--- request eval: [ ('GET /moved/page') x 2 ]
--- error_code eval: [ 301, 429 ]
--- response_headers eval: [ 'Location: https://example.com/page', '' ]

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
--- request eval: [ 'GET /old/page', 'GET /proxy/one/two' ]
--- error_code eval: [ 301, 200 ]
--- response_headers eval
[ "Location: https://example.com/new/page\n\$throttle_status: PASSED", '$throttle_status: PASSED' ]
--- response_body eval: [ qr/<title>301/, '/two/one' ]

=== "return" that leads to an error page
--- http_config
throttle_token_bucket one rate=1r/m key=$request_uri;
--- config
location /kept    { throttle one; error_page 404 /;      return 404; }
location /changed { throttle one; error_page 418 = @app; return 418; }
location @app     { empty_gif; }
--- request eval: [ ('GET /kept') x 2, ('GET /changed') x 2 ]
--- error_code eval: [ 404, 429, 200, 429 ]
--- response_headers eval: [ 'Content-Type: image/gif', 'Retry-After: 60', '', 'Retry-After: 60' ]

=== a location reached through error_page applies its rules before its "return"
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /start { error_page 418 = @app; return 418; }
location @app   { throttle one; return 200 app; }
--- request eval: [ ('GET /start') x 2 ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]
--- response_body eval: [ 'app', qr/<title>429/ ]

=== "return 444" is charged, and refused like any other
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; location / { throttle one; return 444; } }
--- config
location /closed { proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ ('GET /closed') x 2 ]
--- error_code eval: [ 502, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]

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
--- request eval: [ map { ("GET /$_") x 2 } qw(server old/found old/moved old/url old/other) ]
--- error_code eval: [ map { ($_, 429) } 301, 302, 301, 302, 200 ]
--- response_headers eval: [ '', '!Location', '', '!Location', ('') x 6 ]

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
--- request eval: [ 'GET /last', 'GET /implied', 'GET /last' ]
--- error_code eval: [ 200, 200, 429 ]
--- response_headers eval: [ '', '', '$throttle_rule: two' ]

=== "rewrite ... break" stays, and so do the rules
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /break { throttle one; rewrite ^ /index.html break; return 500; }
--- request eval: [ ('GET /break') x 2 ]
--- error_code eval: [ 200, 429 ]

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
--- request eval
[ 'GET /script?to=a', 'GET /script/old', 'GET /script?to=b', 'GET /script?to=file.txt', ('GET /script') x 2 ]
--- error_code eval: [ 200, 302, 200, 200, 200, 429 ]
--- response_headers eval
[ '$throttle_remaining: 4', '$throttle_remaining: 3', '$throttle_remaining: 2', '$throttle_remaining: 1',
  '$throttle_remaining: 0', '' ]
--- response_body eval
[ 'start a', qr/<title>302/, 'start middle b end', "the file\n", 'start middle end', qr/<title>429/ ]

=== the error page for a malformed request applies its rules
--- http_config
throttle_token_bucket one rate=1r/m key=$http_x_key$uri$args;
--- config
error_page 400 /bad;
location = /bad { throttle one; return 400 "bad request"; }
--- request eval: [ ('GET /../up') x 2 ]
--- error_code eval: [ 400, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]
--- response_body eval: [ 'bad request', qr/<title>429/ ]

=== a request that passes still meets the access phase
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /denied { throttle one; deny all; }
--- request eval: [ ('GET /denied') x 2 ]
--- error_code eval: [ 403, 429 ]

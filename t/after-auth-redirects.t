#!/usr/bin/env perl

# after_auth rules are decided once authentication has run, wherever a redirect puts that.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== each account has its own count, however the request reaches the location that names it
--- http_config
throttle_fixed_window account key=acct:$account after_auth rate=1r/h;
--- config
throttle account;
auth_request_set $account $http_x_account;
location /named    { try_files /missing @app; }
location /uri      { try_files /missing /app; }
location /status   { try_files /missing =404; error_page 404 = @app; }
location /return   { return 418; error_page 418 = @app; }
location /folder/  { index /app; }
location @app      { auth_request /auth; empty_gif; }
location = /app    { auth_request /auth; empty_gif; }
location = /auth   { internal; return 204; }
--- request eval
[map { ("GET $_") x 3 } qw(/named /uri /status /return /folder/)]
--- more_headers eval
[map { ("X-Account: ${_}1", "X-Account: ${_}2", "X-Account: ${_}1") } 'a' .. 'e']
--- error_code eval
[(200, 200, 429) x 5]

=== a map of a map gives the account's key, and keeps its value for other directives
--- http_config
map $account $inner { ann gold; default ""; }
map $inner   $outer { gold team; default ""; }
throttle_fixed_window team key=$outer after_auth rate=2r/h;
--- config
set_real_ip_from 127.0.0.1;
throttle team;
location /open { try_files /missing @app; }
location @app {
    auth_request /auth;
    auth_request_set $account ann;
    add_header X-Team $outer always;
    empty_gif;
}
location = /auth { internal; return 204; }
--- request eval
[('GET /open') x 5]
--- more_headers eval
[map {"X-Real-IP: 192.0.2.$_"} 1 .. 5]
--- error_code eval
[200, 200, 429, 429, 429]
--- response_headers eval
[('X-Team: team') x 5]

=== a rule that was decided before a missing file leaves no stale map behind
--- http_config
map $account $inner { ann gold; default ""; }
map $inner   $outer { gold team; default ""; }
throttle_fixed_window team key=$outer after_auth rate=2r/h;
--- config
set_real_ip_from 127.0.0.1;
throttle team;
location /open { error_page 404 = @app; log_not_found off; }
location @app {
    auth_request /auth;
    auth_request_set $account ann;
    empty_gif;
}
location = /auth { internal; return 204; }
--- request eval
[('GET /open') x 4]
--- more_headers eval
[map {"X-Real-IP: 192.0.2.$_"} 1 .. 4]
--- error_code eval
[200, 200, 429, 429]

=== a request that is never authenticated still meets the rules, once
--- http_config
throttle_fixed_window path key=$arg_k$account after_auth rate=1r/h;
--- config
location /file    { throttle path; try_files /page.txt =404; }
location /gone    { throttle path; try_files /missing =410; }
location /listed/ { throttle path; autoindex on; }
location /moved   { throttle path; try_files /missing @plain; }
location /ended   { throttle path; try_files /missing @return; }
location @plain   { empty_gif; }
location @return  { return 204; }
location /private { throttle path; auth_request /; auth_request_set $account ann; }
--- user_files
>>> page.txt
page
>>> listed/page.txt
page
--- request eval
[map { ("GET /$_?k=$_") x 2 } qw(file gone listed/ moved ended)]
--- error_code eval
[200, 429, 410, 429, 200, 429, 200, 429, 204, 429]

=== a request that authentication turns away does not meet them
--- http_config
throttle_fixed_window site key=all:$account after_auth rate=1r/h;
--- config
location /open   { throttle site; try_files /missing @app; }
location @app    { auth_request /auth; auth_request_set $account ann; error_page 401 /; empty_gif; }
location = /auth { internal; if ($http_x_account = "") { return 401; } return 204; }
--- request eval
[('GET /open') x 4]
--- more_headers eval
[q{}, q{}, 'X-Account: ann', 'X-Account: ann']
--- error_code eval
[401, 401, 200, 429]

=== a rule that needs nothing of auth_request is decided in its own location, with its variables and error page
--- http_config
map $uri $api { ~^/api/ 1; default 0; }
throttle_fixed_window path key=$uri if=$api after_auth rate=1r/h;
--- config
location /api/  { throttle path; error_page 429 = @refused; try_files /missing /app; }
location = /app { empty_gif; }
location @refused { return 202; }
--- request eval
['GET /api/a', 'GET /api/b', 'GET /api/a']
--- error_code eval
[200, 200, 202]

=== a postponed rule keeps a condition on the path that was asked for
--- http_config
map $uri $api { ~^/api/ 1; default 0; }
throttle_fixed_window account key=$account if=$api after_auth rate=1r/h;
--- config
location /api/   { throttle account; try_files /missing /app; }
location = /app  { auth_request /auth; auth_request_set $account ann; empty_gif; }
location = /auth { internal; return 204; }
--- request eval
['GET /api/a', 'GET /api/b']
--- error_code eval
[200, 429]

=== in the error page, wrong passwords count against the client and not the user
--- http_config
throttle_fixed_window user key=$remote_user after_auth rate=1r/h;
--- config
throttle user;
error_page 401 /;
location /private { auth_basic site; auth_basic_user_file ../html/users; empty_gif; }
--- user_files
>>> users
ann:{PLAIN}right
--- request eval
[('GET /private') x 4]
--- more_headers eval
use MIME::Base64 qw(encode_base64);
[map { 'Authorization: Basic ' . encode_base64("ann:$_", q{}) } qw(wrong wrong right right)]
--- error_code eval
[401, 429, 200, 429]

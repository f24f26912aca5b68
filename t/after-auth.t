#!/usr/bin/env perl

# after_auth: rules decided once the access phase has named the caller.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== the key, rate, cost and condition may come from auth_request_set
--- http_config
map $http_authorization $owner { first ann; second ann; third bob; }
throttle_fixed_window daily key=$account rate=$quota default_rate=1r/d cost=$price if=$metered after_auth;
--- config
location /api {
    throttle daily;
    auth_request /auth;
    auth_request_set $account $owner;
    auth_request_set $quota   4r/d;
    auth_request_set $price   2;
    auth_request_set $metered 1;
    empty_gif;
}
location = /auth { internal; return 204; }
--- request eval: [ ('GET /api') x 4 ]
--- more_headers eval: [ map {"Authorization: $_"} qw(first second first third) ]
--- error_code eval: [ 200, 200, 429, 200 ]
--- response_headers eval
[ '$throttle_remaining: 2', '$throttle_remaining: 0', "Retry-After: 49170\n\$throttle_rule: daily", '' ]

=== a map of what an auth server said is not read before it has said it
--- http_config
map $plan $plan_rate { gold 2r/m; }
throttle_token_bucket account key=$account rate=$plan_rate default_rate=1r/m after_auth;
throttle_token_bucket perip   rate=100r/m;
server {
    listen $TEST_NGINX_BACKEND;
    add_header X-Account $http_authorization;
    add_header X-Plan    gold;
    return 204;
}
--- config
location /api {
    throttle perip account;
    auth_request /auth;
    auth_request_set $account $upstream_http_x_account;
    auth_request_set $plan    $upstream_http_x_plan;
    empty_gif;
}
location = /auth { internal; proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ ('GET /api') x 4 ]
--- more_headers eval: [ map {"Authorization: $_"} qw(ann ann ann bob) ]
--- error_code eval: [ 200, 200, 429, 200 ]
--- response_headers eval: [ ('$throttle_rule: account') x 2, '', '' ]

=== a failed login charges the early rule only, and the early rule refuses before the login
--- http_config
throttle_token_bucket early rate=3r/m key=$arg_from;
throttle_token_bucket late  rate=1r/m key=all after_auth;
--- config
location /api { throttle early late; auth_request /auth; empty_gif; }
location = /auth {
    internal;
    if ($http_authorization) { return 204; }
    return 401;
}
--- request eval: [ ('GET /api?from=a') x 4, ('GET /api?from=b') x 2 ]
--- more_headers eval: [ ('') x 4, ('Authorization: yes') x 2 ]
--- error_code eval: [ 401, 401, 401, 429, 200, 429 ]
--- response_headers eval: [ ('$throttle_rule: early') x 4, ('$throttle_rule: late') x 2 ]

=== "satisfy any" does not let a request past the rule
--- http_config
throttle_token_bucket late rate=1r/m after_auth;
--- config
location /api { throttle late; satisfy any; allow 127.0.0.1; deny all; auth_request /auth; empty_gif; }
location = /auth { internal; return 401; }
--- request eval: [ ('GET /api') x 2 ]
--- error_code eval: [ 200, 429 ]

=== the rule is decided before try_files leaves the location
--- http_config
throttle_token_bucket late rate=1r/m after_auth;
--- config
location /files { throttle late; try_files /missing @app; }
location @app   { empty_gif; }
--- request eval: [ ('GET /files') x 2 ]
--- error_code eval: [ 200, 429 ]

=== "return" does not skip the rule
--- http_config
throttle_token_bucket late rate=1r/m after_auth;
--- config
location /return { throttle late; return 204; }
--- request eval: [ ('GET /return') x 2 ]
--- error_code eval: [ 204, 429 ]

=== a rule that met an empty key before a redirect is judged again, with fresh maps
--- http_config
map $plan    $plan_rate { gold 2r/m; }
map $account $owner     { ~. owner-$account; }
throttle_token_bucket direct key=$account rate=$plan_rate default_rate=100r/m after_auth;
throttle_token_bucket mapped key=$owner   rate=$plan_rate default_rate=100r/m after_auth;
--- config
uninitialized_variable_warn off;
location /direct { throttle direct; try_files /missing @direct; }
location /mapped { throttle mapped; try_files /missing @mapped; }
auth_request_set $account $http_authorization;
auth_request_set $plan    gold;
location @direct { throttle direct; auth_request /auth; empty_gif; }
location @mapped { throttle mapped; auth_request /auth; empty_gif; }
location = /auth { internal; return 204; }
--- request eval: [ ('GET /direct') x 4, ('GET /mapped') x 4 ]
--- more_headers eval: [ (map {"Authorization: $_"} qw(ann ann ann bob)) x 2 ]
--- error_code eval: [ (200, 200, 429, 200) x 2 ]
--- response_headers eval: [ ('', '', 'Retry-After: 30', '') x 2 ]

=== empty_key=reject counts by client where no login could have run
--- http_config
throttle_token_bucket account key=$account rate=3r/m after_auth empty_key=reject;
--- config
throttle account;
error_page 401 /login.txt;
location /api {
    if ($request_method = OPTIONS) { return 204; }
    auth_request /auth;
    auth_request_set $account $http_x_account;
    empty_gif;
}
location = /login.txt { }
location = /auth {
    internal;
    if ($http_authorization) { return 204; }
    return 401;
}
--- user_files
>>> login.txt
Please log in.
--- request eval: [ map {"$_ /api"} qw(GET OPTIONS GET OPTIONS OPTIONS GET) ]
--- more_headers eval: [ 'Authorization: yes', ('') x 4, "Authorization: yes\nX-Account: ann" ]
--- error_code eval: [ 429, 204, 401, 204, 429, 200 ]
--- response_headers eval
[ '!Retry-After', '$throttle_remaining: 2', '$throttle_remaining: 1', '', 'Retry-After: 20', '' ]
--- response_body_like eval: [ '', '', qr/\APlease log in\.$/, '', '', '' ]

=== Retry-After also covers an early rule that the refused request used up
--- http_config
throttle_token_bucket early rate=2r/h;
throttle_token_bucket late  rate=1r/m after_auth;
--- config
throttle early late;
--- request eval: [ ('GET /') x 2 ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval: [ '', "\$throttle_rule: late\nRetry-After: 1800" ]

=== but not one that has some left
--- http_config
throttle_token_bucket early rate=3r/h;
throttle_token_bucket late  rate=1r/m after_auth;
--- config
throttle early late;
--- request eval: [ ('GET /') x 2 ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60' ]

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
--- exchanges
GET /api [Authorization: first]  -> 200 [$throttle_remaining: 2]
GET /api [Authorization: second] -> 200 [$throttle_remaining: 0]
GET /api [Authorization: first]  -> 429 [Retry-After: 49170] [$throttle_rule: daily]
GET /api [Authorization: third]  -> 200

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
--- exchanges
2x GET /api [Authorization: ann] -> 200 [$throttle_rule: account]
GET /api [Authorization: ann]    -> 429
GET /api [Authorization: bob]    -> 200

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
--- exchanges
3x GET /api?from=a                   -> 401 [$throttle_rule: early]
GET /api?from=a                      -> 429 [$throttle_rule: early]
GET /api?from=b [Authorization: yes] -> 200 [$throttle_rule: late]
GET /api?from=b [Authorization: yes] -> 429 [$throttle_rule: late]

=== "satisfy any" does not let a request past the rule
--- http_config
throttle_token_bucket late rate=1r/m after_auth;
--- config
location /api { throttle late; satisfy any; allow 127.0.0.1; deny all; auth_request /auth; empty_gif; }
location = /auth { internal; return 401; }
--- exchanges
GET /api -> 200
GET /api -> 429

=== the rule is decided before try_files leaves the location
--- http_config
throttle_token_bucket late rate=1r/m after_auth;
--- config
location /files { throttle late; try_files /missing @app; }
location @app   { empty_gif; }
--- exchanges
GET /files -> 200
GET /files -> 429

=== "return" does not skip the rule
--- http_config
throttle_token_bucket late rate=1r/m after_auth;
--- config
location /return { throttle late; return 204; }
--- exchanges
GET /return -> 204
GET /return -> 429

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
--- exchanges eval
CORE::join '', map {<<"END"} qw(direct mapped)
2x GET /$_ [Authorization: ann] -> 200
GET /$_ [Authorization: ann]    -> 429 [Retry-After: 30]
GET /$_ [Authorization: bob]    -> 200
END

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
--- exchanges
GET /api [Authorization: yes] -> 429 [!Retry-After]
OPTIONS /api                  -> 204 [$throttle_remaining: 2]
GET /api                      -> 401 [$throttle_remaining: 1] "Please log in."
OPTIONS /api                  -> 204
OPTIONS /api                  -> 429 [Retry-After: 20]
GET /api [Authorization: yes] [X-Account: ann] -> 200

=== Retry-After also covers an early rule that the refused request used up
--- http_config
throttle_token_bucket early rate=2r/h;
throttle_token_bucket late  rate=1r/m after_auth;
--- config
throttle early late;
--- exchanges
GET / -> 200
GET / -> 429 [$throttle_rule: late] [Retry-After: 1800]

=== but not one that has some left
--- http_config
throttle_token_bucket early rate=3r/h;
throttle_token_bucket late  rate=1r/m after_auth;
--- config
throttle early late;
--- exchanges
GET / -> 200
GET / -> 429 [Retry-After: 60]

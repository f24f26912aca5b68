#!/usr/bin/env perl

# A CORS preflight that "return" answers meets lists but no rules.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

our $PREFLIGHT = "Origin: https://example.com\nAccess-Control-Request-Method: PUT";

run_blocks();

__DATA__

=== preflights spend no quota, and still pass once it is spent
--- http_config
throttle_fixed_window quota rate=2r/h key=$uri;
throttle_token_bucket late  rate=2r/h key=$uri after_auth;
--- config
location /one  { throttle quota;      if ($request_method = OPTIONS) { return 204; }    empty_gif; }
location /two  { throttle quota late; if ($request_method = OPTIONS) { return 204; }    empty_gif; }
location /text { throttle quota;      if ($request_method = OPTIONS) { return 200 OK; } empty_gif; }
--- request eval: [ map { ("OPTIONS /$_") x 3, ("GET /$_") x 2, "OPTIONS /$_", "GET /$_" } qw(one two text) ]
--- more_headers eval: [ (($::PREFLIGHT) x 3, '', '', $::PREFLIGHT, '') x 3 ]
--- error_code eval: [ map { ($_) x 3, 200, 200, $_, 429 } 204, 204, 200 ]

=== the same in a server block, where preflights earn no ban either
--- http_config
throttle_blacklist    banned;
throttle_token_bucket one rate=1r/m ban=banned ban_after=1r/m;
--- config
throttle one;
if ($request_method = OPTIONS) { return 204; }
--- request eval: [ ('OPTIONS /') x 3, 'GET /', 'GET /', 'OPTIONS /' ]
--- more_headers eval: [ ($::PREFLIGHT) x 3, '', '', $::PREFLIGHT ]
--- error_code eval: [ 204, 204, 204, 200, 429, 403 ]
--- response_headers eval: [ ('') x 5, '$throttle_status: BANNED' ]

=== a list's refusal of a preflight gets its error page
--- http_config
throttle_blacklist banned key=$http_x_user empty_key=reject;
--- config
location /api   { throttle banned; error_page 403 @sorry; return 204; }
location @sorry { return 403 sorry; }
--- request: OPTIONS /api
--- more_headers eval: $::PREFLIGHT
--- error_code: 403
--- response_body: sorry

=== only a true preflight is spared
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
location /api { throttle closed; return 204; }
--- request eval: [ ('OPTIONS /api') x 4, 'GET /api' ]
--- more_headers eval
[ $::PREFLIGHT, '', 'Origin: https://example.com', 'Access-Control-Request-Method: PUT', $::PREFLIGHT ]
--- error_code eval: [ 204, (429) x 4 ]

=== a preflight is no way round the rules to an upstream
--- http_config
throttle_token_bucket closed rate=0r/m;
server { listen $TEST_NGINX_BACKEND; return 200 upstream; }
--- config
location /api {
    throttle closed;
    error_page 302 412 418 = @app;
    location /api/proxied  { proxy_pass http://$TEST_NGINX_BACKEND; }
    location /api/teapot   { return 418; }
    location /api/redirect { return 302 /; }
    location /api/rewrite  { rewrite ^ / redirect; }
    location /api/after    { post_action @app; return 204; }
    location /api/ssi      { ssi on; default_type text/html; return 200 '<!--# include virtual="/app" -->'; }
    location /api/added    { add_after_body /app; default_type text/html; return 200; }
    location /api/empty    { ssi on; add_before_body /app; return 204; }
    location /api/text     { return 200 OK; }
}
location @app { proxy_pass http://$TEST_NGINX_BACKEND; }
location /app { proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ map {"OPTIONS /api/$_"} qw(proxied teapot redirect rewrite after ssi added empty text) ]
--- more_headers eval: [ ($::PREFLIGHT) x 8, "$::PREFLIGHT\nIf-Match: none" ]
--- error_code eval: [ (429) x 7, 204, 412 ]
--- response_headers eval: [ ('') x 8, 'Content-Type: text/html' ]

=== a preflight that ends in an error page is counted there
--- http_config
throttle_token_bucket failures rate=1r/m;
--- config
location /api   { deny all; error_page 403 = @login; }
location @login { throttle failures; return 200 login; }
--- request eval: [ ('OPTIONS /api') x 2 ]
--- more_headers eval: $::PREFLIGHT
--- error_code eval: [ 200, 429 ]

#!/usr/bin/env perl

# A CORS preflight that "return" answers meets lists but no rules.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

our $ASKS = '[Origin: https://example.com] [Access-Control-Request-Method: PUT]';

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
--- exchanges eval
CORE::join '', map {<<"END"} [ one => 204 ], [ two => 204 ], [ text => 200 ]
3x OPTIONS /$_->[0] $::ASKS -> $_->[1]
2x GET /$_->[0]             -> 200
OPTIONS /$_->[0] $::ASKS    -> $_->[1]
GET /$_->[0]                -> 429
END

=== the same in a server block, where preflights earn no ban either
--- http_config
throttle_blacklist    banned;
throttle_token_bucket one rate=1r/m ban=banned ban_after=1r/m;
--- config
throttle one;
if ($request_method = OPTIONS) { return 204; }
--- exchanges eval
<<"END"
3x OPTIONS / $::ASKS -> 204
GET /                -> 200
GET /                -> 429
OPTIONS / $::ASKS    -> 403 [\$throttle_status: BANNED]
END

=== a list's refusal of a preflight gets its error page
--- http_config
throttle_blacklist banned key=$http_x_user empty_key=reject;
--- config
location /api   { throttle banned; error_page 403 @sorry; return 204; }
location @sorry { return 403 sorry; }
--- exchanges eval
qq{OPTIONS /api $::ASKS -> 403 "sorry"}

=== only a true preflight is spared
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
location /api { throttle closed; return 204; }
--- exchanges eval
<<"END"
OPTIONS /api $::ASKS                               -> 204
OPTIONS /api                                       -> 429
OPTIONS /api [Origin: https://example.com]         -> 429
OPTIONS /api [Access-Control-Request-Method: PUT]  -> 429
GET /api $::ASKS                                   -> 429
END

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
--- exchanges eval
CORE::join "\n", (map {"OPTIONS /api/$_ $::ASKS -> 429"} qw(proxied teapot redirect rewrite after ssi added)),
    "OPTIONS /api/empty $::ASKS -> 204",
    "OPTIONS /api/text $::ASKS [If-Match: none] -> 412 [Content-Type: text/html]"

=== a preflight that ends in an error page is counted there
--- http_config
throttle_token_bucket failures rate=1r/m;
--- config
location /api   { deny all; error_page 403 = @login; }
location @login { throttle failures; return 200 login; }
--- exchanges eval
<<"END"
OPTIONS /api $::ASKS -> 200
OPTIONS /api $::ASKS -> 429
END

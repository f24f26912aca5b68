#!/usr/bin/env perl

# The "throttle" directive: which rules apply where.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== a rule that is declared but not applied limits nothing
--- http_config
throttle_token_bucket one rate=1r/m;
--- exchanges
3x GET / -> 200 [!$throttle_status]

=== a rule in a location leaves the other locations alone
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /limited { throttle one; empty_gif; }
--- exchanges
GET /limited -> 200
GET /limited -> 429
GET /        -> 200

=== a rule at the http level reaches every location, and may be declared after its use
--- http_config
throttle two;
throttle_token_bucket two rate=2r/m zone=late;
throttle_zone late 64k;
--- config
location /outer { location /outer/inner { empty_gif; } }
--- exchanges
GET /            -> 200
GET /outer/inner -> 200
GET /outer/inner -> 429

=== locations that name the same rule share its count
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
location /a { throttle two; empty_gif; }
location /b { throttle two; empty_gif; }
--- exchanges
GET /a -> 200
GET /b -> 200
GET /a -> 429
GET /b -> 429

=== rules with the same key and rate count apart
--- http_config
throttle_token_bucket a rate=1r/m;
throttle_token_bucket b rate=1r/m;
--- config
location /a { throttle a; empty_gif; }
location /b { throttle b; empty_gif; }
--- exchanges
GET /a -> 200
GET /b -> 200
GET /a -> 429 [$throttle_rule: a]
GET /b -> 429 [$throttle_rule: b]

=== each virtual server has its own rules
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; server_name limited.example; throttle one; return 204; }
server { listen $TEST_NGINX_BACKEND; server_name free.example; return 204; }
--- config
location /site { proxy_set_header Host $arg_host; proxy_pass http://$TEST_NGINX_BACKEND; }
--- exchanges
GET /site?host=limited.example -> 204
GET /site?host=limited.example -> 429
2x GET /site?host=free.example -> 204

=== an answer from the cache is charged too
--- http_config
throttle_token_bucket two rate=2r/m;
proxy_cache_path pages_cache keys_zone=pages:64k;
server { listen $TEST_NGINX_BACKEND; return 200; }
--- config
location /cached {
    throttle two;
    proxy_pass http://$TEST_NGINX_BACKEND;
    proxy_cache pages;
    proxy_cache_valid 1h;
    add_header X-Cache $upstream_cache_status;
}
--- exchanges
GET /cached -> 200 [X-Cache: MISS]
GET /cached -> 200 [X-Cache: HIT]
GET /cached -> 429

=== levels add up
--- http_config
throttle_token_bucket in_http     rate=1r/m key=$arg_h;
throttle_token_bucket in_server   rate=1r/m key=$arg_s;
throttle_token_bucket in_location rate=1r/m key=$arg_l;
throttle_token_bucket in_nested   rate=1r/m key=$arg_n;
throttle in_http;
--- config
throttle in_server;
location /a {
    throttle in_location;
    location /a/b { throttle in_nested; empty_gif; }
}
--- exchanges
GET /a/b?h=1&s=1&l=1&n=1 -> 200
GET /a/b?h=1&s=2&l=2&n=2 -> 429 [$throttle_rule: in_http]
GET /a/b?h=2&s=1&l=2&n=2 -> 429 [$throttle_rule: in_server]
GET /a/b?h=2&s=2&l=1&n=2 -> 429 [$throttle_rule: in_location]
GET /a/b?h=2&s=2&l=2&n=1 -> 429 [$throttle_rule: in_nested]
GET /a/b?h=2&s=2&l=2&n=2 -> 200

=== the directive takes several names, and may repeat
--- http_config
throttle_token_bucket a rate=1r/m key=$arg_a;
throttle_token_bucket b rate=1r/m key=$arg_b;
throttle_token_bucket c rate=1r/m key=$arg_c;
--- config
throttle a b;
throttle c;
--- exchanges
GET /?a=1&b=1&c=1 -> 200
GET /?a=1&b=2&c=2 -> 429 [$throttle_rule: a]
GET /?a=2&b=1&c=2 -> 429 [$throttle_rule: b]
GET /?a=2&b=2&c=1 -> 429 [$throttle_rule: c]

=== a rule named at two levels charges once
--- http_config
throttle_token_bucket ten rate=10r/m;
--- config
throttle ten;
location /again { throttle ten; empty_gif; }
--- exchanges
GET /again -> 200 [$throttle_remaining: 9]
GET /again -> 200 [$throttle_remaining: 8]

=== -NAME drops one inherited rule, in nested locations too, and keeps the rest
--- http_config
throttle_token_bucket one   rate=1r/m;
throttle_token_bucket three rate=3r/m;
--- config
throttle one three;
location /a {
    throttle -one;
    empty_gif;
    location /a/b { empty_gif; }
}
--- exchanges
GET /    -> 200
GET /    -> 429 [$throttle_rule: one]
GET /a   -> 200
GET /a/b -> 200
GET /a   -> 429 [$throttle_rule: three]

=== off drops every inherited rule, and a nested location can take one back
--- http_config
throttle_token_bucket a rate=1r/m;
throttle_token_bucket b rate=1r/h;
throttle a;
--- config
throttle b;
location /free {
    throttle off;
    empty_gif;
    location /free/not { throttle a; empty_gif; }
}
--- exchanges
2x GET /free  -> 200 [!$throttle_status]
GET /         -> 200
GET /free     -> 200
GET /free/not -> 429 [$throttle_rule: a]

=== a rule named in the block that drops it, or drops all, still applies
--- http_config
throttle_token_bucket outer rate=0r/m;
throttle_token_bucket own   rate=1r/m key=$uri;
--- config
throttle outer own;
location /off-first  { throttle off; throttle own; empty_gif; }
location /off-last   { throttle own; throttle off; empty_gif; }
location /minus-last { throttle own; throttle -own -outer; empty_gif; }
--- exchanges
GET /off-first  -> 200
GET /off-first  -> 429 [$throttle_rule: own]
GET /off-last   -> 200
GET /off-last   -> 429 [$throttle_rule: own]
GET /minus-last -> 200
GET /minus-last -> 429 [$throttle_rule: own]

=== "if" and "limit_except" blocks keep their location's rules
--- http_config
throttle_token_bucket one rate=1r/m key=$uri;
--- config
location /if     { throttle one; if ($arg_x) { expires 1h; } empty_gif; }
location /except { throttle one; limit_except POST { allow all; } }
--- user_files
>>> except
a file
--- exchanges
GET /if?x=1 -> 200 [Cache-Control: max-age=3600]
GET /if?x=1 -> 429
GET /except -> 200
GET /except -> 429

=== 32 rules apply in one location
--- http_config eval
CORE::join '', map {"throttle_token_bucket r$_ rate=@{[ 34 - $_ ]}r/m; throttle r$_;\n"} 1 .. 32
--- exchanges
2x GET / -> 200 [$throttle_rule: r32]
GET /    -> 429 [$throttle_rule: r32]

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
--- request eval: [ ('GET /') x 3 ]
--- error_code eval: [ 200, 200, 200 ]
--- response_headers eval: [ ('!$throttle_status') x 3 ]

=== a rule in a location leaves the other locations alone
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
location /limited { throttle one; empty_gif; }
--- request eval: [ ('GET /limited') x 2, 'GET /' ]
--- error_code eval: [ 200, 429, 200 ]

=== a rule at the http level reaches every location, and may be declared after its use
--- http_config
throttle two;
throttle_token_bucket two rate=2r/m zone=late;
throttle_zone late 64k;
--- config
location /outer { location /outer/inner { empty_gif; } }
--- request eval: [ 'GET /', ('GET /outer/inner') x 2 ]
--- error_code eval: [ 200, 200, 429 ]

=== locations that name the same rule share its count
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
location /a { throttle two; empty_gif; }
location /b { throttle two; empty_gif; }
--- request eval: [ 'GET /a', 'GET /b', 'GET /a', 'GET /b' ]
--- error_code eval: [ 200, 200, 429, 429 ]

=== rules with the same key and rate count apart
--- http_config
throttle_token_bucket a rate=1r/m;
throttle_token_bucket b rate=1r/m;
--- config
location /a { throttle a; empty_gif; }
location /b { throttle b; empty_gif; }
--- request eval: [ 'GET /a', 'GET /b', 'GET /a', 'GET /b' ]
--- error_code eval: [ 200, 200, 429, 429 ]
--- response_headers eval: [ '', '', '$throttle_rule: a', '$throttle_rule: b' ]

=== each virtual server has its own rules
--- http_config
throttle_token_bucket one rate=1r/m;
server { listen $TEST_NGINX_BACKEND; server_name limited.example; throttle one; return 204; }
server { listen $TEST_NGINX_BACKEND; server_name free.example; return 204; }
--- config
location /site { proxy_set_header Host $arg_host; proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ ('GET /site?host=limited.example') x 2, ('GET /site?host=free.example') x 2 ]
--- error_code eval: [ 204, 429, 204, 204 ]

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
--- request eval: [ ('GET /cached') x 3 ]
--- error_code eval: [ 200, 200, 429 ]
--- response_headers eval: [ 'X-Cache: MISS', 'X-Cache: HIT', '' ]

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
--- request eval
[ 'GET /a/b?h=1&s=1&l=1&n=1', 'GET /a/b?h=1&s=2&l=2&n=2', 'GET /a/b?h=2&s=1&l=2&n=2', 'GET /a/b?h=2&s=2&l=1&n=2',
  'GET /a/b?h=2&s=2&l=2&n=1', 'GET /a/b?h=2&s=2&l=2&n=2' ]
--- error_code eval: [ 200, (429) x 4, 200 ]
--- response_headers eval
[ '', '$throttle_rule: in_http', '$throttle_rule: in_server', '$throttle_rule: in_location',
  '$throttle_rule: in_nested', '' ]

=== the directive takes several names, and may repeat
--- http_config
throttle_token_bucket a rate=1r/m key=$arg_a;
throttle_token_bucket b rate=1r/m key=$arg_b;
throttle_token_bucket c rate=1r/m key=$arg_c;
--- config
throttle a b;
throttle c;
--- request eval: [ 'GET /?a=1&b=1&c=1', 'GET /?a=1&b=2&c=2', 'GET /?a=2&b=1&c=2', 'GET /?a=2&b=2&c=1' ]
--- error_code eval: [ 200, 429, 429, 429 ]
--- response_headers eval: [ '', '$throttle_rule: a', '$throttle_rule: b', '$throttle_rule: c' ]

=== a rule named at two levels charges once
--- http_config
throttle_token_bucket ten rate=10r/m;
--- config
throttle ten;
location /again { throttle ten; empty_gif; }
--- request eval: [ ('GET /again') x 2 ]
--- error_code eval: [ 200, 200 ]
--- response_headers eval: [ '$throttle_remaining: 9', '$throttle_remaining: 8' ]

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
--- request eval: [ 'GET /', 'GET /', 'GET /a', 'GET /a/b', 'GET /a' ]
--- error_code eval: [ 200, 429, 200, 200, 429 ]
--- response_headers eval: [ '', '$throttle_rule: one', '', '', '$throttle_rule: three' ]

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
--- request eval: [ ('GET /free') x 2, 'GET /', 'GET /free', 'GET /free/not' ]
--- error_code eval: [ (200) x 4, 429 ]
--- response_headers eval: [ ('!$throttle_status') x 2, '', '', '$throttle_rule: a' ]

=== a rule named in the block that drops it, or drops all, still applies
--- http_config
throttle_token_bucket outer rate=0r/m;
throttle_token_bucket own   rate=1r/m key=$uri;
--- config
throttle outer own;
location /off-first  { throttle off; throttle own; empty_gif; }
location /off-last   { throttle own; throttle off; empty_gif; }
location /minus-last { throttle own; throttle -own -outer; empty_gif; }
--- request eval: [ ('GET /off-first') x 2, ('GET /off-last') x 2, ('GET /minus-last') x 2 ]
--- error_code eval: [ 200, 429, 200, 429, 200, 429 ]
--- response_headers eval: [ '', '$throttle_rule: own', '', '$throttle_rule: own', '', '$throttle_rule: own' ]

=== "if" and "limit_except" blocks keep their location's rules
--- http_config
throttle_token_bucket one rate=1r/m key=$uri;
--- config
location /if     { throttle one; if ($arg_x) { expires 1h; } empty_gif; }
location /except { throttle one; limit_except POST { allow all; } }
--- user_files
>>> except
a file
--- request eval: [ ('GET /if?x=1') x 2, ('GET /except') x 2 ]
--- error_code eval: [ 200, 429, 200, 429 ]
--- response_headers eval: [ 'Cache-Control: max-age=3600', '', '', '' ]

=== 32 rules apply in one location
--- http_config eval
CORE::join '', map {"throttle_token_bucket r$_ rate=@{[ 34 - $_ ]}r/m; throttle r$_;\n"} 1 .. 32
--- request eval: [ ('GET /') x 3 ]
--- error_code eval: [ 200, 200, 429 ]
--- response_headers eval: [ ('$throttle_rule: r32') x 3 ]

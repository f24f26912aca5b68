#!/usr/bin/env perl

# A refusal is for one client, so no cache may store it. The test's own server is a cache that
# keeps any answer for a minute, and the server behind it has the rules.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks  qw(run_blocks);
use Test::Throttle::Sandbox qw(new_folder);

our $CACHE = <<'CONF';
location ~ . {
    proxy_pass        http://$TEST_NGINX_BACKEND;
    proxy_cache       front;
    proxy_cache_valid any 1m;
    proxy_pass_header X-Accel-Expires;
}
CONF

# A server that refuses requests with "X-Bad: 1". Its /origin stands for an application's error page.
sub behind_cache {
    my ($directives) = @_;
    my $folder       = new_folder();
    return "proxy_cache_path $folder/cache keys_zone=front:1m;\n" . <<'CONF' . "$directives\n}";
throttle_token_bucket closed rate=0r/m if=$http_x_bad;
throttle_blacklist    banned key=$http_x_user empty_key=reject if=$http_x_bad;
server {
    listen $TEST_NGINX_BACKEND;
    root html;
    location /origin {
        add_header Cache-Control     "public, max-age=600";
        add_header Expires           "Thu, 31 Dec 2037 23:55:55 GMT";
        add_header X-Accel-Expires   600;
        add_header CDN-Cache-Control max-age=600;
        add_header Surrogate-Control max-age=600;
        return 200 sorry;
    }
CONF
}

run_blocks();

__DATA__

=== a rule's and a list's refusals do not reach other clients, and passes are cached as before
--- http_config eval
::behind_cache(<<'CONF')
location /rule   { throttle closed; empty_gif; }
location /list   { throttle banned; empty_gif; }
location /return { throttle closed; return 200; }
CONF
--- config eval: $::CACHE
--- request eval: [ map { ("GET /$_") x 3 } qw(rule list return) ]
--- more_headers eval: [ ('X-Bad: 1', '', 'X-Bad: 1') x 3 ]
--- error_code eval: [ map { ($_, 200, 200) } 429, 403, 429 ]
--- response_headers eval: [ ('Cache-Control: no-store', '!Cache-Control', '') x 3 ]

=== nor do those that error_page shapes, whatever their status
--- http_config eval
::behind_cache(<<'CONF')
expires 1h;
location /file     { throttle closed; error_page 429 /sorry.txt;          empty_gif; }
location /return   { throttle closed; error_page 429 @json;               empty_gif; }
location /upstream { throttle closed; error_page 429 /proxied;            empty_gif; }
location /ok       { throttle closed; error_page 429 =200 /sorry.txt;     empty_gif; }
location /handed   { throttle closed; error_page 429 = /proxied;          empty_gif; }
location /away     { throttle banned; error_page 403 https://example.com; empty_gif; }
location /captcha  { throttle closed; error_page 429 = @captcha;          empty_gif; }
location @json     { return 429 '{}'; }
location @captcha  { return 302 https://example.com; }
location /proxied  { proxy_pass http://$TEST_NGINX_BACKEND/origin; proxy_pass_header X-Accel-Expires; }
CONF
--- config eval: $::CACHE
--- user_files
>>> sorry.txt
Sorry.
--- request eval: [ map { ("GET /$_") x 2 } qw(away captcha file handed ok return upstream) ]
--- more_headers eval: [ ('X-Bad: 1', '') x 7 ]
--- error_code eval: [ map { ($_, 200) } 302, 302, 429, 200, 200, 429, 429 ]
--- response_headers eval
[ ("Cache-Control: no-store\n!Expires\n!X-Accel-Expires\n!CDN-Cache-Control\n!Surrogate-Control",
   "Content-Type: image/gif\nCache-Control: max-age=3600") x 7 ]

=== "add_header always" cannot make a refusal cacheable, and its other headers stay
--- http_config eval
::behind_cache(<<'CONF')
add_header cache-control               "public, max-age=600" always;
add_header X-Accel-Expires             600 always;
add_header Access-Control-Allow-Origin * always;
location /rule { throttle closed; empty_gif; }
CONF
--- config eval: $::CACHE
--- request eval: [ ('GET /rule') x 2 ]
--- more_headers eval: [ 'X-Bad: 1', '' ]
--- error_code eval: [ 429, 200 ]
--- response_headers eval
[ "Cache-Control: no-store\n!X-Accel-Expires\nAccess-Control-Allow-Origin: *",
  "Cache-Control: public, max-age=600\nX-Accel-Expires: 600" ]

=== an error that is not ours, and a dry run, keep their own headers
--- http_config
throttle_token_bucket trial rate=0r/m dry_run;
--- config
throttle trial;
add_header Cache-Control max-age=60 always;
location /missing { error_page 404 429 /; }
--- request eval: [ 'GET /', 'GET /missing' ]
--- error_code eval: [ 200, 404 ]
--- response_headers eval: [ ('Cache-Control: max-age=60') x 2 ]

=== an open breaker
--- http_config
throttle_breaker app min_requests=1;
server { listen $TEST_NGINX_BACKEND; return 500; }
--- config
location /app { throttle app; proxy_pass http://$TEST_NGINX_BACKEND; }
--- request eval: [ ('GET /app') x 2 ]
--- error_code eval: [ 500, 503 ]
--- response_headers eval: [ '!Cache-Control', 'Cache-Control: no-store' ]

=== the 503 of a rule whose Redis is out of reach, through an error page for that status
--- http_config
throttle_redis        fleet redis://$TEST_NGINX_BACKEND on_failure=deny;
throttle_token_bucket shared rate=1r/m redis=fleet;
--- config
location /app  { throttle shared; error_page 503 =200 /page; empty_gif; }
location /page { expires 1h; return 200 sorry; }
--- request: GET /app
--- error_code: 200
--- response_headers
Cache-Control: no-store
!Expires
!Retry-After
--- response_body: sorry

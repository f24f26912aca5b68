#!/usr/bin/env perl

# The default key: $throttle_client, realip and subnet=.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== forged headers do not change the client
--- http_config
throttle_token_bucket perip rate=1r/m;
--- config
throttle perip;
--- request eval: [ ('GET /') x 4 ]
--- more_headers eval: [ '', 'X-Forwarded-For: 192.0.2.1', 'X-Real-IP: 192.0.2.2', 'Forwarded: for=192.0.2.3' ]
--- error_code eval: [ 200, 429, 429, 429 ]
--- response_headers eval: [ ('$throttle_client: 127.0.0.1') x 4 ]

=== behind a trusted proxy, what the client put in X-Forwarded-For is ignored
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Forwarded-For;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- request eval: [ ('GET /') x 3 ]
--- more_headers eval: [ map {"X-Forwarded-For: $_"} '192.0.2.1', '198.51.100.7, 192.0.2.1', '192.0.2.2' ]
--- error_code eval: [ 200, 429, 200 ]
--- response_headers eval: [ ('$throttle_client: 192.0.2.1') x 2, '' ]

=== a location's own realip settings apply, also before "return"
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
--- config
throttle perip;
location /content { set_real_ip_from 127.0.0.1; empty_gif; }
location /return  { set_real_ip_from 127.0.0.1; return 200 $throttle_client; }
--- request eval: [ ('GET /content') x 2, ('GET /return') x 2, 'GET /content' ]
--- more_headers eval: [ map {"X-Real-IP: $_"} qw(192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.1 192.0.2.3) ]
--- error_code eval: [ 200, 200, 200, 429, 429 ]
--- response_headers eval: [ '$throttle_client: 192.0.2.1', ('') x 4 ]
--- response_body eval: [ qr/^GIF/, qr/^GIF/, '192.0.2.3', (qr/<title>429/) x 2 ]

=== $throttle_client, read before a location's realip, is not remembered
--- http_config
throttle_token_bucket perip rate=1r/m key=user-$throttle_client;
real_ip_header X-Real-IP;
--- config
set $early $throttle_client;
location /late { throttle perip; set_real_ip_from 127.0.0.1; empty_gif; }
--- request eval: [ ('GET /late') x 2 ]
--- more_headers eval: [ 'X-Real-IP: 192.0.2.1', 'X-Real-IP: 192.0.2.2' ]
--- error_code eval: [ 200, 200 ]
--- response_headers eval: [ '$throttle_client: 192.0.2.1', '$throttle_client: 192.0.2.2' ]

=== a new address in the same /64 is the same client
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- request eval: [ ('GET /') x 3 ]
--- more_headers eval: [ map {"X-Real-IP: $_"} qw(2001:db8:0:1::1 2001:DB8:0:1:ffff:ffff:ffff:ffff 2001:db8::1) ]
--- error_code eval: [ 200, 429, 200 ]
--- response_headers eval: [ ('$throttle_client: 2001:db8:0:1::/64') x 2, '$throttle_client: 2001:db8::/64' ]

=== a mapped IPv4 address is that IPv4 address, and no other IPv6 address is
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- request eval: [ ('GET /') x 5 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(::ffff:192.0.2.1 192.0.2.1 ::ffff:192.0.2.2 c000:201:: 0:0:c000:201::) ]
--- error_code eval: [ 200, 429, 200, 200, 200 ]
--- response_headers eval: [ '$throttle_client: 192.0.2.1', ('') x 4 ]

=== a client behind NAT64 is its IPv4 address
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- request eval: [ ('GET /') x 6 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    64:ff9b::192.0.2.1 64:ff9b::192.0.2.2 192.0.2.1 64:ff9b:1:a::192.0.2.2 64:ff9b:1:0:c0:2:100:0 64:ff9b:1:0:c0:2:200:0
) ]
--- error_code eval: [ 200, 200, 429, 429, 200, 200 ]
--- response_headers eval
[ '$throttle_client: 192.0.2.1', '$throttle_client: 192.0.2.2', '', '$throttle_client: 192.0.2.2',
  '$throttle_client: 64:ff9b:1:0:c0:2:100:0', '' ]

=== a tunnel's host is one client, and spends neither its neighbours' count nor an IPv4 address's
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- request eval: [ ('GET /') x 8 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    2002:c000:201:1::1 2002:c000:201:2::1 2001:0:4136:e378:8000:63bf:3fff:fdfe 2001:0:5ef5:79fd:0:1234:3fff:fdfe
    2001:0:4136:e378:8000:63bf:3fff:fdfd ::192.0.2.1 ::192.0.2.2 192.0.2.1
) ]
--- error_code eval: [ 200, 429, 200, 429, (200) x 4 ]
--- response_headers eval: [ '$throttle_client: 2002:c000:201::/48', '', '$throttle_client: 2001::3fff:fdfe', ('') x 5 ]

=== lists know a client behind NAT64, and a tunnel passes no IPv4 whitelist
--- http_config
throttle_blacklist banned file=../html/banned.txt;
throttle_whitelist office file=../html/office.txt;
throttle_token_bucket closed rate=0r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle banned office closed;
--- user_files
>>> banned.txt
198.51.100.0/24
64:ff9b::203.0.113.7
>>> office.txt
192.0.2.1
64:ff9b::/96
--- request eval: [ ('GET /') x 7 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    64:ff9b::198.51.100.9 203.0.113.7 64:ff9b::192.0.2.1 192.0.2.2 2002:c000:201::1 2001:0:4136:e378:8000:63bf:3fff:fdfe
    ::192.0.2.1
) ]
--- error_code eval: [ 403, 403, 200, (429) x 4 ]

=== subnet= groups addresses, on any bit
--- http_config
throttle_token_bucket net rate=1r/m subnet=23,47;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle net;
--- request eval: [ ('GET /') x 7 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    10.0.2.1 10.0.3.255 ::ffff:10.0.2.9 10.0.1.255 2001:db8:2::1 2001:db8:3:ffff::1 2001:db8:1:ffff::1
) ]
--- error_code eval: [ 200, 429, 429, 200, 200, 429, 200 ]
--- response_headers eval: [ '$throttle_client: 10.0.2.1', ('') x 6 ]

=== subnet=24 keeps /64 for IPv6, and subnet=32,128 tells every address apart
--- http_config
throttle_token_bucket wide   rate=1r/m subnet=24;
throttle_token_bucket narrow rate=1r/m subnet=32,128;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
location /wide   { throttle wide;   empty_gif; }
location /narrow { throttle narrow; empty_gif; }
--- request eval: [ ('GET /wide') x 5, ('GET /narrow') x 3 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    192.0.2.1 192.0.2.200 2001:db8::1 2001:db8::2 2001:db8:0:1::1 2001:db8::1 2001:db8::2 2001:db8::2
) ]
--- error_code eval: [ 200, 429, 200, 429, 200, 200, 200, 429 ]

=== the clients of a unix socket are one client
--- http_config
throttle_token_bucket perip rate=1r/m;
server {
    listen unix:$TEST_NGINX_SERVER_ROOT/backend.sock;
    location / { throttle perip; return 200 $throttle_client; }
}
--- config
location /unix { proxy_pass http://unix:$TEST_NGINX_SERVER_ROOT/backend.sock:; }
--- request eval: [ ('GET /unix') x 2 ]
--- error_code eval: [ 200, 429 ]
--- response_body eval: [ 'unix:', qr/<title>429/ ]

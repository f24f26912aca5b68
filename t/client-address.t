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
--- exchanges
GET /                              -> 200 [$throttle_client: 127.0.0.1]
GET / [X-Forwarded-For: 192.0.2.1] -> 429 [$throttle_client: 127.0.0.1]
GET / [X-Real-IP: 192.0.2.2]       -> 429 [$throttle_client: 127.0.0.1]
GET / [Forwarded: for=192.0.2.3]   -> 429 [$throttle_client: 127.0.0.1]

=== behind a trusted proxy, what the client put in X-Forwarded-For is ignored
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Forwarded-For;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- exchanges
GET / [X-Forwarded-For: 192.0.2.1]               -> 200 [$throttle_client: 192.0.2.1]
GET / [X-Forwarded-For: 198.51.100.7, 192.0.2.1] -> 429 [$throttle_client: 192.0.2.1]
GET / [X-Forwarded-For: 192.0.2.2]               -> 200

=== a location's own realip settings apply, also before "return"
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
--- config
throttle perip;
location /content { set_real_ip_from 127.0.0.1; empty_gif; }
location /return  { set_real_ip_from 127.0.0.1; return 200 $throttle_client; }
--- exchanges
GET /content [X-Real-IP: 192.0.2.1] -> 200 [$throttle_client: 192.0.2.1]
GET /content [X-Real-IP: 192.0.2.2] -> 200
GET /return [X-Real-IP: 192.0.2.3]  -> 200 "192.0.2.3"
GET /return [X-Real-IP: 192.0.2.1]  -> 429
GET /content [X-Real-IP: 192.0.2.3] -> 429

=== $throttle_client, read before a location's realip, is not remembered
--- http_config
throttle_token_bucket perip rate=1r/m key=user-$throttle_client;
real_ip_header X-Real-IP;
--- config
set $early $throttle_client;
location /late { throttle perip; set_real_ip_from 127.0.0.1; empty_gif; }
--- exchanges
GET /late [X-Real-IP: 192.0.2.1] -> 200 [$throttle_client: 192.0.2.1]
GET /late [X-Real-IP: 192.0.2.2] -> 200 [$throttle_client: 192.0.2.2]

=== a new address in the same /64 is the same client
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- exchanges
GET / [X-Real-IP: 2001:db8:0:1::1]                  -> 200 [$throttle_client: 2001:db8:0:1::/64]
GET / [X-Real-IP: 2001:DB8:0:1:ffff:ffff:ffff:ffff] -> 429 [$throttle_client: 2001:db8:0:1::/64]
GET / [X-Real-IP: 2001:db8::1]                      -> 200 [$throttle_client: 2001:db8::/64]

=== a mapped IPv4 address is that IPv4 address, and no other IPv6 address is
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- exchanges
GET / [X-Real-IP: ::ffff:192.0.2.1] -> 200 [$throttle_client: 192.0.2.1]
GET / [X-Real-IP: 192.0.2.1]        -> 429
GET / [X-Real-IP: ::ffff:192.0.2.2] -> 200
GET / [X-Real-IP: c000:201::]       -> 200
GET / [X-Real-IP: 0:0:c000:201::]   -> 200

=== a client behind NAT64 is its IPv4 address
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- exchanges
GET / [X-Real-IP: 64:ff9b::192.0.2.1]       -> 200 [$throttle_client: 192.0.2.1]
GET / [X-Real-IP: 64:ff9b::192.0.2.2]       -> 200 [$throttle_client: 192.0.2.2]
GET / [X-Real-IP: 192.0.2.1]                -> 429
GET / [X-Real-IP: 64:ff9b:1:a::192.0.2.2]   -> 429 [$throttle_client: 192.0.2.2]
GET / [X-Real-IP: 64:ff9b:1:0:c0:2:100:0]   -> 200 [$throttle_client: 64:ff9b:1:0:c0:2:100:0]
GET / [X-Real-IP: 64:ff9b:1:0:c0:2:200:0]   -> 200

=== a tunnel's host is one client, and spends neither its neighbours' count nor an IPv4 address's
--- http_config
throttle_token_bucket perip rate=1r/m;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle perip;
--- exchanges
GET / [X-Real-IP: 2002:c000:201:1::1]                   -> 200 [$throttle_client: 2002:c000:201::/48]
GET / [X-Real-IP: 2002:c000:201:2::1]                   -> 429
GET / [X-Real-IP: 2001:0:4136:e378:8000:63bf:3fff:fdfe] -> 200 [$throttle_client: 2001::3fff:fdfe]
GET / [X-Real-IP: 2001:0:5ef5:79fd:0:1234:3fff:fdfe]    -> 429
GET / [X-Real-IP: 2001:0:4136:e378:8000:63bf:3fff:fdfd] -> 200
GET / [X-Real-IP: ::192.0.2.1]                          -> 200
GET / [X-Real-IP: ::192.0.2.2]                          -> 200
GET / [X-Real-IP: 192.0.2.1]                            -> 200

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
--- exchanges
GET / [X-Real-IP: 64:ff9b::198.51.100.9]                -> 403
GET / [X-Real-IP: 203.0.113.7]                          -> 403
GET / [X-Real-IP: 64:ff9b::192.0.2.1]                   -> 200
GET / [X-Real-IP: 192.0.2.2]                            -> 429
GET / [X-Real-IP: 2002:c000:201::1]                     -> 429
GET / [X-Real-IP: 2001:0:4136:e378:8000:63bf:3fff:fdfe] -> 429
GET / [X-Real-IP: ::192.0.2.1]                          -> 429

=== subnet= groups addresses, on any bit
--- http_config
throttle_token_bucket net rate=1r/m subnet=23,47;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle net;
--- exchanges
GET / [X-Real-IP: 10.0.2.1]           -> 200 [$throttle_client: 10.0.2.1]
GET / [X-Real-IP: 10.0.3.255]         -> 429
GET / [X-Real-IP: ::ffff:10.0.2.9]    -> 429
GET / [X-Real-IP: 10.0.1.255]         -> 200
GET / [X-Real-IP: 2001:db8:2::1]      -> 200
GET / [X-Real-IP: 2001:db8:3:ffff::1] -> 429
GET / [X-Real-IP: 2001:db8:1:ffff::1] -> 200

=== subnet=24 keeps /64 for IPv6, and subnet=32,128 tells every address apart
--- http_config
throttle_token_bucket wide   rate=1r/m subnet=24;
throttle_token_bucket narrow rate=1r/m subnet=32,128;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
location /wide   { throttle wide;   empty_gif; }
location /narrow { throttle narrow; empty_gif; }
--- exchanges
GET /wide [X-Real-IP: 192.0.2.1]       -> 200
GET /wide [X-Real-IP: 192.0.2.200]     -> 429
GET /wide [X-Real-IP: 2001:db8::1]     -> 200
GET /wide [X-Real-IP: 2001:db8::2]     -> 429
GET /wide [X-Real-IP: 2001:db8:0:1::1] -> 200
GET /narrow [X-Real-IP: 2001:db8::1]   -> 200
GET /narrow [X-Real-IP: 2001:db8::2]   -> 200
GET /narrow [X-Real-IP: 2001:db8::2]   -> 429

=== the clients of a unix socket are one client
--- http_config
throttle_token_bucket perip rate=1r/m;
server {
    listen unix:$TEST_NGINX_SERVER_ROOT/backend.sock;
    location / { throttle perip; return 200 $throttle_client; }
}
--- config
location /unix { proxy_pass http://unix:$TEST_NGINX_SERVER_ROOT/backend.sock:; }
--- exchanges
GET /unix -> 200 "unix:"
GET /unix -> 429

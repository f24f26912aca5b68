#!/usr/bin/env perl

# Whose count a request goes to: key=, empty_key= and if=.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== each value of the key has its own count, and letter case matters
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_user;
--- config
throttle user;
--- request eval: [ ('GET /?user=ann') x 2, 'GET /?user=bob', 'GET /?user=Ann', 'GET /?user=anna' ]
--- error_code eval: [ 200, 429, 200, 200, 200 ]

=== a key may mix text and variables
--- http_config
throttle_token_bucket pair rate=1r/m "key=${request_method} of $uri";
--- config
throttle pair;
--- request eval: [ 'GET /a', 'GET /b', 'HEAD /a', 'GET /a' ]
--- error_code eval: [ 200, 200, 200, 429 ]

=== a key of plain text is one count for all clients
--- http_config
throttle_token_bucket site rate=2r/m key=all;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle site;
--- request eval: [ ('GET /') x 3 ]
--- more_headers eval: [ 'X-Real-IP: 192.0.2.1', 'X-Real-IP: 192.0.2.2', 'X-Real-IP: 192.0.2.3' ]
--- error_code eval: [ 200, 200, 429 ]

=== a key may be binary, or come from a map, a capture or "set"
--- http_config
map $arg_user $team { ann red; bob red; default blue; }
throttle_token_bucket binary   rate=1r/m key=$binary_remote_addr;
throttle_token_bucket mapped   rate=1r/m key=$team;
throttle_token_bucket captured rate=1r/m key=$item;
throttle_token_bucket assigned rate=1r/m key=$chosen;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
location /binary                   { throttle binary;   empty_gif; }
location /mapped                   { throttle mapped;   empty_gif; }
location ~ ^/captured/(?<item>\d+) { throttle captured; empty_gif; }
location /assigned                 { throttle assigned; set $chosen $arg_user; empty_gif; }
--- request eval
[ ('GET /binary') x 3, 'GET /mapped?user=ann', 'GET /mapped?user=bob', 'GET /mapped?user=eve', 'GET /captured/1/a',
  'GET /captured/1/b', 'GET /captured/2/a', ('GET /assigned?user=ann') x 2, 'GET /assigned?user=bob' ]
--- more_headers eval: [ 'X-Real-IP: 10.0.0.1', 'X-Real-IP: 10.0.0.2', 'X-Real-IP: 10.0.0.1', ('') x 9 ]
--- error_code eval: [ 200, 200, 429, 200, 429, 200, 200, 429, 200, 200, 429, 200 ]

=== keys longer than limit_req's 65,535 bytes are limited, and told apart by any byte
--- http_config
large_client_header_buffers 4 128k;
throttle_token_bucket long rate=1r/m key=$http_x_key;
--- config
throttle long;
--- request eval: [ ('GET /') x 5 ]
--- more_headers eval: [ map { 'X-Key: ' . CORE::join 'x' x 35_000, split // } qw(aaa aaa baa aba aab) ]
--- error_code eval: [ 200, 429, 200, 200, 200 ]

=== leaving out the header does not lift the limit: each address gets its own count
--- http_config
throttle_token_bucket implied rate=1r/m key=$http_x_key;
throttle_token_bucket stated  rate=1r/m key=$http_x_key empty_key=client;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
location /implied { throttle implied; empty_gif; }
location /stated  { throttle stated;  empty_gif; }
--- request eval: [ ('GET /implied') x 7, ('GET /stated') x 2 ]
--- more_headers eval
[ ('X-Real-IP: 192.0.2.1') x 2, "X-Real-IP: 192.0.2.1\nX-Key: ", "X-Real-IP: 192.0.2.1\nX-Key: k",
  'X-Real-IP: 192.0.2.2', 'X-Real-IP: 2001:db8::1', 'X-Real-IP: 2001:db8::2', '', '' ]
--- error_code eval: [ 200, 429, 429, 200, 200, 200, 429, 200, 429 ]
--- response_headers eval: [ '', 'Retry-After: 60', ('') x 7 ]

=== a key that looks like an address cannot spend that address's fallback count
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_key;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle user;
--- request eval
# "abcd" and 97.98.99.100 are the same four bytes.
[ 'GET /?key=192.0.2.1', 'GET /', 'GET /?key=2001:db8::/64', 'GET /', 'GET /?key=abcd', 'GET /', 'GET /' ]
--- more_headers eval
[ '', 'X-Real-IP: 192.0.2.1', '', 'X-Real-IP: 2001:db8::1', '', ('X-Real-IP: 97.98.99.100') x 2 ]
--- error_code eval: [ (200) x 6, 429 ]

=== empty_key=skip exempts a request with no key
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_user empty_key=skip;
--- config
throttle user;
--- request eval: [ ('GET /') x 3, ('GET /?user=ann') x 2 ]
--- error_code eval: [ (200) x 4, 429 ]
--- response_headers eval
[ ("!\$throttle_status\n!\$throttle_rule\n!\$throttle_remaining") x 3, '$throttle_status: PASSED', '' ]

=== empty_key=reject refuses it with the rule's status, and waiting will not help
--- http_config
throttle_token_bucket user  rate=1r/m key=$arg_user empty_key=reject status=401;
throttle_token_bucket perip rate=1r/m;
--- config
throttle perip user;
--- request eval: [ 'GET /', 'GET /', 'GET /?user=ann' ]
--- error_code eval: [ 401, 401, 200 ]
--- response_headers eval
[ ("!Retry-After\n\$throttle_status: REJECTED\n\$throttle_rule: user\n!\$throttle_retry_after") x 2, '' ]

=== if= skips the rule when its value is empty or 0
--- http_config
throttle_token_bucket one rate=1r/m if=$arg_on;
--- config
throttle one;
--- request eval
[ 'GET /', 'GET /', ('GET /?on=0') x 2, ('GET /?on=1') x 2, 'GET /?on=00', 'GET /?on=no', 'GET /?on=0' ]
--- error_code eval: [ (200) x 5, 429, 429, 429, 200 ]
--- response_headers eval
[ ("!\$throttle_status\n!\$throttle_rule\n!\$throttle_remaining") x 2, ('!$throttle_status') x 2,
  '$throttle_status: PASSED', ('') x 4 ]

=== a rule skipped by if= does not look at its key, and the others still apply
--- http_config
throttle_token_bucket writes rate=1r/m if=$arg_write key=$arg_user empty_key=reject;
throttle_token_bucket perip  rate=2r/m;
--- config
throttle writes perip;
--- request eval: [ ('GET /') x 3 ]
--- error_code eval: [ 200, 200, 429 ]
--- response_headers eval: [ ('$throttle_rule: perip') x 3 ]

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
--- exchanges
GET /?user=ann  -> 200
GET /?user=ann  -> 429
GET /?user=bob  -> 200
GET /?user=Ann  -> 200
GET /?user=anna -> 200

=== a key may mix text and variables
--- http_config
throttle_token_bucket pair rate=1r/m "key=${request_method} of $uri";
--- config
throttle pair;
--- exchanges
GET /a  -> 200
GET /b  -> 200
HEAD /a -> 200
GET /a  -> 429

=== a key of plain text is one count for all clients
--- http_config
throttle_token_bucket site rate=2r/m key=all;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle site;
--- exchanges
GET / [X-Real-IP: 192.0.2.1] -> 200
GET / [X-Real-IP: 192.0.2.2] -> 200
GET / [X-Real-IP: 192.0.2.3] -> 429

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
--- exchanges
GET /binary [X-Real-IP: 10.0.0.1] -> 200
GET /binary [X-Real-IP: 10.0.0.2] -> 200
GET /binary [X-Real-IP: 10.0.0.1] -> 429
GET /mapped?user=ann   -> 200
GET /mapped?user=bob   -> 429
GET /mapped?user=eve   -> 200
GET /captured/1/a      -> 200
GET /captured/1/b      -> 429
GET /captured/2/a      -> 200
GET /assigned?user=ann -> 200
GET /assigned?user=ann -> 429
GET /assigned?user=bob -> 200

=== keys longer than limit_req's 65,535 bytes are limited, and told apart by any byte
--- http_config
large_client_header_buffers 4 128k;
throttle_token_bucket long rate=1r/m key=$http_x_key;
--- config
throttle long;
--- exchanges eval
my $half = 'x' x 35_000;
<<"END";
GET / [X-Key: a${half}a${half}a] -> 200
GET / [X-Key: a${half}a${half}a] -> 429
GET / [X-Key: b${half}a${half}a] -> 200
GET / [X-Key: a${half}b${half}a] -> 200
GET / [X-Key: a${half}a${half}b] -> 200
END

=== leaving out the header does not lift the limit: each address gets its own count
--- http_config
throttle_token_bucket implied rate=1r/m key=$http_x_key;
throttle_token_bucket stated  rate=1r/m key=$http_x_key empty_key=client;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
location /implied { throttle implied; empty_gif; }
location /stated  { throttle stated;  empty_gif; }
--- exchanges
GET /implied [X-Real-IP: 192.0.2.1]            -> 200
GET /implied [X-Real-IP: 192.0.2.1]            -> 429 [Retry-After: 60]
GET /implied [X-Real-IP: 192.0.2.1] [X-Key: ]  -> 429
GET /implied [X-Real-IP: 192.0.2.1] [X-Key: k] -> 200
GET /implied [X-Real-IP: 192.0.2.2]            -> 200
GET /implied [X-Real-IP: 2001:db8::1]          -> 200
GET /implied [X-Real-IP: 2001:db8::2]          -> 429
GET /stated                                    -> 200
GET /stated                                    -> 429

=== a key that looks like an address cannot spend that address's fallback count
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_key;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle user;
--- exchanges
GET /?key=192.0.2.1             -> 200
GET / [X-Real-IP: 192.0.2.1]    -> 200
GET /?key=2001:db8::/64         -> 200
GET / [X-Real-IP: 2001:db8::1]  -> 200
# The same four bytes.
GET /?key=abcd                  -> 200
GET / [X-Real-IP: 97.98.99.100] -> 200
GET / [X-Real-IP: 97.98.99.100] -> 429

=== empty_key=skip exempts a request with no key
--- http_config
throttle_token_bucket user rate=1r/m key=$arg_user empty_key=skip;
--- config
throttle user;
--- exchanges
3x GET /       -> 200 [!$throttle_status] [!$throttle_rule] [!$throttle_remaining]
GET /?user=ann -> 200 [$throttle_status: PASSED]
GET /?user=ann -> 429

=== empty_key=reject refuses it with the rule's status, and waiting will not help
--- http_config
throttle_token_bucket user  rate=1r/m key=$arg_user empty_key=reject status=401;
throttle_token_bucket perip rate=1r/m;
--- config
throttle perip user;
--- exchanges
2x GET /       -> 401 [!Retry-After] [$throttle_status: REJECTED] [$throttle_rule: user] [!$throttle_retry_after]
GET /?user=ann -> 200

=== if= skips the rule when its value is empty or 0
--- http_config
throttle_token_bucket one rate=1r/m if=$arg_on;
--- config
throttle one;
--- exchanges
2x GET /      -> 200 [!$throttle_status] [!$throttle_rule] [!$throttle_remaining]
2x GET /?on=0 -> 200 [!$throttle_status]
GET /?on=1    -> 200 [$throttle_status: PASSED]
GET /?on=1    -> 429
GET /?on=00   -> 429
GET /?on=no   -> 429
GET /?on=0    -> 200

=== a rule skipped by if= does not look at its key, and the others still apply
--- http_config
throttle_token_bucket writes rate=1r/m if=$arg_write key=$arg_user empty_key=reject;
throttle_token_bucket perip  rate=2r/m;
--- config
throttle writes perip;
--- exchanges
2x GET / -> 200 [$throttle_rule: perip]
GET /    -> 429 [$throttle_rule: perip]

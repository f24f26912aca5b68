#!/usr/bin/env perl

# ban= and ban_after=: which refusals earn a ban, and whom it covers.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== the third refusal is a 429 and the next request a 403, from every kind of rule
--- http_config
throttle_blacklist banned;
throttle_token_bucket   bucket  rate=1r/m ban=banned ban_after=3r/m;
throttle_fixed_window   fixed   rate=1r/m ban=banned ban_after=3r/m;
throttle_sliding_window sliding rate=1r/m ban=banned ban_after=3r/m;
set_real_ip_from 127.0.0.1;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; return 200; }
--- request eval: [ map { ("GET /$_") x 6 } qw(bucket fixed sliding) ]
--- more_headers eval: [ map { ("X-Real-IP: 192.0.2.$_") x 6 } 1 .. 3 ]
--- error_code eval: [ (200, 429, 429, 429, 403, 403) x 3 ]
--- response_headers eval: [ (('') x 4, ('Retry-After: 600') x 2) x 3 ]

=== a ban is logged once, holds wherever the list or a rule that fills it applies, and spares a neighbour
--- http_config
throttle_log warn every;
throttle_blacklist banned;
throttle_token_bucket bucket rate=1r/m ban=banned ban_after=3r/m;
throttle_fixed_window fixed  rate=1r/m ban=banned ban_after=3r/m;
set_real_ip_from 127.0.0.1;
--- config
location /bucket { throttle bucket; empty_gif; }
location /fixed  { throttle fixed;  empty_gif; }
location /listed { throttle banned; empty_gif; }
--- pipelined_requests eval: [ ('GET /bucket') x 7, 'GET /fixed', 'GET /listed', 'GET /', 'GET /bucket' ]
--- more_headers eval: [ ('X-Real-IP: 192.0.2.1') x 10, 'X-Real-IP: 192.0.2.4' ]
--- error_code eval: [ 200, (429) x 3, (403) x 5, 200, 200 ]
--- grep_error_log eval: qr/throttle: rule "bucket" banned .* for \w+/
--- grep_error_log_out
throttle: rule "bucket" banned key "192.0.2.1" on list "banned" for 600s

=== a ban covers the subnet= of its rule
--- http_config
throttle_blacklist banned;
throttle_token_bucket network rate=0r/m ban=banned ban_after=2r/m subnet=24,48;
set_real_ip_from 127.0.0.1;
--- config
throttle network;
--- request eval: [ ('GET /') x 8 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    10.0.1.1       10.0.1.2       10.0.1.255        10.0.2.0
    2001:db8:7:1:: 2001:db8:7:2:: 2001:db8:7:ffff:: 2001:db8:8::
) ]
--- error_code eval: [ (429, 429, 403, 429) x 2 ]

=== a dry run's refusals are not strikes, nor are those of another rule
--- http_config
throttle_blacklist banned;
throttle_token_bucket bucket rate=1r/m ban=banned ban_after=3r/m;
throttle_token_bucket trial  rate=0r/m ban=banned ban_after=1r/m dry_run;
throttle_token_bucket site   rate=0r/m key=all;
set_real_ip_from 127.0.0.1;
--- config
location /trial  { throttle trial; empty_gif; }
location /dry    { throttle bucket; throttle_dry_run on; empty_gif; }
location /site   { throttle bucket site; empty_gif; }
location /listed { throttle banned; empty_gif; }
--- request eval: [ ('GET /trial') x 5, ('GET /dry') x 5, 'GET /listed', ('GET /site') x 5, 'GET /listed' ]
--- more_headers eval: [ ('X-Real-IP: 192.0.2.30') x 11, ('X-Real-IP: 192.0.2.31') x 6 ]
--- error_code eval: [ (200) x 11, (429) x 5, 200 ]

=== $throttle_in_LIST shows a ban that the request itself has earned
--- http_config
throttle_blacklist banned;
throttle_token_bucket closed rate=0r/m ban=banned ban_after=2r/h;
set_real_ip_from 127.0.0.1;
--- config
location /watched {
    throttle closed;
    set $before $throttle_in_banned;
    add_header X-Listed "[$before] [$throttle_in_banned]" always;
    empty_gif;
}
--- request eval: [ ('GET /watched') x 2 ]
--- more_headers
X-Real-IP: 192.0.2.80
--- error_code eval: [ 429, 429 ]
--- response_headers eval: [ 'X-Listed: [] []', 'X-Listed: [] [1]' ]

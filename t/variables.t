#!/usr/bin/env perl

# The variables that tell what was decided.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== with no rule anywhere, all but $throttle_client are empty
--- config
location /show {
    return 200 "$throttle_client|$throttle_status|$throttle_rule|$throttle_remaining|$throttle_retry_after|$throttle_delay|$throttle_would_refuse";
}
--- request: GET /show
--- error_code: 200
--- response_body: 127.0.0.1||||||

=== after a pass and after a refusal
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval
my $both = "\$throttle_rule: one\n\$throttle_remaining: 0\n\$throttle_delay: 0";
[ "\$throttle_status: PASSED\n!\$throttle_retry_after\n$both",
  "\$throttle_status: REJECTED\n\$throttle_retry_after: 60\n$both" ]

=== $throttle_rule is the rule with least left, whichever step decided it
--- http_config
throttle_token_bucket a    rate=10r/m cost=$arg_a;
throttle_fixed_window b    rate=10r/m cost=$arg_b;
throttle_token_bucket late rate=10r/m cost=$arg_late after_auth;
--- config
throttle a b late;
--- request eval: [ 'GET /?a=2&b=0&late=0', 'GET /?a=0&b=3&late=0', 'GET /?a=0&b=0&late=4' ]
--- error_code eval: [ 200, 200, 200 ]
--- response_headers eval
[ "\$throttle_rule: a\n\$throttle_remaining: 8",
  "\$throttle_rule: b\n\$throttle_remaining: 7",
  "\$throttle_rule: late\n\$throttle_remaining: 6" ]

=== the rule that refused comes before one with less left
--- http_config
throttle_token_bucket small rate=2r/m;
throttle_token_bucket large rate=100r/m cost=60;
--- config
throttle small large;
--- request eval: [ 'GET /', 'GET /' ]
--- error_code eval: [ 200, 429 ]
--- response_headers eval
[ "\$throttle_rule: small\n\$throttle_remaining: 1", "\$throttle_rule: large\n\$throttle_remaining: 40" ]

=== reading them before the decision does not freeze them
--- http_config
throttle_token_bucket five rate=5r/m;
--- config
throttle five;
set $early "<$throttle_status$throttle_rule$throttle_remaining$throttle_delay>";
add_header X-Early $early;
--- request: GET /
--- error_code: 200
--- response_headers
X-Early: <>
$throttle_status: PASSED
$throttle_rule: five
$throttle_remaining: 4
$throttle_delay: 0

=== they can be passed to a backend, and read in a subrequest
--- http_config
throttle_token_bucket five rate=5r/m;
server { listen $TEST_NGINX_BACKEND; return 200 "backend saw $http_x_left"; }
--- config
throttle five;
location /proxied     { proxy_set_header X-Left $throttle_remaining; proxy_pass http://$TEST_NGINX_BACKEND; }
location = /page.html { default_type text/html; ssi on; }
--- user_files
>>> page.html
<!--# include virtual="/proxied" -->
--- request eval: [ 'GET /proxied', 'GET /page.html' ]
--- error_code eval: [ 200, 200 ]
--- response_body eval: [ 'backend saw 4', "backend saw 3\n" ]

=== they outlive a redirect to a location with no rules, but not the request
--- http_config
throttle_token_bucket five rate=5r/m;
--- config
location /tried { throttle five; try_files /missing /show; }
location /show  { return 200 "<$throttle_status $throttle_remaining>"; }
--- pipelined_requests eval
[ 'GET /tried', 'GET /show' ]
--- error_code eval
[ 200, 200 ]
--- response_body eval
[ '<PASSED 4>', '< >' ]

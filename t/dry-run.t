#!/usr/bin/env perl

# dry_run and throttle_dry_run: rules that count and report, but refuse nobody.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== a dry-run rule reports whom it would refuse, and sends no header
--- http_config
throttle_token_bucket   bucket  rate=1r/m dry_run;
throttle_fixed_window   fixed   rate=2r/m dry_run;
throttle_sliding_window sliding rate=1r/m dry_run after_auth;
throttle_headers all;
--- config
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   return 200; }
location /sliding { throttle sliding; empty_gif; }
--- exchanges
GET /bucket   -> 200 [$throttle_status: PASSED] [!$throttle_would_refuse] [!$throttle_rule] [!$throttle_remaining]
GET /bucket   -> 200 [$throttle_status: PASSED] [$throttle_would_refuse: bucket] [!$throttle_rule]
GET /bucket   -> 200 [!Retry-After] [!$throttle_retry_after] [!RateLimit] [!RateLimit-Policy]
2x GET /fixed -> 200 [!$throttle_would_refuse]
GET /fixed    -> 200 [$throttle_would_refuse: fixed]
GET /sliding  -> 200 [!$throttle_would_refuse]
GET /sliding  -> 200 [$throttle_would_refuse: sliding]

=== every rule that would refuse is named, for whatever reason
--- http_config
throttle_token_bucket spent   rate=0r/m dry_run;
throttle_token_bucket roomy   rate=9r/m dry_run;
throttle_token_bucket keyless rate=9r/m dry_run key=$arg_user empty_key=reject;
throttle_token_bucket dear    rate=9r/m dry_run cost=$arg_cost after_auth;
--- config
throttle spent roomy keyless dear;
--- exchanges
GET /?cost=10 -> 200 [$throttle_would_refuse: spent,keyless,dear]

=== an enforced rule beside it is charged, and alone fills the variables and headers
--- http_config
throttle_token_bucket trial    rate=1r/h dry_run status=503;
throttle_token_bucket enforced rate=3r/m;
throttle_headers all;
--- config
throttle trial enforced;
--- exchanges
GET / -> 200 [$throttle_rule: enforced] [$throttle_remaining: 2] [RateLimit-Policy: "enforced";q=3;w=60]
GET / -> 200 [$throttle_rule: enforced] [$throttle_remaining: 1] [$throttle_would_refuse: trial]
GET / -> 200 [$throttle_rule: enforced] [$throttle_remaining: 0] [$throttle_would_refuse: trial]
GET / -> 429 [$throttle_rule: enforced] [Retry-After: 20]        [$throttle_would_refuse: trial]

=== a dry-run rule is charged only if every enforced rule passes
--- http_config
throttle_token_bucket trial  rate=1r/m dry_run;
throttle_token_bucket closed rate=0r/m;
--- config
throttle trial;
location /enforced { throttle closed; empty_gif; }
--- request eval
['GET /enforced', 'GET /enforced', 'GET /', 'GET /']
--- error_code eval
[429, 429, 200, 200]
--- response_headers eval
[('!$throttle_would_refuse') x 3, '$throttle_would_refuse: trial']

=== dry-run rules side by side each judge the whole traffic
--- http_config
throttle_fixed_window low  rate=10r/m dry_run;
throttle_fixed_window high rate=50r/m dry_run;
--- config
throttle low high;
--- request eval
[('GET /') x 200]
--- response_headers eval
[('!$throttle_would_refuse') x 10, ('$throttle_would_refuse: low') x 40, ('$throttle_would_refuse: low,high') x 150]

=== it judges requests that limit_req refuses
--- http_config
limit_req_zone $binary_remote_addr zone=old:1m rate=1r/m;
throttle_token_bucket new rate=2r/m dry_run;
--- config
limit_req zone=old;
throttle new;
--- exchanges
GET / -> 200
GET / -> 503 [!$throttle_would_refuse]
GET / -> 503 [$throttle_would_refuse: new]

=== throttle_dry_run is inherited, covers inherited rules, and can be turned off again
--- http_config
throttle_token_bucket outer rate=0r/m;
throttle_token_bucket inner rate=0r/m;
throttle_token_bucket trial rate=0r/m dry_run;
throttle outer;
throttle_dry_run on;
--- config
location /inner { throttle inner; empty_gif; }
location /live  { throttle_dry_run off; empty_gif; }
location /trial { throttle_dry_run off; throttle -outer trial; empty_gif; }
--- exchanges
GET /      -> 200 [$throttle_would_refuse: outer]
GET /inner -> 200 [$throttle_would_refuse: outer,inner]
GET /live  -> 429 [!$throttle_would_refuse]
GET /trial -> 200 [$throttle_would_refuse: trial]

=== a dry run in one location never drains what the rule enforces in another
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
throttle two;
location /dry { throttle_dry_run on; empty_gif; }
--- exchanges
2x GET /dry -> 200 [!$throttle_would_refuse]
2x GET /dry -> 200 [$throttle_would_refuse: two]
2x GET /    -> 200
GET /       -> 429

=== a dry run before a redirect does not excuse the request from the rule after it
--- http_config
throttle_token_bucket one rate=1r/m;
--- config
throttle one;
location /dry { throttle_dry_run on; try_files /missing /; }
--- exchanges
GET /dry -> 200
GET /dry -> 429

=== a dry-run rule is charged and named once through a redirect
--- http_config
throttle_token_bucket trial rate=2r/m dry_run;
--- config
throttle trial;
location /tried { try_files /missing /; }
--- exchanges
2x GET /tried -> 200 [!$throttle_would_refuse]
GET /tried    -> 200 [$throttle_would_refuse: trial]

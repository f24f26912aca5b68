#!/usr/bin/env perl

# dry_run and throttle_dry_run: rules that count and report, but refuse nobody.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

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
--- request eval: [ ('GET /') x 3 ]
--- error_code eval: [ 200, 503, 503 ]
--- response_headers eval: [ '', '!$throttle_would_refuse', '$throttle_would_refuse: new' ]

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
--- request eval: [ 'GET /', 'GET /inner', 'GET /live', 'GET /trial' ]
--- error_code eval: [ 200, 200, 429, 200 ]
--- response_headers eval
[ '$throttle_would_refuse: outer', '$throttle_would_refuse: outer,inner', '!$throttle_would_refuse',
  '$throttle_would_refuse: trial' ]

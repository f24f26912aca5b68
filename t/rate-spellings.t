#!/usr/bin/env perl

# The ways to write a rate.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

# Each way to write a rate, with its count and its period in seconds.
our %SPELLINGS = (
    '10r/s'    => [ 10,   1 ],
    '10/s'     => [ 10,   1 ],
    '10R/S'    => [ 10,   1 ],
    '10r/sec'  => [ 10,   1 ],
    '100r/m'   => [ 100,  60 ],
    '100r/min' => [ 100,  60 ],
    '5r/10m'   => [ 5,    600 ],
    '7r/h'     => [ 7,    3600 ],
    '7/hour'   => [ 7,    3600 ],
    '1000r/d'  => [ 1000, 86_400 ],
    '1000/day' => [ 1000, 86_400 ],
    '2r/week'  => [ 2,    7 * 86_400 ],
    '3r/month' => [ 3,    30 * 86_400 ],
    '4r/year'  => [ 4,    365 * 86_400 ],
    '1r/ms'    => [ 1,    1 ],
);
our @RATES = sort keys %SPELLINGS;

run_blocks();

__DATA__

=== in a directive
--- http_config eval
CORE::join '', map {"throttle_token_bucket r$_ rate=$::RATES[$_];\n"} keys @::RATES
--- config eval
CORE::join '', map {"location = /$_ { throttle r$_; throttle_headers all; empty_gif; }\n"} keys @::RATES
--- request eval: [ map {"GET /$_"} keys @::RATES ]
--- response_headers eval
[ map { sprintf 'RateLimit-Policy: "r%d";q=%d;w=%d', $_, @{ $::SPELLINGS{ $::RATES[$_] } } } keys @::RATES ]

=== in a variable
--- http_config
throttle_token_bucket plan key=$args rate=$arg_rate default_rate=1r/2s;
--- config
throttle plan;
throttle_headers all;
--- request eval: [ map {"GET /?rate=$_"} @::RATES ]
--- response_headers eval: [ map { sprintf 'RateLimit-Policy: "plan";q=%d;w=%d', @$_ } @::SPELLINGS{@::RATES} ]

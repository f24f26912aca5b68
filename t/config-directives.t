#!/usr/bin/env perl

# "nginx -t" on the directives that apply rules and set up zones.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

my @RULES = qw(throttle_token_bucket throttle_fixed_window throttle_sliding_window);

subtest 'an unknown rule is reported at the line that names it' => sub {
    config_fails(<<'CONF', 'unknown', 'declared.*known');
server {
    location / {
        throttle unknown; # here
    }
}
throttle_token_bucket known rate=1r/s;
CONF
};

subtest 'throttle_zone' => sub {
    config_passes("throttle_zone keys $_; throttle_token_bucket a rate=1r/s zone=keys;")
        for qw(64k 65536 100001 10M 1g);
    config_passes('throttle_zone unused 1m;');
    config_passes('limit_req_zone $uri zone=same_name:1m rate=1r/s; throttle_zone same_name 1m;');
};

subtest 'nginx leaves the count of arguments to the module' => sub {
    config_fails("$_;", $_, "$_ ")
        for qw(throttle throttle_headers throttle_log throttle_dry_run throttle_zone), @RULES;
    config_fails('throttle_zone keys 1m 2m;', '2m', 'NAME SIZE');
};

subtest 'rules and zones belong in the http block' => sub {
    config_fails("server { $_ a rate=1r/s; }",        $_,              undef) for @RULES;
    config_fails('server { throttle_zone keys 1m; }', 'throttle_zone', undef);
};

subtest 'the module asks for nothing' => sub {
    config_passes('');
    config_passes('throttle off;');
};

done_testing;

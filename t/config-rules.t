#!/usr/bin/env perl

# "nginx -t" on what a rule takes from nginx: its words and its variables.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

config_fails("throttle_token_bucket a rate=\xff\xfer/s;", 'r/s', 'UTF-8');

subtest 'an unknown variable is reported at its own line' => sub {
    config_fails(<<'CONF', 'nowhere', 'map');
throttle_token_bucket before rate=1r/s key=$uri;
throttle_token_bucket a rate=1r/s key=$nowhere; # here
throttle_token_bucket after rate=1r/s key=$args;
CONF
};

subtest 'the name of a variable needs its $' => sub {
    config_fails("throttle_token_bucket a rate=1r/s key=$_;", $_, "\\\$$_") for qw(remote_addr http_x_api_key);
    config_passes('throttle_token_bucket a rate=1r/s key=site;');
};

subtest 'a variable may be defined after its rule' => sub {
    config_passes('throttle_token_bucket a rate=1r/s key=$later; map $uri $later { default 1; }');
    config_passes('throttle_token_bucket a rate=1r/s key=$later; server { listen unix:later.sock; set $later 1; }');
};

done_testing;

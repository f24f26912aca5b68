#!/usr/bin/env perl

# "nginx -t" on the directives that apply rules and set up zones.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

my @RULES = qw(throttle_token_bucket throttle_fixed_window throttle_sliding_window);
my $RULE  = 'throttle_token_bucket known rate=1r/s;';

subtest 'an unknown rule is reported at the line that names it' => sub {
    for my $use ('throttle unknown', 'throttle known unknown', 'throttle -unknown', 'throttle_headers known unknown') {
        config_fails("$RULE\n$use; # here\nthrottle known;", 'unknown', 'declared.*known');
        config_fails(<<"CONF",                               'unknown', 'declared.*known');
server {
    throttle known;
    location / {
        $use; # here
    }
    location /other { throttle known; }
}
$RULE
CONF
    }
    config_fails("$RULE throttle Known;", 'Known',   'declared.*known');
    config_fails('throttle unknown;',     'unknown', 'declared.*none');
};

subtest 'throttle' => sub {
    config_fails("$RULE throttle $_;",         s/^-(?=.)//r, 'letters') for qw(- --known $known);
    config_fails("$RULE throttle zone=known;", 'zone=known', 'throttle NAME');
    config_fails("$RULE throttle all;",        'all',        'keyword');

    my $rules = join '', map {"throttle_token_bucket r$_ rate=1r/s; "} 1 .. 33;
    my $outer = 'throttle ' . join(' ', map {"r$_"} 1 .. 32) . ';';
    config_fails("$rules $outer\nserver { location / {\nthrottle r33; # here\n} }", 'r33', '32');
    config_passes("$rules $outer server { listen unix:a.sock; location / { throttle r33 -r1 r2; } }");
};

subtest 'throttle_zone' => sub {
    config_fails("throttle_zone keys $_;", $_, '64k.*64g') for qw(63k 65g 0 -1m big 10mb 1.5m 18446744073709551617);
    config_fails("throttle_zone $_ 1m;",   $_, 'letters')  for 'a-b', 'keys:10m', 'n' x 65;
    config_fails("throttle_zone twice 1m;\nthrottle_zone twice 2m; # here", 'twice',   'tested.conf:3');
    config_fails(<<'CONF',                                                  'nowhere', 'declared.*throttle_zone.*keys');
throttle_zone keys 1m;
throttle_token_bucket a rate=1r/s zone=keys;
throttle_token_bucket b rate=1r/s zone=nowhere; # here
throttle_token_bucket c rate=1r/s;
CONF
    config_passes("throttle_zone keys $_; throttle_token_bucket a rate=1r/s zone=keys;")
        for qw(64k 65536 100001 10M 1g);
    config_passes('throttle_zone unused 1m;');
    config_passes('limit_req_zone $uri zone=same_name:1m rate=1r/s; throttle_zone same_name 1m;');
};

subtest 'throttle_dry_run' => sub {
    config_fails('throttle_dry_run maybe;',                            'maybe',            'on.*off');
    config_fails("throttle_dry_run on;\nthrottle_dry_run off; # here", 'throttle_dry_run', 'once');
    config_passes("throttle_dry_run $_;") for qw(on off ON);
};

subtest 'throttle_headers' => sub {
    config_fails("$RULE throttle_headers $_ known;", 'known', 'NAME')    for qw(all off);
    config_fails("$RULE throttle_headers known $_;", $_,      'keyword') for qw(all off);
    config_passes("$RULE throttle_headers $_;") for qw(known all off ALL Off);
};

subtest 'throttle_log' => sub {
    config_fails("throttle_log $_;",          $_,       'info.*notice.*warn.*error.*off') for qw(loud debug crit every);
    config_fails('throttle_log warn always;', 'always', 'every');
    config_fails("throttle_log warn;\nthrottle_log info; # here", 'throttle_log', 'once');
    config_passes("throttle_log $_;") for qw(info notice warn error off), 'info every', 'WARN Every';
};

subtest 'too few or too many arguments' => sub {
    config_fails("$_;", $_, "$_ ")
        for qw(throttle throttle_headers throttle_log throttle_dry_run throttle_zone), @RULES;
    config_fails('throttle_zone keys;',          'keys',  'NAME SIZE');
    config_fails('throttle_zone keys 1m 2m;',    '2m',    'NAME SIZE');
    config_fails('throttle_dry_run on off;',     'off',   'on.off');
    config_fails('throttle_log warn every day;', 'day',   'every');
    config_fails('throttle_log off every;',      'every', 'off');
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

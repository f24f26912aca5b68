#!/usr/bin/env perl

# "nginx -t" on the directives that declare rules.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

my @KINDS = qw(token_bucket fixed_window sliding_window);

# Parameters of any kind of rule, the token that the error must quote, and what it expected.
my @BAD_PARAMETERS = (
    [ 'rate=fast',                     'fast',                     '10r/s' ],
    [ 'rate=',                         'rate=',                    'a value' ],
    [ 'rate=10',                       '10',                       '10r/s' ],
    [ 'rate=10r/',                     '10r/',                     'period' ],
    [ 'rate=r/s',                      'r/s',                      'count' ],
    [ 'rate=-1r/s',                    '-1r/s',                    'count' ],
    [ 'rate=0.5r/s',                   '0.5r/s',                   '1r/2s' ],
    [ 'rate=10r/fortnight',            '10r/fortnight',            'period' ],
    [ 'rate=100r/M',                   '100r/M',                   '"m" or "month"' ],
    [ 'rate=10r/0s',                   '10r/0s',                   '1ms to a year' ],
    [ 'rate=10r/2year',                '10r/2year',                '1ms to a year' ],
    [ 'rate=1r/18446744073709551617s', '1r/18446744073709551617s', '1ms to a year' ],
    [ 'rate=1r/36000001ms',            '1r/36000001ms',            'whole seconds' ],
    [ 'rate=1000000001r/s',            '1000000001r/s',            '1000000000' ],
    [ 'rate=18446744073709551617r/s',  '18446744073709551617r/s',  '1000000000' ],
    [ "rate=\xff\xfer/s",              'r/s',                      'UTF-8' ],
    [ 'rate=%s%n%V',                   '%s%n%V',                   'count' ],

    [ 'rate=$arg_rate',                    '$arg_rate',    'default_rate=' ],
    [ 'rate=$arg_rate default_rate=fast',  'fast',         '10r/s' ],
    [ 'rate=$arg_rate default_rate=$args', '$args',        '10r/s' ],
    [ 'rate=1r/s default_rate=2r/s',       'default_rate', 'variable|\$' ],

    map { [ "rate=1r/s $_->[0]", $_->[0] =~ s/^\w+=(?=.)//r, $_->[1] ] } (
        [ 'rate=2r/s',       'once' ],
        [ 'nodelay',         'key=' ],
        [ 'kye=$uri',        'key=' ],
        [ 'key=',            'a value' ],
        [ 'key',             'key=' ],
        [ 'subnet=33',       '32' ],
        [ 'subnet=24,129',   '128' ],
        [ 'subnet=24,',      'prefix lengths' ],
        [ 'subnet=24,64,8',  'prefix lengths' ],
        [ 'subnet=wide',     'prefix lengths' ],
        [ 'empty_key=allow', 'client.*skip.*reject' ],
        [ 'if=',             'a value' ],
        [ 'if=1',            'a variable' ],
        [ 'cost=-1',         '1000000000' ],
        [ 'cost=much',       '1000000000' ],
        [ 'cost=1000000001', '1000000000' ],
        [ 'after_auth=on',   'alone' ],
        [ 'dry_run=on',      'alone' ],
        [ 'show_key=on',     'alone' ],
        [ 'zone=',           'a value' ],
        [ 'zone=nowhere',    'declared' ],
        map { [ "status=$_", '400.*599' ] } qw(200 399 408 494 499 600 busy 4294967725),
    ),
);

for my $kind (@KINDS) {
    subtest $kind => sub {
        config_fails("throttle_$kind a $_->[0];", @$_[ 1, 2 ]) for @BAD_PARAMETERS;
    };
}

subtest 'a rule needs a name and a rate' => sub {
    config_fails('throttle_token_bucket a key=$uri;',   'a',         'rate=');
    config_fails('throttle_token_bucket a;',            'a',         'rate=');
    config_fails('throttle_token_bucket rate=1r/s;',    'rate=1r/s', 'NAME rate=');
    config_fails("throttle_token_bucket $_ rate=1r/s;", $_, 'letters') for 'per-ip', 'a.b', '-a', '$a', 'n' x 65;
    config_fails('throttle_token_bucket "" rate=1r/s;', '', 'letters');
    config_fails("throttle_token_bucket $_ rate=1r/s;", $_, 'not the keyword off or all') for qw(off all OFF);
    config_fails("throttle_token_bucket twice rate=1r/s;\nthrottle_fixed_window twice rate=1r/s; # here",
        'twice', 'tested.conf:3');
};

subtest 'parameters of one kind' => sub {
    config_fails("throttle_token_bucket a rate=1r/s burst=$_;", $_,   '1000000000') for qw(0 -1 1.5 many 1000000001);
    config_fails("throttle_$_ a rate=1r/s burst=5;",      'burst',    'rate=')      for qw(fixed_window sliding_window);
    config_fails("throttle_$_ a rate=1r/d timezone=UTC;", 'timezone', 'rate=')      for qw(token_bucket sliding_window);
    config_fails("throttle_fixed_window a rate=1r/d timezone=$_;", $_, 'Asia/Shanghai')
        for qw(Mars/Olympus Asia Asia/../Nowhere +08:99);
};

subtest 'an unknown variable is reported at its own line' => sub {
    for my $parameters ('rate=$nowhere default_rate=1r/s',
        map {"rate=1r/s $_"} qw(key=$nowhere key=a-${nowhere}-$uri if=$nowhere cost=$nowhere burst=$nowhere))
    {
        config_fails(<<"CONF", 'nowhere', 'map');
throttle_token_bucket before rate=1r/s key=\$uri;
throttle_token_bucket a $parameters; # here
throttle_token_bucket after rate=1r/s key=\$args;
CONF
    }
    config_fails('throttle_token_bucket a rate=1r/s "key=${uri";', '${uri', 'name');
    config_fails('throttle_token_bucket a rate=1r/s key=$;',       '$',     'name');
};

subtest 'slips that would leave a rule doing something else' => sub {
    my $rule = 'throttle_token_bucket a rate=5r/s';
    config_fails("$rule subnet=24 $_;", '24', 'no key=')
        for qw(key=all key=user-$arg_a key=$remote_addr key=$binary_remote_addr),
        map {"key=\$arg_a empty_key=$_"} qw(skip reject);
    config_passes("$rule subnet=24 $_;") for qw(key=$throttle_client key=$arg_a key=$arg_a$arg_b);

    config_fails("$rule if=$_;", $_, 'a variable') for qw(!$arg_a $arg_a=1 on);
    config_passes("$rule if=\$arg_a\$arg_b;");

    config_fails("throttle_$_ a rate=5r/s cost=6;", '6', 'at most the limit, 5') for @KINDS;
    config_fails("$rule burst=2 cost=3;",           '3', 'at most the limit, 2');
    config_passes("$rule $_;") for 'cost=5', 'burst=6 cost=6', 'burst=$arg_a cost=6';

    config_fails("$rule key=$_;",               $_,                "\\\$$_") for qw(remote_addr http_x_api_key);
    config_fails("$rule key=\$http_x-api-key;", '$http_x-api-key', 'http_x_api_key');
    config_passes("$rule $_;") for 'key=all', 'key=site', '"key=${http_x}-api-key"';
};

subtest 'what is allowed' => sub {
    my @allowed = (
        'rate=0r/s',
        'rate=1000000000r/ms cost=1000000000',
        'rate=1r/year cost=0',
        'rate=1r/32399999ms',
        'rate=1r/s subnet=0,0',
        'rate=1r/s subnet=32,128',
        'show_key dry_run after_auth zone=default status=503 cost=$arg_c if=$arg_i empty_key=skip key=$uri rate=1r/s',
        'RATE=1R/S Key=$uri EMPTY_KEY=Reject DRY_RUN After_Auth',
    );
    for my $kind (@KINDS) {
        config_passes("throttle_$kind a $_;") for @allowed;
    }
    config_passes("throttle_token_bucket a rate=1r/s status=$_;") for qw(400 407 409 493 500 599);
    config_passes("throttle_token_bucket a rate=1r/s burst=$_;")  for qw(1 1000000000 $arg_burst);
    config_passes("throttle_token_bucket $_ rate=1r/s;")          for 'a', '7', 'Per_IP_2', 'n' x 64;
    config_passes('throttle_token_bucket a rate=1r/s key=$later; map $uri $later { default 1; }');
    config_passes('throttle_token_bucket a rate=1r/s key=$later; server { listen unix:later.sock; set $later 1; }');
};

done_testing;

#!/usr/bin/env perl

# "nginx -t" on throttle_redis, and on the rules and lists that use it.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Authority;
use Test::Throttle::Config;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);
use Test::Throttle::Sandbox     qw(reserve_port);

my $ADDRESS = '127.0.0.1:' . reserve_port();
my $REDIS   = "throttle_redis fleet redis://$ADDRESS";
my $TLS     = "throttle_redis fleet rediss://$ADDRESS";

subtest 'names' => sub {
    config_fails('throttle_redis;',                      'throttle_redis', 'NAME');
    config_fails('throttle_redis fleet;',                'fleet',          'one URL');
    config_fails("throttle_redis a-b redis://$ADDRESS;", 'a-b',            'letters');
    config_fails("$REDIS;\n$REDIS; # here",              'fleet',          'tested.conf:3');
    config_fails("server { $REDIS; }",                   'throttle_redis', undef);
    config_passes("$REDIS; throttle_redis other redis://$ADDRESS/1;");
};

subtest 'URLs' => sub {
    config_passes("throttle_redis fleet $_;")
        for "redis://$ADDRESS/15", "redis://ann:secret\@$ADDRESS", "redis://:secret\@$ADDRESS", 'redis://localhost',
        'redis://[::1]:6379', 'unix:///run/absent/redis.sock';
    config_fails("throttle_redis fleet $_;", 'fleet', 'URL 1.*redis://')
        for $ADDRESS, "http://$ADDRESS", 'redis://', 'redis://127.0.0.1:65536', "redis://$ADDRESS/first";

    config_passes("$REDIS redis://$ADDRESS $_;") for qw(cluster sentinel=main);
    config_fails("$REDIS redis://$ADDRESS;",      'fleet',         'cluster.*sentinel=');
    config_fails("$REDIS cluster sentinel=main;", 'sentinel=main', 'cluster.*not both');
    config_fails("$REDIS/1 cluster;",             'fleet',         'no database');
};

subtest 'parameters' => sub {
    config_passes("$REDIS $_;")
        for qw(timeout=1ms timeout=5s nodes=100 prefix=shop:eu on_failure=local on_failure=allow on_failure=deny),
        qw(password_file=api.token secret_file=api.token), 'sentinel=main sentinel_password_file=api.token';
    config_fails("$REDIS timeout=$_;",      $_,            '1ms to 60s') for qw(0 soon -1s 61s);
    config_fails("$REDIS nodes=$_;",        $_,            '1 to 10000') for qw(0 -1 many 10001);
    config_fails("$REDIS on_failure=open;", 'open',        'local.*allow.*deny');
    config_fails("$REDIS $_=;",             "$_=",         'a value') for qw(prefix sentinel);
    config_fails("$REDIS 'prefix=a{b}';",   'a{b}',        'letters');
    config_fails("$REDIS pool=4;",          'pool',        'timeout=');
    config_fails("$REDIS nodes=2 nodes=3;", 'nodes',       'once');
    config_fails("$REDIS $_=missing.txt;",  'missing.txt', undef)      for qw(password_file secret_file);
    config_fails("$REDIS $_=blank.txt;",    'blank.txt',   'one line') for qw(password_file secret_file);
    config_fails("$REDIS sentinel_password_file=api.token;", 'api.token', 'sentinel=');
};

subtest 'TLS' => sub {
    my $authority = Test::Throttle::Authority->new;
    my $trusted   = 'ca_file=' . $authority->certificate;
    my ($certificate, $key) = $authority->issue('DNS:node.example');
    config_passes("$TLS $_;") for '', $trusted, "$trusted cert_file=$certificate key_file=$key";
    config_fails("$TLS ca_file=missing.txt;",                             'missing.txt', undef);
    config_fails("$TLS ca_file=list.txt;",                                'fleet',       'PEM');
    config_fails("$TLS cert_file=$certificate;",                          'cert_file',   'key_file=');
    config_fails("$TLS key_file=$key;",                                   'key_file',    'cert_file=');
    config_fails("$REDIS $trusted;",                                      'fleet',       'rediss://');
    config_fails("throttle_redis fleet \"rediss://$ADDRESS/#insecure\";", 'fleet',       'URL 1');
};

subtest 'rules and lists' => sub {
    my @rates = map {"throttle_$_ a rate=1r/s"} qw(token_bucket leaky_bucket fixed_window sliding_window);
    for my $declared (
        @rates,
        'throttle_concurrency a max=1',
        'throttle_bandwidth a rate=1m',
        'throttle_blacklist a',
        'throttle_whitelist a'
        )
    {
        config_passes("$declared redis=fleet; $REDIS;");
        config_fails("$REDIS;\n$declared redis=flet; # here", 'flet', 'declared.*fleet');
    }
    config_passes("$REDIS; $_ redis=fleet lease=off on_failure=deny;") for @rates;

    my $rule = $rates[0];
    config_fails("$rule redis=fleet;",                           'fleet',  'throttle_redis');
    config_fails("$REDIS; $rule $_;",                            s/=.*//r, 'redis=') for qw(lease=off on_failure=deny);
    config_fails("$REDIS; $rule redis=fleet lease=maybe;",       'maybe',  'off');
    config_fails("$REDIS; $rule redis=fleet on_failure=open;",   'open',   'local.*allow.*deny');
    config_fails("$REDIS; throttle_blacklist a redis=fleet $_;", s/=.*//r, 'file=') for qw(lease=off on_failure=deny);
};

subtest 'what is per node cannot be shared' => sub {
    config_fails("$REDIS; throttle_token_bucket a rate=9r/s warmup=10s redis=fleet;", 'warmup', 'no redis=');
    config_fails("$REDIS; throttle_concurrency a max=9 adaptive min=1 redis=fleet;",  'adaptive', 'no redis=');
    config_fails("$REDIS; throttle_breaker a redis=fleet;",                           'redis',  'error_ratio=');
};

subtest 'no error repeats a password' => sub {
    my $config = Test::Throttle::Config->new;
    my $url    = "redis://ann:hush\@$ADDRESS";
    for my $words (
        $url,
        "fleet $url $url",
        "fleet $url/first",
        "fleet $url/1 cluster",
        "fleet $url nodes=0",
        "fleet http://ann:hush\@$ADDRESS",
        "fleet ann:hush\@$ADDRESS",
        "fleet redis://ann:hush=/x\@$ADDRESS",
        "fleet $url password_file=missing.txt",
        'fleet redis://ann:hush@'
        )
    {
        $config->change(http => "throttle_redis $words;");
        my ($status, $printed) = $config->run_nginx('-t');
        like sprintf('exit %d: %s', $status >> 8, $printed), qr/\Aexit 1: (?!.*hush)/s, "refuses $words";
    }
};

done_testing;

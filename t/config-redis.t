#!/usr/bin/env perl

# "nginx -t" on throttle_redis: its context, its files and TLS.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Authority;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);
use Test::Throttle::Sandbox     qw(reserve_port);

my $ADDRESS = '127.0.0.1:' . reserve_port();
my $REDIS   = "throttle_redis fleet redis://$ADDRESS";
my $TLS     = "throttle_redis fleet rediss://$ADDRESS";

config_fails("server { $REDIS; }", 'throttle_redis', undef);
config_fails("$REDIS $_=missing.txt;", 'missing.txt', undef) for qw(password_file secret_file);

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

done_testing;

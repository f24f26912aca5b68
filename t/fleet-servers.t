#!/usr/bin/env perl

# The ways to reach a server: passwords, users, databases, sockets, TLS, and Valkey.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Authority;
use Test::Throttle::Cluster  qw(start_cluster);
use Test::Throttle::Fleet    qw(in_turn);
use Test::Throttle::Node     qw($ON_ITS_OWN start_node start_nodes);
use Test::Throttle::Process  qw(wait_until);
use Test::Throttle::Redis    qw(start_redis valkey);
use Test::Throttle::Sandbox  qw(read_file reserve_port);
use Test::Throttle::Sentinel qw(start_sentinel);
use Test::Throttle::Server   qw(start_nginx);

my @KINDS = qw(token_bucket fixed_window sliding_window);

# Every password here has "hush" in it.
my %FILES = map { ("$_.password" => "hush-$_\n") } qw(default ann sentinel wrong);

my $rules   = join "\n", map {"throttle_$_ $_ key=\$args rate=5r/year redis=fleet;"} @KINDS;
my %setting = (main => 'error_log debug.log debug;', files => \%FILES, http => <<"HTTP", server => <<"SERVER");
$rules
throttle_leaky_bucket leaky key=\$args rate=1r/h redis=fleet;
throttle_concurrency  slots key=\$args max=9 redis=fleet;
throttle_bandwidth    bytes key=\$args rate=1m redis=fleet;
throttle_blacklist    banned redis=fleet;
HTTP
location /five  { throttle @KINDS; empty_gif; }
location /other { throttle banned leaky slots bytes; empty_gif; }
SERVER

sub tells_no_password {
    my ($node) = @_;
    my @texts = (
        read_file($node->path('debug.log')),
        map { $_->content } $node->get('/metrics'),
        $node->call(GET => 'status')
    );
    is_deeply [ map {/(.*hush.*)/g} @texts ], [], 'no password is in the log, the metrics or the status';
    return;
}

sub works {
    my ($name, $redis) = @_;
    state $key = 0;
    $key++;
    return subtest $name => sub {
        my @nodes = start_nodes(2, %setting, redis => $redis);
        is in_turn(\@nodes, 8, "/five?$key"),                 5,       'windows and token buckets are shared';
        is in_turn(\@nodes, 4, "/other?$key"),                1,       'and the other kinds';
        is $nodes[0]->add(banned => "192.0.2.$key")->{scope}, 'fleet', 'and lists';
        is $_->redis_metric('errors_total'),                  0,       'with no failed call' for @nodes;
        tells_no_password($nodes[0]);
        $_->stop for @nodes;
    };
}

sub fails {
    my ($name, $redis, $cause) = @_;
    return subtest $name => sub {
        my $node = start_node(%setting, redis => "$redis on_failure=deny");
        is $node->get('/five')->code, 503, 'the node is on its own';
        like wait_until('the log says so', sub { ($node->error_log->lines($ON_ITS_OWN))[0] }),
            qr/$ON_ITS_OWN.*(?:$cause)/i,
            'and the log says why';
        tells_no_password($node);
        $node->stop;
    };
}

subtest 'passwords' => sub {
    my $redis = start_redis(password => 'hush-default', config => <<'CONF');
user ann on >hush-ann >hush/@:% ~throttle:* +@all -@dangerous -@admin
user bob on >hush-bob ~other:* +@all
CONF
    my $address = '127.0.0.1:' . $redis->port;
    works 'in the URL',                "redis://:hush-default\@$address";
    works 'in a file',                 "redis://$address password_file=default.password";
    works 'a user with only our keys', "redis://ann:hush-ann\@$address";
    works 'a user and a file',         "redis://ann\@$address password_file=ann.password";
    works 'one with escapes',          "redis://ann:hush%2F%40%3A%25\@$address";
    works 'a Unix socket',             'unix://' . $redis->socket_path . ' password_file=default.password';
    fails 'none',                       "redis://$address",                                 'auth';
    fails 'a wrong one',                "redis://:hush-wrong\@$address",                    'auth|password';
    fails 'a wrong one in a file',      "redis://$address password_file=wrong.password",    'auth|password';
    fails 'a user without our keys',    "redis://bob:hush-bob\@$address",                   'perm';
    fails 'a server that is not there', 'redis://ann:hush-ann@127.0.0.1:' . reserve_port(), 'refused';
};

subtest 'a database' => sub {
    my $redis = start_redis();
    works 'number 3, on a host with a name', 'redis://localhost:' . $redis->port . '/3';
    is scalar $redis->names, 0, 'the first is left alone';
    $redis->call(SELECT => 3);
    ok scalar $redis->counters, 'the counters are in that one';
};

my ($ours, $theirs) = map { Test::Throttle::Authority->new } 1, 2;
my ($trusted, $mistaken) = map { 'password_file=default.password ca_file=' . $_->certificate } $ours, $theirs;
my %secured = (password => 'hush-default', authority => $ours);

subtest 'TLS' => sub {
    my $redis = start_redis(%secured);
    my $url   = $redis->url;
    fails 'another authority',              "$url $mistaken",                                   'certificate';
    fails 'the system\'s authorities',      "$url password_file=default.password",              'certificate';
    fails 'a certificate for another name', 'rediss://localhost:' . $redis->port . " $trusted", 'certificate';
    is $redis->script_calls, 0, 'none of them was told anything';
    works 'a verified server', "$url $trusted";
    {
        local $setting{environment} = { SSL_CERT_FILE => $ours->certificate, SSL_CERT_DIR => '/nonexistent' };
        works 'one that the system trusts, though part of its store is unreadable', "$url password_file=default.password";
    }

    $redis->call(qw(CONFIG SET tls-auth-clients yes));
    works 'a client certificate', sprintf "$url $trusted cert_file=%s key_file=%s", $ours->issue('DNS:node.example');
    fails 'none where one is needed', "$url $trusted", '\w';
};

subtest 'Sentinel' => sub {
    my $sentinel = start_sentinel(password => 'hush-default', sentinel_password => 'hush-sentinel');
    my $named    = 'sentinel=main password_file=default.password';
    my $login    = 'sentinel_password_file=sentinel.password';
    my $absent   = 'redis://127.0.0.1:' . reserve_port();
    works 'with a password of its own',  $sentinel->url . " $named $login";
    works 'after one that is not there', "$absent " . $sentinel->url . " $named $login";
    fails 'a wrong password', $sentinel->url . " $named sentinel_password_file=wrong.password", 'auth|password';
    fails 'an unknown name',  $sentinel->url . " sentinel=other $login",                        'other';
};

subtest 'a server that cannot count' => sub {
    my $replica = start_redis(config => 'replicaof 127.0.0.1 ' . reserve_port());
    fails 'a replica', $replica->url, 'read.?only';
    my $web = start_nginx();
    fails 'no Redis at all', 'redis://127.0.0.1:' . $web->port, '\w';
    $web->stop;
};

subtest 'Valkey' => sub {
    my $valkey = start_redis(program => valkey());
    like $valkey->info('valkey_version'), qr/^\d/, 'it runs';
    works 'a single server', $valkey->url;
};

for my $case ([ Redis => 'redis-server' ], [ Valkey => valkey() ]) {
    my ($name, $program) = @$case;
    subtest "$name, with TLS and a password" => sub {
        my $sentinel = start_sentinel(%secured, program => $program)->url . ' sentinel=main';
        works 'Sentinel', "$sentinel $trusted";
        fails 'Sentinel by another authority', "$sentinel $mistaken", 'certificate';
        my $cluster = start_cluster(%secured, program => $program)->url . ' cluster';
        works 'Cluster', "$cluster $trusted";
        fails 'Cluster by another authority', "$cluster $mistaken", 'certificate';
    };
}

done_testing;

#!/usr/bin/env perl

# A request whose tier is missing does not reset a key's long shared quota.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet qw(outlast_leases);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my $TIER = 'rate=20r/year';

my $redis = start_redis();
my $link  = Test::Throttle::Link->new($redis);

# The default's window ends sooner than a lease would.
my ($node) = start_nodes(1, redis => $link->url, http => <<'HTTP', server => <<'SERVER');
throttle_fixed_window quota key=$arg_key rate=$arg_rate default_rate=99r/200ms final_cost=$arg_final redis=fleet;
throttle_token_bucket bucket rate=$arg_rate default_rate=99r/200ms redis=fleet;
HTTP
location /quota  { throttle quota;  empty_gif; }
location /bucket { throttle bucket; empty_gif; }
SERVER

sub stays_spent {
    my ($key, $query) = @_;
    is $node->admitted(30, "/quota?key=$key&$TIER"),  20, 'a key is spent';
    is $node->admitted(1,  "/quota?key=$key&$query"), 1,  'a request with no tier passes';
    outlast_leases();
    is $node->admitted(30, "/quota?key=$key&$TIER"), 0, 'and the key stays spent';
    return;
}

subtest 'by its final cost' => sub { stays_spent(billed => 'final=2') };

subtest 'on a node that is on its own' => sub {
    $link->cut;
    $node->await_on_its_own;
    stays_spent(alone => '');
    $link->mend;
    $node->await_redis;
    is $node->admitted(30, "/quota?key=alone&$TIER"), 0, 'also once Redis is back';
};

subtest 'after Redis has come back empty' => sub {
    is $node->admitted(30, "/bucket?$TIER"), 20, 'a key is spent';
    $redis->call('FLUSHALL');
    wait_until('counts are restored', sub { $redis->counters });
    is $node->admitted(1, '/bucket'), 1, 'a request with no tier passes';
    outlast_leases();
    is $node->admitted(30, "/bucket?$TIER"), 0, 'and the key stays spent';
};

$node->stop;

done_testing;

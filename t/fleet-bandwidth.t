#!/usr/bin/env perl

# Downloads from several nodes share one rate.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes               qw(sleep);
use Test::Throttle::Downloads qw($K downloads noise run_together);
use Test::Throttle::Link;
use Test::Throttle::Node  qw(start_nodes);
use Test::Throttle::Redis qw(start_redis);

my $file  = noise(200 * $K);
my $redis = start_redis();
my $link  = Test::Throttle::Link->new($redis);
my @nodes = start_nodes(
    2,
    redis   => $link->url,
    workers => 2,
    files   => { 'html/file' => $file },
    http    => <<'HTTP', server => <<'SERVER');
throttle_bandwidth shared key=$arg_key rate=$arg_rate default_rate=400k burst=40k redis=fleet;
throttle_bandwidth narrow key=$arg_key rate=100k burst=20k;
HTTP
location /shared { alias html/file; throttle shared; }
location /both   { alias html/file; throttle shared narrow; }
SERVER
$_->await_fleet_of(2) for @nodes;

sub fetching {
    my ($uri, @from) = @_;
    return downloads([ map { $_->url($uri) } @from ]);
}

# A name, the downloads, and the rate and burst that they get together.
my @PACED = (
    [ 'four downloads from two nodes', fetching('/shared?key=a', @nodes, @nodes),   400 * $K, 40 * $K ],
    [ 'one node can have it all',      fetching('/shared?key=b', ($nodes[0]) x 4),  400 * $K, 40 * $K ],
    [ 'a tier',                        fetching('/shared?key=c&rate=200k', @nodes), 200 * $K, 40 * $K ],
    [ 'a narrower local rule',         fetching('/both?key=d', @nodes),             200 * $K, 40 * $K ],
);
run_together(map { $_->[1] } @PACED);
for my $case (@PACED) {
    my ($name, $downloads, $rate, $burst) = @$case;
    subtest $name => sub {
        $downloads->are_intact($file);
        $downloads->keep_to($rate, $burst);
        $downloads->none_starves;
    };
}

subtest 'downloads go on at their nodes\' shares when Redis goes' => sub {
    my $downloads = fetching('/shared?key=e', @nodes, @nodes);
    $downloads->start;
    sleep 0.3;
    $link->cut;
    $downloads->run->are_intact($file);

    # Each node begins with its share of a burst, beside the one that the fleet had.
    $downloads->keep_to(400 * $K, 2 * 40 * $K);
};

$_->stop for @nodes;

done_testing;

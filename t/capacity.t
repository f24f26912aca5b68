#!/usr/bin/env perl

# How many live keys a zone holds.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Flood  qw(flood);
use Test::Throttle::Server qw(start_nginx);

my $LONG = 'x' x 300;

for my $case (
    [ token_bucket   => 250_000, 'short', '%d' ],
    [ token_bucket   => 250_000, 'long',  "$LONG-%d" ],
    [ fixed_window   => 250_000, 'short', '%d' ],
    [ sliding_window => 100_000, 'long',  "%d-$LONG" ],
    )
{
    my ($kind, $count, $length, $key) = @$case;
    subtest "10m holds $count $length keys of a $kind" => sub {
        my $nginx = start_nginx(workers => 2, http => <<"HTTP");
throttle_zone keys 10m;
throttle_$kind once rate=1r/year key=\$args zone=keys;
throttle once;
HTTP
        my @clients = $nginx->clients;
        is_deeply flood(\@clients, $count, "/?$key"), { 200 => $count }, 'every key is new';
        cmp_ok flood(\@clients, $count, "/?$key")->{429}, '>', 0.999 * $count, 'under 0.1% are forgotten';
        $nginx->stop;
    };
}

subtest 'the default zone can be given a size' => sub {
    my $nginx = start_nginx(
        http => 'throttle_zone default 64k; throttle_token_bucket once rate=1r/d key=$args; throttle once;');
    flood([ $nginx->client ], 10_000, '/?%d');
    ok scalar $nginx->error_log->lines(qr/zone "default" is full/), '64k does not hold 10,000 keys';
    $nginx->stop;
};

done_testing;

#!/usr/bin/env perl

# Rules that share a zone: a flood on one takes no key from another.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Flood  qw(flood);
use Test::Throttle::Server qw(start_nginx);

# The zone holds about 6,000 keys, and half as many of a sliding window.
sub settings {
    my ($kind, $size) = @_;
    return (workers => 2, http => <<"HTTP", server => <<'SERVER');
throttle_zone default $size;
throttle_$kind quota rate=1000r/year key=\$arg_key cost=\$arg_cost;
throttle_$kind login rate=1r/year key=\$arg_key;
throttle_$kind plan rate=\$arg_rate default_rate=10r/year key=\$arg_key cost=\$arg_cost;
HTTP
location /quota { throttle quota; empty_gif; }
location /login { throttle login; empty_gif; }
location /plan  { throttle plan;  empty_gif; }
SERVER
}

# 20,000 keys send two requests each, so that every one of them is refused.
sub flood_logins {
    my ($nginx, $name) = @_;
    my @clients = $nginx->clients;
    for my $round (1 .. 40) {
        flood(\@clients, 500, "/login?key=$name-$round-%d") for 1, 2;
    }
    return;
}

for my $kind (qw(token_bucket fixed_window sliding_window)) {
    subtest "$kind quotas outlast floods on another rule" => sub {
        my $nginx = start_nginx(settings($kind, '256k'));
        my $spend = sub { flood([ $nginx->clients ], 200, "/quota?cost=$_[1]&key=$_[0]-%d") };

        is_deeply $spend->('early', 900), { 200 => 200 }, '200 keys use 900 of 1,000';
        flood_logins($nginx, 'first');
        ok scalar $nginx->error_log->lines(qr/zone "default" is full/), 'the flood fills the zone';
        is_deeply $spend->('late', 1), { 200 => 200 }, '200 more use one, in the full zone';

        $nginx->restart('QUIT');
        flood_logins($nginx, 'second');
        $nginx->reload(settings($kind, '192k'));
        flood_logins($nginx, 'third');

        is_deeply $spend->('early', 101),  { 429 => 200 }, 'after a restart and a resize, no early key starts afresh';
        is_deeply $spend->('late',  1000), { 429 => 200 }, 'and no late one';
        $nginx->stop;
    };

    subtest "$kind keys that have used half outlast a larger tier's flood" => sub {
        my $nginx = start_nginx(settings($kind, '256k'));
        flood([ $nginx->clients ], 1000, '/plan?cost=1&key=small-%d') for 1 .. 5;
        $nginx->restart('QUIT');
        flood([ $nginx->clients ], 20_000, '/plan?rate=1000r/year&cost=20&key=large-%d');
        is_deeply flood([ $nginx->clients ], 1000, '/plan?cost=6&key=small-%d'), { 429 => 1000 }, 'all 1,000 are kept';
        $nginx->stop;
    };
}

done_testing;

#!/usr/bin/env perl

# max_entries: a full list says so and drops nothing, and bans leave room for the operator.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Gateway qw(addresses is_problem start_gateway);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');

sub start_with {
    my ($http) = @_;
    return start_gateway(clock => $clock, workers => 2, http => $http);
}

sub post {
    my ($nginx, @entries) = @_;
    return $nginx->call(POST => 'lists/banned', [ map { { entry => $_ } } @entries ]);
}

subtest 'the API' => sub {
    my $nginx = start_with('throttle_blacklist banned max_entries=3; throttle banned;');
    my @hosts = addresses(0, 6);
    $nginx->add(banned => $hosts[0], { entry => $hosts[1], ttl => '1m' });
    is_problem post($nginx, @hosts[ 2, 3 ]), 409, qr/full.*max_entries=3/, 'two do not fit in one place';
    is $nginx->statuses(@hosts),           '403 403 200 200 200 200', 'neither is added';
    is post($nginx, @hosts[ 2, 2 ])->code, 200,                       'one does, though it is given twice';
    is_problem post($nginx, $hosts[3]), 409, qr/full/, 'and then no more';
    is $nginx->statuses(@hosts),      '403 403 403 200 200 200', 'nothing was dropped';
    is post($nginx, $hosts[0])->code, 200,                       'an entry can still be replaced';

    $nginx->remove(banned => $hosts[0]);
    is post($nginx, $hosts[3])->code, 200, 'removing one makes room';
    $clock->advance(60);
    is post($nginx, $hosts[4])->code, 200, 'and so does one that ends';

    $nginx->reload(http => 'throttle_blacklist banned max_entries=1; throttle banned;');
    $nginx->restart('QUIT');
    is $nginx->statuses(@hosts), '200 200 403 403 403 200', 'a lower max_entries drops nothing';
    is_problem post($nginx, $hosts[5]), 409, qr/max_entries=1\b/, 'but admits no more';
    $nginx->reload(http => 'throttle_blacklist banned max_entries=4; throttle banned;');
    is post($nginx, $hosts[5])->code, 200, 'a higher one does';
    $nginx->stop;
};

subtest 'a flood of automatic bans' => sub {
    my $nginx = start_with(<<'HTTP');
throttle_blacklist banned key=$args max_entries=100;
throttle_token_bucket closed key=$args rate=0r/m ban=banned ban_after=1r/m;
throttle closed;
HTTP
    $nginx->add(banned => 'first');
    is_deeply flood([ $nginx->client ], 3000, '/?%d'), { 429 => 3000 }, '3,000 keys earn a ban';
    is_deeply flood([ $nginx->client ], 3000, '/?%d'), { 403 => 89, 429 => 2911 },
        'bans fill nine tenths, and the rule still refuses the rest';
    ok scalar $nginx->error_log->lines(qr/throttle: list "banned" is full, so rule "closed" cannot ban/),
        'the log says so';
    cmp_ok scalar $nginx->error_log->lines(qr/is full/), '<=', 2, 'once a second for each worker';

    is post($nginx, map {"operator-$_"} 1 .. 10)->code, 200, 'the last tenth is for the operator';
    is $nginx->get("/?$_")->code,                       403, "$_ is banned" for qw(first 1 operator-10);

    $clock->advance(600);
    is post($nginx, map {"later-$_"} 1 .. 50)->code, 200, 'bans that have ended give up their places';
    is_deeply [ map { $nginx->get('/?new')->code } 1, 2 ], [ 429, 403 ], 'to new bans too';
    $nginx->stop;
};

subtest 'a flood of keys that fills the zone drops no ban' => sub {
    my $nginx = start_with(<<'HTTP');
throttle_zone default 64k;
throttle_blacklist banned key=$args;
throttle_token_bucket one key=$args rate=1r/m ban=banned ban_after=1r/m;
throttle one;
HTTP
    $nginx->admitted(2, '/?offender');
    flood([ $nginx->clients ], 30_000, '/?%d');
    is $nginx->get('/?offender')->code, 403, 'the offender is still banned';
    $nginx->stop;
};

done_testing;

#!/usr/bin/env perl

# A full zone forgets the least: a flood of one-off keys frees no offender and locks out nobody.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Flood  qw(flood);
use Test::Throttle::Server qw(start_nginx);

my @KINDS = qw(token_bucket fixed_window sliding_window);
my $FULL  = qr/\[error\] .*throttle: zone "(\w+)" is full, (\d+) keys forgotten/;

# Each kind of rule gets a zone and a location of its name. "/" charges all three.
sub start_with_zones {
    my ($size, $rate, %setting) = @_;
    return start_nginx(
        %setting,
        http   => join('', map {"throttle_zone $_ $size; throttle_$_ $_ rate=$rate key=\$arg_key zone=$_;\n"} @KINDS),
        server =>
            join('', "throttle @KINDS;\n", map {"location /$_ { throttle off; throttle $_; empty_gif; }\n"} @KINDS),
    );
}

subtest 'offenders outlast a million other keys in 1m' => sub {
    my $nginx   = start_with_zones('1m', '1r/year', workers => 2);
    my @clients = $nginx->clients;
    my $started = time;

    is_deeply flood(\@clients, 100,       '/?key=offender-%d'), { 200 => 100 },       '100 clients spend their quota';
    is_deeply flood(\@clients, 100,       '/?key=offender-%d'), { 429 => 100 },       'and are refused';
    is_deeply flood(\@clients, 1_000_000, '/?key=%d'),          { 200 => 1_000_000 }, 'a million newcomers all get in';

    for my $kind (@KINDS) {
        is_deeply flood(\@clients, 100, "/$kind?key=offender-%d"), { 429 => 100 }, "$kind still refuses all 100";
        is $nginx->admitted(3, "/$kind?key=latecomer"), 1, "$kind limits a new client";

        my $warnings = $nginx->error_log->lines(qr/(?=.*"$kind")$FULL/);
        cmp_ok $warnings, '>=', 1,                                    'the zone warns that it is full';
        cmp_ok $warnings, '<=', 2 * (1 + (time - $started + 1) / 10), 'at most every 10 s from each worker';
    }
    $nginx->stop;
};

subtest 'keys that have used more outlast those that have used less' => sub {
    my $nginx  = start_with_zones('1m', '10r/year');
    my $client = $nginx->client;
    flood([$client], 100,     '/?key=heavy-%d') for 1 .. 9;
    flood([$client], 100_000, '/?key=%d');

    for my $kind (@KINDS) {
        is_deeply flood([$client], 100, "/$kind?key=heavy-%d"), { 200 => 100 }, "$kind admits their tenth request";
        is_deeply flood([$client], 100, "/$kind?key=heavy-%d"), { 429 => 100 }, 'and remembers the other nine';
    }
    $nginx->stop;
};

subtest 'expired keys make room before any live one is forgotten' => sub {
    my $clock  = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    my $nginx  = start_with_zones('64k', '1r/s', clock => $clock);
    my $client = $nginx->client;
    my %statuses;
    for my $round (1 .. 50) {
        for (1, 2) {
            my $got = flood([$client], 100, "/?key=$round-%d");
            $statuses{$_} += $got->{$_} for keys %$got;
        }
        $clock->advance(2);
    }
    is_deeply \%statuses, { 200 => 5000, 429 => 5000 }, 'each of 5,000 keys is limited, 100 at a time';
    is scalar $nginx->error_log->lines($FULL), 0, 'and the zone never calls itself full';
    $nginx->stop;
};

subtest 'a zone full of offenders still admits, and limits, a new client' => sub {
    my $nginx  = start_with_zones('64k', '1r/year');
    my $client = $nginx->client;
    for my $kind (@KINDS) {
        my $admitted = 0;
        for my $round (1 .. 30) {
            $client->send_gets(map { ("/$kind?key=$round-$_") x 2 } 1 .. 100);
            $admitted += grep { $_->code == 200 } $client->responses(200);
        }
        is $admitted, 3000, "$kind admits each of 3,000 once";
    }
    $nginx->stop;
};

subtest 'the warning gives the total so far, and other zones are untouched' => sub {
    my $clock  = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    my $nginx  = start_with_zones('64k', '1r/d', clock => $clock);
    my $client = $nginx->client;
    is $client->admitted(1, '/fixed_window?key=bystander'), 1, 'a key in another zone';

    flood([$client], 20_000, '/token_bucket?key=first-%d');
    is scalar $nginx->error_log->lines($FULL), 1, 'one warning while the clock stands';
    $clock->advance(10);
    flood([$client], 100, '/token_bucket?key=second-%d');

    my ($zone, $forgotten) = ($nginx->error_log->lines($FULL))[1] =~ $FULL;
    is $zone, 'token_bucket', 'a second one 10 s later';

    # No key takes less than 16 bytes, so 64k holds at most 4,096.
    cmp_ok $forgotten, '>', 20_000 - 4096, 'which counts those forgotten in between';
    cmp_ok $forgotten, '<', 20_000,        'and no others';
    is $client->admitted(1, '/fixed_window?key=bystander'), 0, 'the other zone remembers its key';
    $nginx->stop;
};

done_testing;

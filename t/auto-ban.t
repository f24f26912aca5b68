#!/usr/bin/env perl

# ban= and ban_after=: a rule puts the keys that it keeps refusing on a blacklist.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util qw(first);
use Test::Throttle::Clock;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Gateway qw(start_gateway);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Server  qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_gateway(clock => $clock, workers => 2, http => <<'HTTP', server => <<'SERVER');
throttle_log warn every;
throttle_blacklist banned;
throttle_blacklist brief ban_time=10s ban_max=35s;
throttle_blacklist keys  key=$arg_key;

throttle_token_bucket bucket  rate=1r/m ban=banned ban_after=3r/m;
throttle_token_bucket closed  rate=0r/m ban=brief  ban_after=2r/h;
throttle_token_bucket network rate=0r/m ban=banned ban_after=2r/m subnet=24,48;
throttle_token_bucket keyed   rate=0r/m ban=keys   ban_after=2r/m key=$arg_key;
HTTP
location /bucket  { throttle bucket;  empty_gif; }
location /closed  { throttle closed;  empty_gif; }
location /network { throttle network; empty_gif; }
location /keyed   { throttle keyed;   empty_gif; }
location /listed  { throttle banned;  empty_gif; }
SERVER

sub repeat {
    my ($count, $address, $path) = @_;
    return $nginx->statuses_at($path, ($address) x $count);
}

subtest 'strikes add up over workers, and the ban holds on all' => sub {
    my @clients = $nginx->clients;
    is join(' ', map { $_->get('/bucket', 'X-Real-IP: 192.0.2.10')->code } (@clients) x 3),
        '200 429 429 429 403 403', 'on open connections';

    my $listing = wait_until(
        'the API shows the ban',
        sub {
            first { $_->{entry} eq '192.0.2.10' } @{ $nginx->listings('banned') };
        }
    );
    is "@$listing{qw(source expires)}", 'ban 2030-06-12T10:30:30Z', 'the API shows it';
};

subtest 'a parallel flood earns one ban' => sub {
    my $direct = start_nginx(
        clock   => $clock,
        workers => 2,
        http    => 'throttle_blacklist a; throttle_token_bucket b rate=1r/m ban=a ban_after=3r/m; throttle b;'
    );
    my $statuses = flood([ $direct->clients ], 2000, '/');
    is $statuses->{200}, 1, 'one passes';
    cmp_ok $statuses->{403}, '>', 1000, 'the ban takes most';
    is $direct->get('/')->header('Retry-After'), 600, 'and is not doubled';
    $direct->stop;
};

subtest 'the entry of an IPv6 ban is the /64' => sub {
    is $nginx->statuses_at('/bucket', map {"2001:db8:0:1::$_"} 1 .. 5), '200 429 429 429 403', 'rotating is no help';
    is $nginx->remove(banned => '2001:db8:0:1::/64')->{removed},        1,                     'the API removes it';
};

subtest 'a ban behind NAT64 is on the one IPv4 client' => sub {
    is repeat(5, '64:ff9b::192.0.2.64', '/bucket'), '200 429 429 429 403', 'it is banned';
    is $nginx->statuses_at('/listed', qw(192.0.2.64 64:ff9b::192.0.2.65)), '403 200', 'by IPv4 too, and alone';
    is $nginx->remove(banned => '64:ff9b::c000:240')->{removed}, 1, 'the API takes either form';

    is repeat(3, '64:ff9b:1:0:c0:2:100:0', '/network'),          '429 429 403', 'an unknown layout is banned';
    is $nginx->statuses_at('/listed', '64:ff9b:1:0:c0:2:200:0'), 200,           'alone, whatever subnet= says';
};

subtest 'the API lifts the ban on a key, or on the address of a client that has none' => sub {
    for my $case ([ eve => '/keyed?key=eve' ], [ '192.0.2.23' => '/keyed' ]) {
        my ($entry, $path) = @$case;
        is repeat(3, '192.0.2.23', $path), '429 429 403', "$entry is banned";
        $nginx->remove(keys => $entry);
        is repeat(1, '192.0.2.23', $path), 429, 'and then is not';
    }
    is scalar $nginx->error_log->lines(qr/banned key "eve"/), 0, 'the log does not show the key';
};

sub next_ban {
    my ($address) = @_;
    my $strikes = repeat(2, $address, '/closed');
    return $strikes eq '429 429' ? $nginx->get_as($address, '/closed')->header('Retry-After') : "after $strikes";
}

subtest 'a repeat doubles the ban, up to ban_max' => sub {
    for my $seconds (10, 20, 35, 35) {
        is next_ban('192.0.2.60'), $seconds, "$seconds s";
        $clock->advance($seconds);
    }
    $clock->advance(35);
    is next_ban('192.0.2.60'), 10, 'after ban_max of good conduct it starts again';
};

subtest 'removing an entry forgives its strikes and its past bans' => sub {
    next_ban('192.0.2.70');
    $clock->advance(10);
    is next_ban('192.0.2.70'), 20, 'a second ban';
    $nginx->remove(brief => '192.0.2.70');
    is next_ban('192.0.2.70'), 10, 'the next is a first ban again';

    repeat(1, '192.0.2.71', '/closed');
    $nginx->add(brief => '192.0.2.71');
    $nginx->remove(brief => '192.0.2.71');
    is next_ban('192.0.2.71'), 10, 'an earlier strike is gone';
};

$nginx->stop;

done_testing;

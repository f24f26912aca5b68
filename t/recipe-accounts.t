#!/usr/bin/env perl

# nginx-conf/accounts.conf does what it says.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude);
use Test::Throttle::Proxy    qw(verdict);
use Test::Throttle::Recipe   qw(start_recipe);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_recipe('accounts', clock => $clock, files => { 'big-sellers.txt' => "acme\n" });

# Everybody is in one office, and claims to be the big seller.
sub ask {
    my ($account) = @_;
    return $nginx->send_identified([ 204, $account ? "X-Account: $account" : () ], '192.0.2.1', 'GET /',
        'X-Account: acme');
}

# How often each status comes back.
sub tally {
    my ($count, $account) = @_;
    my %times;
    $times{ conclude($nginx, ask($account))->code }++ for 1 .. $count;
    return \%times;
}

is_deeply tally(300, 'acme'), { 200 => 300 },                       'a big seller meets no limit';
is_deeply tally(705, 'eve'),  { 200 => 200, 429 => 500, 403 => 5 }, 'an account that keeps pushing is banned';
is_deeply tally(90,  'ann'),  { 200 => 90 },                        'its colleague is not';
is_deeply tally(10,  undef),  { 200 => 10 },                        'nor is a visitor at that address';

my @waiting = map { ask($_) } 'bob', (undef) x 59;
ok $nginx->upstream_is_idle, 'past 50 a second, the address waits';
is_deeply tally(1, 'acme'), { 200 => 1 }, 'except for the big seller';
for my $turns (50, 10) {
    $clock->advance(1);
    $nginx->settle;
    $nginx->upstream->serve($turns);
}
is_deeply [ map { verdict($_->response) } @waiting ], [ ('200 DELAYED address') x 60 ], 'and is refused nothing';

is_deeply tally(1, 'eve'), { 403 => 1 }, 'the ban holds';
$clock->advance(3600);
is_deeply tally(1, 'eve'), { 200 => 1 }, 'for an hour';

$nginx->stop;

done_testing;

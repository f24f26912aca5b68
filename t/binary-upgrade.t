#!/usr/bin/env perl

# What was used carries over a binary upgrade (USR2).

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Flood  qw(flood);
use Test::Throttle::Server qw(start_nginx);

for my $kind (qw(token_bucket fixed_window sliding_window)) {
    subtest $kind => sub {
        my $rules = sub {
            my ($size, $rate, $key) = @_;
            return (http => "throttle_zone default $size; throttle_$kind quota rate=$rate key=$key; throttle quota;");
        };
        my $nginx = start_nginx(workers => 2, $rules->('1m', '10r/year', '$arg_a'));
        my @old   = $nginx->workers;
        is $nginx->admitted(4, '/?a=ann'), 4, 'a key uses four';
        is $nginx->admitted(4, '/'),       4, 'and so does an address';

        $nginx->upgrade;
        my %client_of = $nginx->client_of_each_worker;
        is scalar(grep { $client_of{$_} } @old), 0, 'new workers answer';
        is_deeply flood([ values %client_of ], 30, '/?a=ann'), { 200 => 6, 429 => 24 }, 'the key has six left';
        is $nginx->admitted(30, '/'), 6, 'and so has the address';

        $nginx->reload;
        $nginx->upgrade($rules->('4m', '20r/year', '$arg_a'));
        is $nginx->admitted(30, '/?a=ann'), 10, 'after a reload and an upgrade to a new size and rate, ten more pass';

        $nginx->upgrade($rules->('4m', '20r/year', '$arg_b'));
        is $nginx->admitted(30, '/?b=ann'), 20, 'a changed key starts afresh';
        $nginx->stop;
    };
}

subtest 'a second nginx with the same names shares nothing' => sub {
    my @servers = map { start_nginx(http => 'throttle_token_bucket quota rate=3r/d; throttle quota;') } 1, 2;
    is $_->admitted(9), 3, 'its own three' for @servers;
    $_->stop for @servers;
};

done_testing;

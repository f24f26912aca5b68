#!/usr/bin/env perl

# Rates mean what they say, from a request a year to a billion a second.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Flood  qw(flood);
use Test::Throttle::Server qw(start_nginx);

my @KINDS = qw(token_bucket fixed_window sliding_window);

# Declares a rule for each string of parameters, applied at /0, /1 and so on.
sub start_with_rules {
    my ($clock, $kind, @parameters) = @_;
    return start_nginx(
        clock  => $clock,
        http   => join('', map {"throttle_$kind r$_ $parameters[$_];\n"} keys @parameters),
        server =>
            join('', map {"location = /$_ { throttle r$_; empty_gif; }\n"} keys @parameters),
    );
}

for my $kind (@KINDS) {
    subtest $kind => sub {
        my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
        my @rates = ('6000r/m', '1000r/d', '2000r/ms', '1000000r/s cost=1000', '1000000000r/s cost=1000000');
        my $nginx = start_with_rules($clock, $kind, map {"rate=$_"} @rates);

        my $passes = sub { flood([ $nginx->client ], @_)->{200} };
        is $passes->(6100, '/0'), 6000, '6000r/m admits 6,000 at once, not 100';
        is $passes->(1100, '/1'), 1000, '1000r/d admits 1,000';
        is $passes->(2100, '/2'), 2000, 'two million a second is still a limit';
        $clock->advance(0.001);
        is $passes->(2100, '/2'), 2000, 'and is renewed in a millisecond';
        is $passes->(1100, '/3'), 1000, '1000000r/s is not rounded';
        is $passes->(1100, '/4'), 1000, 'nor is a billion';
        $nginx->stop;
    };
}

subtest 'a bucket refills at a very high rate exactly' => sub {
    my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    my $nginx = start_with_rules($clock, token_bucket => 'rate=1234567r/s burst=5000');
    is flood([ $nginx->client ], 5100, '/0')->{200}, 5000, 'the burst';
    $clock->advance(0.003);
    is flood([ $nginx->client ], 5100, '/0')->{200}, 3703, 'three milliseconds of 1234567r/s';
    $nginx->stop;
};

done_testing;

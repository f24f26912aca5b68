#!/usr/bin/env perl

# A client that waits for Retry-After gets in.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes qw(sleep);
use Test::Throttle::Clock;
use Test::Throttle::Server qw(start_nginx);

my %RULES = (
    bucket  => 'throttle_token_bucket   bucket  rate=7r/100s burst=4 cost=$arg_cost',
    fixed   => 'throttle_fixed_window   fixed   rate=5r/m            cost=$arg_cost',
    sliding => 'throttle_sliding_window sliding rate=6r/77s          cost=$arg_cost',
);

# Asks until it is refused, and returns the Retry-After.
sub wait_after_refusal {
    my ($client, $path) = @_;
    for (1 .. 100) {
        my $response = $client->get($path);
        return $response->header('Retry-After') if $response->code == 429;
    }
    die "$path was never refused";
}

for my $applied (sort(keys %RULES), 'bucket fixed sliding') {
    subtest "$applied, at odd moments and costs" => sub {
        my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
        my $nginx = start_nginx(clock => $clock, workers => 2, http => join ";\n", values %RULES, "throttle $applied;");
        my ($refusing, $admitting) = $nginx->clients;

        my (@too_short, @too_long);
        srand 1;
        for my $round (1 .. 60) {
            $clock->advance(rand 20);
            my $path = '/?cost=' . (1 + int rand 3);
            my $wait = wait_after_refusal($refusing, $path);
            $clock->advance($wait - 1);
            push @too_long, $round if $admitting->admitted(1, $path);
            $clock->advance(1);
            push @too_short, $round if !$admitting->admitted(1, $path);
        }
        is "@too_short", '', 'the wait is always enough, on another worker too';
        is "@too_long",  '', 'a second less never is';
        $nginx->stop;
    };
}

subtest 'on the real clock' => sub {
    my @kinds = qw(token_bucket fixed_window sliding_window);
    my $nginx = start_nginx(
        http   => join('', map {"throttle_$_ $_ rate=2r/s;\n"} @kinds),
        server => join('', map {"location /$_ { throttle $_; empty_gif; }\n"} @kinds),
    );
    my $client = $nginx->client;
    is wait_after_refusal($client, "/$_"), 1, "$_ asks for a second" for @kinds;
    sleep 1;
    is $client->get("/$_")->code, 200, "$_ admits after it" for @kinds;
    $nginx->stop;
};

done_testing;

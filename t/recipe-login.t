#!/usr/bin/env perl

# nginx-conf/login.conf does what it says.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude intercept);
use Test::Throttle::Proxy    qw(statuses);
use Test::Throttle::Recipe   qw(start_recipe);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_recipe('login', clock => $clock);

# What that address gets for each request, when the application answers with these statuses.
sub attempts {
    my ($address, $line, @answers) = @_;
    return join ' ', map { conclude($nginx, $nginx->send_as($address, $line), $_)->code } @answers;
}

is attempts('192.0.2.1', 'POST /login', (200, 303) x 50), join(' ', (200, 303) x 50), '100 good logins pass';
is attempts('192.0.2.1', 'POST /login', (502, 503) x 3),  join(' ', (502, 503) x 3),  'an outage does not count';
is attempts('192.0.2.1', 'POST /login', (401) x 4, 200, 401, 200), '401 401 401 401 200 401 429',
    'five failures do, and a success between them forgives none';
is attempts('192.0.2.1', "POST $_",     200), 429, "$_ is no way round" for qw(/login/ /LOGIN);
is attempts('192.0.2.1', 'GET /login',  200), 200, 'the form is still served';
is attempts('192.0.2.2', 'POST /login', 200), 200, 'a neighbour logs in';
$clock->advance(600);
is attempts('192.0.2.1', 'POST /login', 200), 200, 'and so does the client, ten minutes later';

subtest '100 guesses at once' => sub {
    my @clients = map { $nginx->send_as('192.0.2.3', 'POST /login') } 1 .. 100;
    my @held    = map { $nginx->upstream->take } 1 .. 5;
    ok $nginx->upstream_is_idle, 'five reach the application';
    $_->answer(401) for @held;
    my %count;
    $count{ statuses($_) }++ for @clients;
    is $count{401},               5,  'and fail';
    is $count{429} + $count{403}, 95, 'the rest are refused';

    is attempts('192.0.2.3', 'GET /', 200), 403, 'the address is banned from the site';
    $clock->advance(900);
    is attempts('192.0.2.3', 'POST /login', 200), 200, 'for a quarter of an hour';
};

subtest 'hanging up is no refund' => sub {
    for (1 .. 5) {
        my $held = intercept($nginx, $nginx->send_as('192.0.2.4', 'POST /login'));
        ok $held->disconnect_client->is_abandoned, 'the client leaves';
    }
    is attempts('192.0.2.4', 'POST /login', 200), 429, 'and each attempt has counted';
};

$nginx->stop;

done_testing;

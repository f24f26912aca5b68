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
is attempts('192.0.2.1', 'POST /login', (502 .. 504) x 5), join(' ', (502 .. 504) x 5), 'an outage does not count';
is attempts('192.0.2.1', 'POST /login', (401) x 4, 200, 500, 200), '401 401 401 401 200 500 429',
    'five failures do, and a success between them forgives none';
is attempts('192.0.2.1', "POST $_",     200), 429, "$_ is no way round" for qw(/login/ /LOGIN);
is attempts('192.0.2.1', 'GET /login',  200), 200, 'the form is still served';
is attempts('192.0.2.2', 'POST /login', 200), 200, 'a neighbour logs in';
$clock->advance(600);
is attempts('192.0.2.1', 'POST /login', 200), 200, 'and so does the client, ten minutes later';

subtest '50 good logins at once, from an office with four failures' => sub {
    attempts('192.0.2.5', 'POST /login', (401) x 4);
    my @clients = map { $nginx->send_as('192.0.2.5', 'POST /login') } 1 .. 50;
    my $first   = $nginx->upstream->take;
    ok $nginx->upstream_is_idle, 'take turns';
    is attempts('192.0.2.5', 'GET /login',  200), 200, 'the form does not wait';
    is attempts('192.0.2.6', 'POST /login', 200), 200, 'nor does another address';
    $first->answer;
    $nginx->upstream->serve(49);
    is statuses(@clients),                  join(' ', (200) x 50), 'all pass';
    is attempts('192.0.2.5', 'GET /', 200), 200,                   'and earn no ban';
};

subtest 'a body that stalls' => sub {
    my $stalled = $nginx->send_as('192.0.2.7', 'POST /login', 'Content-Length: 9');
    $nginx->settle;
    my $next = $nginx->send_as('192.0.2.7', 'POST /login');
    ok $nginx->upstream_is_idle, 'holds up the next login';
    $clock->advance(5);
    $nginx->settle;
    is conclude($nginx, $next)->code, 200, 'for five seconds';
};

subtest '100 guesses at once' => sub {
    my @clients = map { $nginx->send_as('192.0.2.3', 'POST /login') } 1 .. 100;
    $nginx->upstream->take->answer(401) for 1 .. 5;
    my %count;
    $count{ statuses($_) }++ for @clients;
    is $count{401},                      5,  'five reach the application';
    is $count{429} + ($count{403} // 0), 95, 'the rest are refused';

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

# A worker that has had a queue waits for one more timer.
$clock->advance(1);
$nginx->stop;

done_testing;

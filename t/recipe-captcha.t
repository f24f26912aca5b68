#!/usr/bin/env perl

# nginx-conf/captcha.conf does what it says.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude intercept);
use Test::Throttle::Gateway  qw($AUTHORIZATION $TOKEN api_request);
use Test::Throttle::Recipe   qw(start_recipe);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_recipe('captcha', clock => $clock, files => { 'captcha.token' => "$TOKEN\n" });

sub visit {
    my ($address, $path) = @_;
    return conclude($nginx, $nginx->send_as($address, 'GET ' . ($path // '/')));
}

sub pages {
    my ($address, $count) = @_;
    return scalar grep { visit($address)->code == 200 } 1 .. $count;
}

sub call {
    my ($method, $path, $body, @headers) = @_;
    return $nginx->visitor->exchange(api_request($method, "/captcha-api/$path", $body, @headers))->code;
}

# Plays the application's part.
sub solve {
    my ($address) = @_;
    my $held = intercept($nginx, $nginx->send_as($address, 'POST /challenge', 'X-Client: 0.0.0.0/0'));
    my $status
        = call(POST => 'lists/humans', { entry => scalar $held->header('X-Client'), ttl => '1h' }, $AUTHORIZATION);
    $held->answer->client->response;
    return $status;
}

is pages('192.0.2.1', 31), 30, 'a client has 30 pages a minute';
my $refusal = visit('192.0.2.1', '/shoes?size=9&page=2');
is $refusal->code . ' ' . $refusal->header('Location'), '303 /challenge?/shoes?size=9&page=2',
    'and is then sent to the challenge';
is visit('192.0.2.1', $refusal->header('Location'))->code, 200, 'which it can reach';

is solve('192.0.2.1'),      200, 'solving it';
is pages('192.0.2.1', 271), 270, 'earns 300 a minute';
$refusal = visit('192.0.2.1');
is $refusal->code . ' ' . $refusal->header('Retry-After'), '429 1', 'and beyond that a plain refusal';
is pages('192.0.2.2', 31),                                 30,      'for that client alone';
$clock->advance(3600);
is pages('192.0.2.1', 31), 30, 'and for an hour';

is scalar(grep { visit('192.0.2.5', "/$_.png")->code == 200 } 1 .. 300), 300, 'assets have a limit of their own';
is visit('192.0.2.5', '/logo.png')->code,                                429, 'past which there is no challenge';
is pages('192.0.2.5', 31),                                               30,  'and they take nothing from pages';

solve('2001:db8::1');
is pages('2001:db8::2', 31), 31, 'an IPv6 client keeps it within its /64';
is join(' ', map { visit('192.0.2.3', '/challenge')->code } 1 .. 11), join(' ', (200) x 10, 429),
    'challenges are limited too';
is visit('192.0.2.3', $_)->code, 429, "$_ is no way round" for qw(/challenge/ /Challenge);

for my $path (qw(/challenge/ /Challenge /elsewhere)) {
    my $held = intercept($nginx, $nginx->send_as('192.0.2.4', "POST $path", 'X-Client: 0.0.0.0/0'));
    is $held->header('X-Client'), '192.0.2.4', "X-Client cannot be forged at $path";
    $held->answer->client->response;
}

my $entry = { entry => '192.0.2.9' };
is call(POST => 'lists/humans', $entry),                                         401, 'the list needs the token';
is call(POST => 'lists/humans', $entry, $AUTHORIZATION, 'X-Real-IP: 192.0.2.9'), 403, 'and a call from this machine';
is call(PATCH => 'rules/pages', { rate => '1000r/s' }, $AUTHORIZATION),          403, 'the token changes no rule';

$nginx->stop;

done_testing;

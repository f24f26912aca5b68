#!/usr/bin/env perl

# nginx-conf/api-plans.conf does what it says.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use JSON::PP qw(decode_json);
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude);
use Test::Throttle::Gateway  qw(api_request);
use Test::Throttle::Recipe   qw(start_recipe);

my $clock = Test::Throttle::Clock->new('2030-06-12 23:00:00');
my $nginx = start_recipe('api-plans', clock => $clock, server => 'location /throttle/ { throttle_api auth=off; }');

sub call {
    my ($account, $plan) = @_;
    my @request = ('192.0.2.1', 'GET /api/orders.html', 'X-Account: forged', 'X-Plan: enterprise');
    return conclude($nginx, $nginx->send_identified([ 204, "X-Account: $account", "X-Plan: $plan" ], @request));
}

sub passed {
    my ($count, @caller) = @_;
    return scalar grep { call(@caller)->code == 200 } 1 .. $count;
}

sub refusal {
    my (@caller) = @_;
    my $response = call(@caller);
    my $body     = decode_json($response->content);
    return join ' ', $response->code, scalar $response->content_type, @$body{qw(error limit retry_after)};
}

is passed(6, ann => 'free'),    5,  'the free plan has 5 a second, whatever the client claims';
is passed(51, bob => 'pro'),    50, 'pro has 50';
is passed(6, cat => 'unknown'), 5,  'an unknown plan is the free one';
is refusal(ann => 'free'),      '429 application/json rate_limited pace 1',   'a refusal is JSON';
is call(dan => 'enterprise')->header('RateLimit-Policy'), '"pace";q=200;w=1', 'enterprise has no daily quota';
is conclude($nginx, $nginx->send_identified([401], '192.0.2.1', 'GET /api/'))->code, 401, 'a bad key gets nothing';

$clock->advance(1);
like call(ann => 'free')->header('RateLimit'), qr/"daily";r=994;/,   'the free plan has 1,000 a day';
like call(ann => 'pro')->header('RateLimit'),  qr/"daily";r=99993;/, 'and an upgrade keeps what was used';

# A quota of its own saves the test a thousand requests.
my $override = api_request(PUT => '/throttle/rules/daily/keys/override?key=ann', { rate => '7r/d' });
is $nginx->client->exchange($override)->code, 200, 'an account at the end of its quota';
is refusal(ann => 'free'),                    '429 application/json rate_limited daily 3599', 'waits for midnight';
$clock->advance(3599);
like call(ann => 'free')->header('RateLimit'), qr/"daily";r=6;/, 'the next day starts afresh';

$nginx->client->exchange(api_request(PUT => '/throttle/rules/daily/keys/override', { key => 'eve', rate => '0r/d' }));
my $suspended = call(eve => 'free');
is $suspended->header('Retry-After'), undef, 'an account whose limit is 0 has no time to wait for';
is_deeply decode_json($suspended->content), { error => 'rate_limited', limit => 'daily', retry_after => undef },
    'and its refusal is still JSON';

$nginx->stop;

done_testing;

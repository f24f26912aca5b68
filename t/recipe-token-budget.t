#!/usr/bin/env perl

# nginx-conf/token-budget.conf does what it says.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude intercept);
use Test::Throttle::Recipe   qw(start_recipe);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_recipe('token-budget', clock => $clock);

sub prompt {
    my ($account) = @_;
    return $nginx->send_identified([ 204, "X-Account: $account" ], '192.0.2.1', 'POST /v1/chat', 'X-Tokens-Used: 0');
}

# What the account has left. The request that looks is refunded.
sub budget {
    my ($account) = @_;
    my ($left)    = conclude($nginx, prompt($account), 400)->header('RateLimit') =~ /;r=(\d+)/;
    return $left + 4000;
}

conclude($nginx, prompt('ann'), 200, 'X-Tokens-Used: 150');
is budget('ann'), 59_850, 'a short answer costs what it used';
conclude($nginx, prompt('ann'), 200, 'X-Tokens-Used: 9850');
is budget('ann'), 50_000, 'and so does a long one';
conclude($nginx, prompt('ann'), 200);
is budget('ann'), 46_000, 'with no figure the estimate stands, whatever the client says';
conclude($nginx, prompt('ann'), $_) for 404, 429, 502, 503;
is budget('ann'), 46_000, 'a rejected request and an outage are free';
is conclude($nginx, $nginx->send_identified([ 204, 'X-Account: ann' ], '192.0.2.1', 'GET /v1/models'))->code, 200,
    'the list of models is served';
is budget('ann'), 46_000, 'for nothing';
is conclude($nginx, $nginx->send_identified([401], '192.0.2.1', 'GET /v1/models'))->code, 401, 'but not to a stranger';

conclude($nginx, prompt('eve'), 400, 'X-Tokens-Used: 1000');
is budget('eve'), 59_000, 'an error with a figure costs that';
my $left = intercept($nginx, prompt('eve'));
ok $left->disconnect_client->is_abandoned, 'a client hangs up';
is budget('eve'), 55_000, 'and pays the estimate';

is conclude($nginx, prompt('ann'), 200, 'X-Tokens-Used: 52000')->code, 200, 'an answer may overdraw the budget';
is conclude($nginx, prompt('ann'))->header('Retry-After'), 600, 'the next waits for the debt and its own estimate';
$clock->advance(600);
is conclude($nginx, prompt('ann'))->code, 200, 'and then passes';

my @running = map { intercept($nginx, prompt('bob')) } 1 .. 20;
is scalar @running, 15, 'requests that run at once each hold the estimate';
$_->answer(200, 'X-Tokens-Used: 100')->client->response for @running;
$nginx->settle;
is budget('bob'), 58_500, 'until they end';

$nginx->stop;

done_testing;

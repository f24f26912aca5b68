#!/usr/bin/env perl

# nginx-conf/may-i.conf does what it says, on two nodes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use JSON::PP                qw(decode_json);
use Test::Throttle::Gateway qw(api_request);
use Test::Throttle::Recipe  qw(start_recipe);
use Test::Throttle::Redis   qw(start_redis);

my $redis = start_redis();
my @nodes = map { start_recipe('may-i', redis => $redis, server => 'location /api/ { throttle_api auth=off; }') } 0, 1;

# Asks each node in turn, and gives the status and the fields of the JSON.
sub may_i {
    my ($question, $key) = @_;
    state $turn = 0;
    my $response = $nodes[ $turn++ % 2 ]->visitor->get("/may-i/$question", $key ? "X-Key: $key" : ());
    die "$question is not answered in JSON" if $response->content_type ne 'application/json';
    my $answer = decode_json($response->content);
    return join ' ', $response->code, map { "$_=" . ($answer->{$_} // 'null') } sort keys %$answer;
}

is may_i(sms => 15550100), "200 allowed=1 remaining=$_", "a text message, with $_ left" for 2, 1, 0;
like may_i(sms => 15550100), qr/^429 allowed=0 retry_after=(?:5\d\d|600)$/, 'the fourth must wait' for @nodes;
is may_i(sms => 15550101), '200 allowed=1 remaining=2', 'another key has its own';

is may_i('export?cost=70', 'ann'), '200 allowed=1 remaining=30', 'a cost is taken';
like may_i('export?cost=40', 'ann'), qr/^429 allowed=0 retry_after=8\d{3}$/, 'whole or not at all';
is may_i('export?cost=0',   'ann'), '200 allowed=1 remaining=30', 'a cost of 0 only looks';
is may_i('export',          'ann'), '200 allowed=1 remaining=29', 'none is a cost of 1';
is may_i('export?cost=101', 'bob'), '429 allowed=0 retry_after=', 'no wait makes room for too much';

is may_i('sms'),             '400 error=X-Key is missing', 'a key is needed';
is may_i('fax.html', 'ann'), '404 error=no such limit',    'and a known limit';

for my $node (@nodes) {
    $node->client->exchange(api_request(PUT => '/api/rules/sms/keys/override', { key => 'vip', rate => 'off' }));
    $node->client->exchange(api_request(PATCH => '/api/rules/export', { dry_run => 'true' }));
}
is may_i(sms    => 'vip'), '200 allowed=1 remaining=null', 'a key with no limit is answered in JSON';
is may_i(export => 'ann'), '200 allowed=1 remaining=null', 'and so is a dry run';

$_->stop for @nodes;

done_testing;

#!/usr/bin/env perl

# What a rule does on one node, it does when shared.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet   qw(in_turn seconds_for);
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my $redis = start_redis();
my @nodes = start_nodes(2, redis => $redis->url, workers => 2, http => <<'HTTP', server => <<'SERVER');
throttle_headers all;
add_header X-Status       $throttle_status always;
add_header X-Would-Refuse $throttle_would_refuse always;

throttle_token_bucket   three  key=$arg_key rate=3r/h redis=fleet;
throttle_token_bucket   twin   key=$arg_key rate=3r/h redis=fleet;
throttle_sliding_window tiered key=$arg_key rate=$arg_rate default_rate=2r/h redis=fleet;
throttle_fixed_window   priced key=$arg_key rate=10r/year cost=$arg_cost redis=fleet;
throttle_sliding_window brief  key=$arg_key rate=1r/s redis=fleet;
throttle_token_bucket   trial  key=$arg_key rate=2r/h dry_run redis=fleet;
throttle_token_bucket   member key=$account rate=3r/h after_auth redis=fleet;

throttle_leaky_bucket paced key=all rate=10r/s queue=10 redis=fleet;
throttle_token_bucket lined key=all rate=10r/s burst=2 queue=10 redis=fleet;
throttle_leaky_bucket slow  key=all rate=1r/h queue=10 max_wait=1s redis=fleet;
HTTP
location /three  { throttle three;  empty_gif; }
location /twin   { throttle twin;   empty_gif; }
location /tiered { throttle tiered; empty_gif; }
location /priced { throttle priced; empty_gif; }
location /brief  { throttle brief;  empty_gif; }
location /trial  { throttle trial;  empty_gif; }
location /paced  { throttle paced;  empty_gif; }
location /lined  { throttle lined;  empty_gif; }
location /slow   { throttle slow;   empty_gif; }
location /dry    { throttle three;  throttle_dry_run on; empty_gif; }
location /return { throttle three;  return 200; }
location /hops   { throttle three;  try_files /none /three$is_args$args; }
location /member { throttle member; auth_request /auth; auth_request_set $account ann; empty_gif; }
location = /auth { internal; return 204; }
SERVER
my ($one, $two) = @nodes;

subtest 'keys and rules count apart' => sub {
    is in_turn(\@nodes, 6, $_),       3, $_ for qw(/three?key=a /three?key=b /twin?key=a);
    is in_turn(\@nodes, 6, '/three'), 3, 'an empty key is the client, on every node';
};

subtest 'tiers' => sub {
    is in_turn(\@nodes, 8, '/tiered?key=a'),           2, 'the default';
    is in_turn(\@nodes, 8, '/tiered?key=b&rate=5r/h'), 5, 'a rate from a variable';
    is in_turn(\@nodes, 8, '/tiered?key=b&rate=7r/h'), 2, 'a higher tier adds only the difference';
    is in_turn(\@nodes, 8, '/tiered?key=b&rate=off'),  8, '"off" is no limit';
    is in_turn(\@nodes, 8, '/tiered?key=c&rate=0r/h'), 0, 'a count of 0 refuses all';
};

subtest 'cost' => sub {
    is in_turn(\@nodes, 4, '/priced?key=a&cost=4'),  2, 'two at 4 fit in 10';
    is in_turn(\@nodes, 4, '/priced?key=a&cost=0'),  4, 'a cost of 0 only looks';
    is in_turn(\@nodes, 4, '/priced?key=a&cost=1'),  2, 'and cheaper ones get the rest, though dear ones were refused';
    is in_turn(\@nodes, 2, '/priced?key=b&cost=11'), 0, 'more than the limit never passes';
    is in_turn(\@nodes, 2, '/priced?key=b&cost=10'), 1, 'and takes nothing';
};

subtest 'headers tell of the whole fleet' => sub {
    my @responses = map { $_->get('/three?key=headers') } @nodes, @nodes;
    is $responses[0]->header('RateLimit-Policy'), '"three";q=3;w=3600',                               'the policy';
    is join(' ', map { $_->header('RateLimit') =~ /^"three";r=(\d+);t=\d+$/ } @responses), '2 1 0 0', 'what remains';
    like $responses[3]->header('Retry-After'), qr/^(?:11[89]\d|1200)$/, 'Retry-After is a third of the hour';
};

subtest 'a client that waits for Retry-After gets in at another node' => sub {
    my $refusal = wait_until(
        'a request is refused',
        sub {
            my $response = $one->get('/brief?key=a');
            $response->code == 429 && $response;
        }
    );
    sleep $refusal->header('Retry-After');
    is $two->get('/brief?key=a')->code, 200, 'it passes';
};

subtest 'dry runs' => sub {
    my @responses = map { $_->get('/trial?key=a') } @nodes, @nodes;
    is join(' ', map { $_->code } @responses),                            '200 200 200 200', 'refuse nobody';
    is join(' ', map { $_->header('X-Would-Refuse') // '-' } @responses), '- - trial trial', 'but count together';

    is in_turn(\@nodes, 6, '/dry?key=dry'),   6, 'throttle_dry_run refuses nobody';
    is in_turn(\@nodes, 6, '/three?key=dry'), 3, 'and leaves the enforced count alone';
};

subtest 'every way through nginx' => sub {
    is in_turn(\@nodes, 6, '/return?key=return'),                              3, 'a location that runs "return"';
    is flood([ map { $_->clients } @nodes ], 400, '/return?key=crowd')->{200}, 3, 'also in parallel';
    is in_turn(\@nodes, 6, '/hops?key=hops'),                                  3, 'an internal redirect charges once';
    is in_turn(\@nodes, 6, '/member'),                                         3, 'after_auth';
};

for my $case ([ paced => 1 ], [ lined => 2 ]) {
    my ($rule, $burst) = @$case;
    subtest "the queues of \"$rule\" drain at one rate" => sub {
        my @clients = map { $_->client } (@nodes) x 6;
        my @responses;
        my $seconds = seconds_for(
            sub {
                $_->send_gets("/$rule") for @clients;
                @responses = map { $_->responses(1) } @clients;
            }
        );
        is join(' ', map { $_->code } @responses), join(' ', (200) x 12), 'all get through';
        ok scalar(grep { $_->header('X-Status') eq 'DELAYED' } @responses), 'after waiting';
        cmp_ok $seconds, '>=', (12 - $burst) / 10 - 0.02, 'and no sooner than on one node';
    };
}

is in_turn(\@nodes, 3, '/slow'), 1, 'max_wait bounds the wait for a shared rule';

$_->stop for @nodes;

done_testing;

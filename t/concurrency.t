#!/usr/bin/env perl

# throttle_concurrency: at most "max" requests of a key are in flight.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Proxy   qw(start_proxy statuses verdict);

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
throttle_concurrency five   max=5;
throttle_concurrency keyed  max=1 key=$http_x_key status=503;
throttle_concurrency costly max=5 cost=$http_x_cost;
throttle_concurrency tiered max=$http_x_max default_max=2;
throttle_concurrency late   max=1 key=$account after_auth;
throttle_concurrency dry    max=1 dry_run;
throttle_headers five;
HTTP
location /five   { throttle five;   proxy_pass http://backend; }
location /keyed  { throttle keyed;  proxy_pass http://backend; }
location /costly { throttle costly; proxy_pass http://backend; }
location /tiered { throttle tiered; proxy_pass http://backend; }
location /dry    { throttle dry;    proxy_pass http://backend; }

location /now/five   { throttle five;   return 200; }
location /now/costly { throttle costly; return 200; }
location /now/dry    { throttle dry;    return 200; }

location /late {
    throttle late;
    auth_request /auth;
    auth_request_set $account $http_x_account;
    proxy_pass http://backend;
}
location = /auth { return 204; }

location /tried   { throttle five; try_files /missing @tried; }
location @tried   { throttle five; error_page 404 = /five; return 404; }
location /leaves  { throttle five; try_files /missing /unruled; }
location /unruled { proxy_pass http://backend; }
location /parent  { throttle five; auth_request /now/five; proxy_pass http://backend; }
SERVER
my $upstream = $nginx->upstream;

sub answer_to {
    my (@request) = @_;
    return $nginx->ask(1, @request)->response;
}

# Besides the one that looks.
sub five_in_flight {
    return 4 - answer_to('/now/five')->header('X-Remaining');
}

subtest 'exactly five of a hundred at once, on two workers' => sub {
    my @clients = map { $nginx->client_of($_) } 1 .. 100;
    for my $round (1 .. 3) {
        $_->send_gets('/five') for @clients;
        my @held = map { $upstream->take } 1 .. 5;
        wait_until(
            '95 are answered',
            sub {
                95 == grep { $_->answers_within(0) } @clients;
            }
        );
        ok $nginx->upstream_is_idle, "round $round: no sixth reaches the upstream";
        $_->answer for @held;
        is join(' ', sort split / /, statuses(@clients)), join(' ', (200) x 5, (429) x 95), 'the others are refused';
        $nginx->settle;
    }
};

subtest 'headers and variables' => sub {
    my $passed = answer_to('/now/five');
    is verdict($passed),                    '200 PASSED five',                     'a request passes';
    is $passed->header('RateLimit-Policy'), '"five";q=5;qu="concurrent-requests"', 'the policy names its unit';
    is $passed->header('RateLimit'),        '"five";r=4', 'four slots are left, for no set time';
    is $passed->header('Retry-After'),      undef,        'and there is nothing to wait for';

    my @held    = map { $nginx->hold($_, '/five') } 1 .. 5;
    my $refused = answer_to('/now/five');
    is verdict($refused),               '429 REJECTED five', 'the sixth is refused, also by a "return"';
    is $refused->header('Retry-After'), 1,                   'for a second';
    like $refused->header('RateLimit'), qr/^"five";r=0\b/, 'with nothing left';

    shift(@held)->answer;
    is five_in_flight(), 4, 'a refused request gives back nothing, and an answered one its slot';
};

subtest 'keys' => sub {
    my @held = map { $nginx->hold(0, '/keyed', "X-Key: $_") } qw(a b);
    is verdict(answer_to('/keyed', "X-Key: $_")), '503 REJECTED keyed', "$_ has a slot of its own" for qw(a b);
};

subtest 'cost' => sub {
    my $free  = sub { answer_to('/now/costly', 'X-Cost: 0')->header('X-Remaining') };
    my $three = $nginx->hold(0, '/costly', 'X-Cost: 3');
    is $free->(),                               2,   'a cost of 3 takes three slots';
    is answer_to('/costly', 'X-Cost: 3')->code, 429, 'another 3 do not fit';
    my $two = $nginx->hold(0, '/costly', 'X-Cost: 2');
    is $free->(), 0, '2 do, and a cost of 0 still looks';
    $three->answer;
    is $free->(), 3, 'each gives back what it took';
    $two->answer;
    is $free->(), 5, 'until all are free';

    my $oversized = answer_to('/costly', 'X-Cost: 6');
    is $oversized->code,                  429,   'a cost above the limit is refused';
    is $oversized->header('Retry-After'), undef, 'and waiting would not help';
};

subtest 'tiers' => sub {
    is answer_to('/tiered', 'X-Max: 0')->code, 429, '0 refuses all';
    my @held = map { $nginx->hold($_, '/tiered') } 1 .. 2;
    is answer_to('/tiered', "X-Max: $_")->code, 429, "'$_' takes the default" for '', 'many', '-1';

    push @held, $nginx->hold(0, '/tiered?third', 'X-Max: 3');
    is $held[-1]->name,                        'third', 'a higher tier has room';
    is answer_to('/tiered', 'X-Max: 3')->code, 429,     'and counts the slots that were taken under the lower';
    is $nginx->hold(0, '/tiered?free', 'X-Max: off')->name, 'free', '"off" is no limit';
};

subtest 'after_auth' => sub {
    my @held = map { $nginx->hold(0, '/late', "X-Account: $_") } qw(a b);
    is verdict(answer_to('/late', 'X-Account: a')), '429 REJECTED late', 'the key comes from auth_request_set';
};

subtest 'a dry run' => sub {
    my $held     = $nginx->hold(0, '/dry');
    my $response = answer_to('/now/dry');
    is $response->code,                     200,   'refuses nobody';
    is $response->header('X-Would-Refuse'), 'dry', 'and reports';
    $held->answer;
    is answer_to('/now/dry')->header('X-Would-Refuse'), undef, 'until the slot is back';
};

# With another slot held in the same worker, one given back twice would show.
subtest 'a slot is taken once, and held until the request ends' => sub {
    my $bystander = $nginx->hold(0, '/five');
    for my $path (qw(/tried /leaves /parent)) {
        my $held = $nginx->hold(0, $path);
        is five_in_flight(), 2, "$path holds one";
        $held->answer;
        is five_in_flight(), 1, 'and gives back one';
    }

    my $first = $nginx->hold(0, '/five');
    $first->answer(200, 'X-Accel-Redirect: /five?again');
    my $again = $upstream->take;
    is five_in_flight(), 2, 'X-Accel-Redirect takes no second one';
    $again->send_head(200, 'Content-Length: 2')->send_text('a');
    is five_in_flight(), 2, 'a response that has begun still holds it';
    $again->send_text('b');
    is five_in_flight(), 1, 'until its last byte';
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Rate and concurrency rules are all or nothing together.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Proxy   qw(start_proxy statuses verdict);

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
throttle_zone other 1m;
throttle_concurrency  slots max=2         key=$args cost=$http_x_cost;
throttle_concurrency  wide  max=100       key=$args cost=$http_x_cost;
throttle_token_bucket rate  rate=5r/year  key=$args cost=$http_x_cost;
throttle_token_bucket apart rate=5r/year  key=$args cost=$http_x_cost zone=other;
HTTP
location /rate-first  { throttle rate slots;  proxy_pass http://backend; }
location /slots-first { throttle slots rate;  proxy_pass http://backend; }
location /two-zones   { throttle slots apart; proxy_pass http://backend; }
location /two-slots   { throttle wide slots;  proxy_pass http://backend; }

location /left/slots { throttle slots; empty_gif; }
location /left/wide  { throttle wide;  empty_gif; }
location /left/rate  { throttle rate;  empty_gif; }
location /left/apart { throttle apart; empty_gif; }

# The page of a refusal stays in flight for as long as the test likes.
location /paged { throttle slots rate; error_page 429 /page; empty_gif; }
location /page  { proxy_pass http://backend; }
SERVER
my $upstream = $nginx->upstream;

sub left {
    my ($rule, $key) = @_;
    return $nginx->ask(1, "/left/$rule?$key", 'X-Cost: 0')->response->header('X-Remaining');
}

for my $case ([qw(rate-first rate)], [qw(slots-first rate)], [qw(two-zones apart)]) {
    my ($key, $rate) = @$case;
    my $path = "/$key?$key";

    subtest $key => sub {
        my @clients = map { $nginx->client_of($_) } 1 .. 30;
        $_->send_gets($path) for @clients;
        my @held = map { $upstream->take } 1 .. 2;
        wait_until(
            '28 are refused',
            sub {
                28 == grep { $_->answers_within(0) } @clients;
            }
        );
        is left($rate, $key), 3, 'of 30 requests at once, the 28 that found no slot spent no token';

        $_->answer for @held;
        $nginx->hold($_, $path)->answer for 1 .. 3;
        is verdict($nginx->ask($_, $path)->response), "429 REJECTED $rate", 'the tokens run out' for 0, 1;
        is left(slots => $key), 2, 'and those requests kept no slot';
    };
}

subtest 'a request that a rate refuses has no slot even while it lasts' => sub {
    is $nginx->admitted(5, '/paged?paged'), 5, 'the tokens are spent';
    my $page = $nginx->hold(0, '/paged?paged');
    is left(slots => 'paged'),          2,   'both slots are free during its error page';
    is statuses($page->answer->client), 429, 'which is served';
};

subtest 'two concurrency rules' => sub {
    my @held = map { $nginx->hold($_, '/two-slots?two') } 0, 1;
    is verdict($nginx->ask(0, '/two-slots?two')->response), '429 REJECTED slots', 'the narrow one refuses';
    is left(wide => 'two'),                                 98, 'and the wide one counts only those in flight';
    $_->answer for @held;
    is left(wide => 'two') . ' ' . left(slots => 'two'), '100 2', 'which give back a slot of each';
};

$nginx->stop;

done_testing;

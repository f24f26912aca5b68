#!/usr/bin/env perl

# Limits are exact with several workers and many clients at once.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Flood  qw(flood);
use Test::Throttle::Server qw(start_nginx);

my $nginx = start_nginx(workers => 4, http => <<'HTTP', server => <<'SERVER');
add_header X-Worker $pid always;

throttle_token_bucket   bucket  rate=$arg_rate default_rate=50r/year key=$args;
throttle_fixed_window   fixed   rate=$arg_rate default_rate=50r/year key=$args;
throttle_sliding_window sliding rate=$arg_rate default_rate=50r/year key=$args;

throttle_token_bucket   narrow rate=10000r/year burst=5000 key=all;
throttle_sliding_window wide   rate=8000r/year key=all;

throttle_token_bucket many rate=1r/year key=$arg_key;
HTTP
location /bucket  { throttle bucket;  empty_gif; }
location /fixed   { throttle fixed;   empty_gif; }
location /sliding { throttle sliding; return 200; }

location /forward  { throttle narrow wide; empty_gif; }
location /backward { throttle wide narrow; empty_gif; }
location /wide     { throttle wide;        empty_gif; }

location /many { throttle many; empty_gif; }
SERVER

my @clients = $nginx->clients;

# The usual limit on open files leaves room for a thousand connections, but not for more.
my @crowd = map { $nginx->client } 1 .. 1000;

for my $kind (qw(bucket fixed sliding)) {
    subtest $kind => sub {
        $_->send_gets("/$kind?crowd") for @crowd;
        my (%statuses, %workers);
        for my $response (map { $_->response } @crowd) {
            $statuses{ $response->code }++;
            $workers{ $response->header('X-Worker') }++;
        }
        is_deeply \%statuses, { 200 => 50, 429 => 950 }, '50 of 1,000 parallel requests pass';
        is keys %workers, 4, 'and every worker served some';

        is_deeply flood(\@clients, 40_000, "/$kind?rate=30000r/year"), { 200 => 30_000, 429 => 10_000 },
            'no charge is lost while all workers hammer one key';
    };
}

subtest 'two rules stay all or nothing, in whichever order workers take them' => sub {
    my %statuses;
    for (1 .. 40) {
        $clients[$_]->send_gets(($_ % 2 ? '/forward' : '/backward') x 50) for keys @clients;
        $statuses{ $_->code }++ for map { $_->responses(50) } @clients;
    }
    is_deeply \%statuses, { 200 => 5000, 429 => 3000 }, 'the narrow rule admits its count';
    is flood(\@clients, 4000, '/wide')->{200}, 3000, 'and the wide one was charged for those alone';
};

subtest 'workers that meet a new key together give it one count' => sub {
    my $passes = 0;
    for my $round (1 .. 25) {
        $_->send_gets(map {"/many?key=$round-$_"} 1 .. 100) for @clients;
        $passes += grep { $_->code == 200 } map { $_->responses(100) } @clients;
    }
    is $passes, 2500, 'each key passed once';
};

subtest 'no key is lost while workers fill the table together' => sub {
    is_deeply flood(\@clients, 50_000, '/many?key=%d'), { 200 => 50_000 }, 'all are new';
    is_deeply flood(\@clients, 50_000, '/many?key=%d'), { 429 => 50_000 }, 'all are remembered';
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# A bad call about a rule gets a 4xx that names the cause, and changes nothing.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Console qw(refuses start_console);

my $nginx = start_console(http => <<'HTTP');
throttle_blacklist      banned;
throttle_token_bucket   perip  rate=10r/year;
throttle_token_bucket   costly rate=10r/h cost=5;
throttle_leaky_bucket   even   rate=1r/s;
throttle_sliding_window named  rate=10r/h key=$arg_key;
throttle_fixed_window   binary rate=10r/h key=$binary_remote_addr;
throttle_concurrency    slots  max=5;
throttle_bandwidth      files  rate=100k;
HTTP
is $nginx->passing(4, '/by/perip'), 4, 'a key uses four of ten';

my $rules = sub {
    [ map { $nginx->rule($_) } qw(perip costly even named slots files) ]
};
my $before = $rules->();

# A rule, a body, and the cause. The wording is that of "nginx -t".
my @BAD_SETTINGS = (
    [ perip => '"rate": "fast"',                 qr{rate "fast".*10r/s} ],
    [ perip => '"rate": 10',                     qr{rate "10".*10r/s} ],
    [ perip => '"rate": "0.5r/s"',               qr{1r/2s} ],
    [ perip => '"rate": "100r/M"',               qr/"m" or "month"/ ],
    [ perip => '"rate": "1000000001r/s"',        qr/1000000000/ ],
    [ perip => '"rate": "1r/2year"',             qr/1ms to a year/ ],
    [ perip => '"rate": "$arg_rate"',            qr/rate/ ],
    [ perip => '"rate": "100k"',                 qr{10r/s} ],
    [ files => '"rate": "10r/s"',                qr/100k or 10m/ ],
    [ files => '"rate": "101g"',                 qr/up to 100g/ ],
    [ files => '"burst": "2g"',                  qr/1 to 1g/ ],
    [ perip => '"max": 5',                       qr/max/ ],
    [ slots => '"rate": "1r/s"',                 qr/rate/ ],
    [ perip => '"rate": "20r/h", "burst": 0',    qr/burst/ ],
    [ perip => '"rate": "20r/h", "brust": 5',    qr/brust/ ],
    [ perip => '"rate": "1r/s", "rate": "2r/s"', qr/duplicate|once/ ],
    [ perip => '"ttl": "1h"',                    qr/rate/ ],
    [ perip => '',                               qr/rate/ ],
    (map { [ $_    => '"burst": 5',                   qr/burst/ ] } qw(even named slots)),
    (map { [ perip => qq("burst": $_),                qr/burst/ ] } qw(0 -1 1.5 true "many" 1000000001 [5])),
    (map { [ slots => qq("max": $_),                  qr/max/ ] } qw(-1 1.5 "many" 1000000001)),
    (map { [ perip => qq("rate": "20r/h", "ttl": $_), qr/ttl/ ] } qw(0 -1 "soon" "1M")),
);

for my $call ([ PATCH => '' ], [ PUT => '/keys/override?key=127.0.0.1' ]) {
    my ($method, $rest) = @$call;
    subtest "a bad setting, by $method" => sub {
        refuses $nginx, 400, $_->[2], $method => "rules/$_->[0]$rest", "{$_->[1]}" for @BAD_SETTINGS;
        refuses $nginx, 400, qr/JSON|rate/,
            $method => "rules/perip$rest",
            $_
            for undef, 'null', 'rate=20r/h', '{"rate": "20r/h"', '[{"rate": "20r/h"}]', '["20r/h"]';
    };
}

subtest 'what a rule as a whole cannot be given' => sub {
    refuses $nginx, 400, qr/rate/,         PATCH => 'rules/perip',  '{"rate": "off"}';
    refuses $nginx, 400, qr/key/,          PATCH => 'rules/perip',  '{"rate": "20r/h", "key": "192.0.2.1"}';
    refuses $nginx, 400, qr/bool|dry_run/, PATCH => 'rules/perip',  '{"rate": "20r/h", "dry_run": "maybe"}';
    refuses $nginx, 400, qr/cost/,         PATCH => 'rules/costly', $_ for '{"rate": "4r/h"}', '{"burst": 4}';
};

subtest 'nor can one key' => sub {
    refuses $nginx, 400, qr/dry_run/,
        PUT => 'rules/perip/keys/override?key=127.0.0.1',
        '{"rate": "1r/s", "dry_run": true}';
};

subtest 'a key that is missing, unfit or named twice' => sub {
    for my $call ([ GET => 'keys' ], [ DELETE => 'keys' ], [ DELETE => 'keys/override' ]) {
        my ($method, $path) = @$call;
        refuses $nginx, 400, qr/key/,     $method => "rules/perip/$path";
        refuses $nginx, 400, qr/address/, $method => "rules/perip/$path?key=ann";
        refuses $nginx, 400, qr/address/, $method => "rules/named/$path?client=ann";
        refuses $nginx, 400, qr/id/,      $method => "rules/named/$path?id=$_" for 'ann', '', 'f' x 100;
        refuses $nginx, 400, qr/key/,     $method => "rules/named/$path?key=ann&client=127.0.0.1";
        refuses $nginx, 400, qr/"ip"/,    $method => "rules/perip/$path?ip=127.0.0.1";
    }
    refuses $nginx, 400, qr/never counts by client/, DELETE => 'rules/binary/keys?client=127.0.0.1';
    refuses $nginx, 400, qr/key/, DELETE => 'rules/perip/keys?key=127.0.0.1', '{"key": "192.0.2.1"}';
    refuses $nginx, 400, qr/key/, PUT    => 'rules/perip/keys/override',      '{"rate": "20r/h"}';
};

subtest 'an unknown rule, call, method or parameter' => sub {
    refuses $nginx, 404, qr/unknown rule "$_"/, GET   => "rules/$_" for qw(nowhere Perip banned);
    refuses $nginx, 404, qr/unknown rule/,      PATCH => 'rules/nowhere', '{"rate": "1r/s"}';
    refuses $nginx, 404, qr/no such call/,      GET   => $_ for qw(rule rules/perip/key rules/perip/keys/127.0.0.1);
    refuses $nginx, 400, qr/"rate"/,            PATCH => 'rules/perip?rate=20r/h', '{"burst": 20}';
    refuses $nginx, 400, qr/"all"/,             GET   => "$_?all" for qw(status rules rules/perip);

    my %allowed = (
        'status'                    => 'GET',
        'openapi.json'              => 'GET',
        'rules'                     => 'GET',
        'rules/perip'               => 'GET, PATCH',
        'rules/perip/override'      => 'DELETE',
        'rules/perip/keys'          => 'GET, DELETE',
        'rules/perip/keys/override' => 'PUT, DELETE',
    );
    for my $path (sort keys %allowed) {
        my $response = $nginx->call(POST => $path, '{"rate": "20r/h"}');
        is $response->code . ' ' . $response->header('Allow'), "405 $allowed{$path}", "POST $path";
    }
};

is_deeply $rules->(), $before, 'no rule has changed';
is $nginx->passing(100, '/by/perip'),                    6, 'the key has six left';
is scalar $nginx->error_log->lines(qr/through the API/), 0, 'and no change is logged';
subtest 'a ttl may not end with a rule below its cost' => sub {
    $nginx->change_rule(costly => rate => '2r/h', burst => 10);
    refuses $nginx, 400, qr/cost/, PATCH => 'rules/costly', '{"burst": 20, "ttl": 1}';
};

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# How often refusals are logged, over time and over workers, and the variables in an access log.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::ErrorLog;
use Test::Throttle::Sandbox qw(read_file);
use Test::Throttle::Server  qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_nginx(clock => $clock, workers => 2, http => <<'HTTP', server => <<'SERVER');
error_log throttle.log info;
log_format decision '$status $throttle_status $throttle_rule $throttle_remaining $throttle_retry_after '
                    '$throttle_delay $throttle_would_refuse $throttle_client';

throttle_token_bucket first  rate=1r/m;
throttle_token_bucket second rate=1r/m;
throttle_token_bucket logged rate=1r/m;
throttle_token_bucket shadow rate=0r/m dry_run;
HTTP
location /first  { throttle first;  empty_gif; }
location /second { throttle second; empty_gif; }
location /logged { throttle logged shadow; throttle_log off; access_log decisions.log decision; empty_gif; }
SERVER

my ($client, $other_worker) = $nginx->clients;
my $log = Test::Throttle::ErrorLog->new($nginx->path('throttle.log'));

# The module's lines since the last call, as "level: text", less what nginx adds to each.
sub new_lines {
    state $seen = 0;
    my @lines = $log->lines(qr/throttle: /);
    my @new   = map { /\[(\w+)\] .*?throttle: (.*), client: / ? "$1: $2" : $_ } @lines[ $seen .. $#lines ];
    $seen = @lines;
    return \@new;
}

subtest 'by default, an error a second for each rule and worker' => sub {
    my $line = 'error: rule "first" refused key "127.0.0.1", retry after';
    $client->admitted(1, '/first');
    is_deeply new_lines(), [], 'a pass is not logged';
    $client->admitted(13, '/first');
    is_deeply new_lines(), ["$line 60s"], 'the first refusal is';

    $client->admitted(2, '/second');
    is_deeply new_lines(), ['error: rule "second" refused key "127.0.0.1", retry after 60s'],
        'another rule has its own line';
    $other_worker->admitted(1, '/first');
    is_deeply new_lines(), ["$line 60s"], 'and so has another worker';

    $clock->advance(0.999);
    $client->admitted(1, '/first');
    is_deeply new_lines(), [], 'nothing more within the second';
    $clock->advance(0.001);
    $client->admitted(1, '/first');
    is_deeply new_lines(), ["$line 59s, 13 more not logged"], 'the next line counts those left out';
    $clock->advance(1);
    $client->admitted(1, '/first');
    is_deeply new_lines(), ["$line 58s"], 'once';
};

$client->admitted(2, '/logged');
$nginx->stop;
$log->is_clean('nor in the log of requests');

is read_file($nginx->path('decisions.log')), <<'LOG', 'an access log can record the decision';
200 PASSED logged 0  0 shadow 127.0.0.1
429 REJECTED logged 0 60 0 shadow 127.0.0.1
LOG

done_testing;

#!/usr/bin/env perl

# throttle_log, show_key, and the variables in an access log.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::ErrorLog;
use Test::Throttle::Sandbox qw(read_file);
use Test::Throttle::Server  qw(start_nginx);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my %files = ('addresses.txt' => "127.0.0.1\n", 'keys.txt' => "eve\n");
my $nginx = start_nginx(clock => $clock, workers => 2, files => \%files, http => <<'HTTP', server => <<'SERVER');
error_log throttle.log info;
log_format decision '$status $throttle_status $throttle_rule $throttle_remaining $throttle_retry_after '
                    '$throttle_delay $throttle_would_refuse $throttle_client';
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;

throttle_token_bucket first  rate=1r/m;
throttle_token_bucket second rate=1r/m;
throttle_token_bucket trial  rate=1r/m dry_run;
throttle_token_bucket closed rate=0r/m;
throttle_token_bucket masked rate=0r/m key=$http_x_key;
throttle_token_bucket shown  rate=0r/m key=$text show_key;
throttle_token_bucket logged rate=1r/m;
throttle_token_bucket shadow rate=0r/m dry_run;
throttle_token_bucket fixed  rate=0r/m key=everyone;
throttle_blacklist local  file=addresses.txt;
throttle_blacklist keys   file=keys.txt key=$http_x_key;
throttle_blacklist agents file=keys.txt key=$http_x_key show_key;
map $uri $text { ~^/shown/(?<rest>(?s).*) $rest; }
HTTP
location /first  { throttle first;  empty_gif; }
location /second { throttle second; empty_gif; }
location /trial  { throttle trial;  empty_gif; }
location /logged { throttle logged shadow; throttle_log off; access_log decisions.log decision; empty_gif; }

location /closed {
    throttle closed;
    throttle_log error every;
    location /closed/inherited { }
    location /closed/info      { throttle_log info every; }
    location /closed/notice    { throttle_log notice every; }
    location /closed/warn      { throttle_log warn every; }
    location /closed/sparse    { throttle_log notice; }
    location /closed/off       { throttle_log off; }
}
location /masked { throttle masked; throttle_log warn every; }
location /fixed  { throttle fixed;  throttle_log warn every; }
location /local  { throttle local; }
location /keys   { throttle keys; }
location /agents { throttle agents; }
location /shown/ { throttle shown;  throttle_log warn every; }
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

subtest 'a dry run says what it would do' => sub {
    $client->admitted(5, '/trial');
    is_deeply new_lines(), ['error: rule "trial" would refuse key "127.0.0.1", retry after 60s'], 'as seldom';
};

subtest 'levels, "every" and "off"' => sub {
    my $text = 'rule "closed" refused key "127.0.0.1"';
    $client->admitted(3, '/closed/off');
    is_deeply new_lines(), [], 'off';
    $client->admitted(3, '/closed/sparse');
    is_deeply new_lines(), ["notice: $text"], 'a level alone does not inherit "every"';
    $client->admitted(3, '/closed/inherited');
    is scalar(grep {/^error: \Q$text\E/} @{ new_lines() }), 3, 'a location inherits both';
    for my $level (qw(info notice warn)) {
        $client->admitted(3, "/closed/$level");
        is_deeply new_lines(), [ ("$level: $text") x 3 ], "$level every";
    }
};

subtest 'keys are masked, unless they are addresses or constants, or show_key is set' => sub {
    $client->get('/masked', "X-Key: $_") for qw(secret-one secret-two secret-one);
    my @masks = map {/refused key (#[0-9a-f]{8})$/} @{ new_lines() };
    is @masks,                         3,         'a mask is # and eight hex digits';
    isnt $masks[0],                    $masks[1], 'which differ between keys';
    is $masks[0],                      $masks[2], 'and stay the same for one key';
    is scalar $log->lines(qr/secret/), 0,         'the key itself is nowhere';

    $client->get('/masked', 'X-Real-IP: 2001:db8:0:1::7');
    is_deeply new_lines(), ['warn: rule "masked" refused key "2001:db8:0:1::/64"'], 'the fallback address shows';

    $client->get('/fixed');
    is_deeply new_lines(), ['warn: rule "fixed" refused key "everyone"'], 'so does a constant';

    $client->get('/shown/ann');
    is_deeply new_lines(), ['warn: rule "shown" refused key "ann"'], 'show_key';
};

subtest 'a blacklist logs as a rule does' => sub {
    $client->get($_, 'X-Key: eve') for qw(/local /local /keys /agents);
    is_deeply [ map {s/#[0-9a-f]{8}$/MASK/r} @{ new_lines() } ],
        [
        'error: list "local" refused key "127.0.0.1"',
        'error: list "keys" refused key MASK',
        'error: list "agents" refused key "eve"',
        ],
        'as seldom, and with texts masked';
};

subtest 'a shown key cannot forge or flood a line' => sub {
    $client->get('/shown/a%22b%0Ac%1B%25s');
    like new_lines()->[0], qr/^warn: rule "shown" refused key "a\\(?:"|x22)b\\(?:n|x0a)c\\x1b%s"$/i, 'it is escaped';
    $client->get('/shown/' . 'k' x 5000);
    like new_lines()->[0], qr/^warn: rule "shown" refused key "k{32}.{0,1000}$/, 'a long one leaves room for the rest';
};

$client->admitted(2, '/logged');
$nginx->stop;
$log->is_clean('nor in the log of requests');

is read_file($nginx->path('decisions.log')), <<'LOG', 'an access log can record the decision';
200 PASSED logged 0  0 shadow 127.0.0.1
429 REJECTED logged 0 60 0 shadow 127.0.0.1
LOG

done_testing;

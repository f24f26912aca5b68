#!/usr/bin/env perl

# What the error log says of a refusal: throttle_log and show_key.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

# The module's line about a request, less what nginx adds to its end. Test::Nginx reads the log
# after each response, so the requests are pipelined: all have been logged by then.
our $LINE = qr/\[\w+\] .*throttle: .*(?=, client: )/;

# A pattern for exactly these lines. Each is given as "level: pattern".
sub lines {
    my (@lines) = @_;
    my $pattern = join '', map { s/^(\w+): /\\[$1\\] .*?throttle: /r . '\n' } @lines;
    return qr/\A$pattern\z/;
}

run_blocks();

__DATA__

=== a dry run says what it would do, once a second
--- http_config
throttle_token_bucket trial rate=1r/m dry_run;
--- config
throttle trial;
--- pipelined_requests eval: [ ('GET /') x 5 ]
--- error_code eval: [ (200) x 5 ]
--- grep_error_log eval: $::LINE
--- grep_error_log_out eval: ::lines('error: rule "trial" would refuse key "127\.0\.0\.1", retry after 60s')

=== levels, "every" and "off": a location inherits both, but a level alone does not inherit "every"
--- http_config
throttle_token_bucket closed rate=0r/m;
--- config
throttle closed;
throttle_log error every;
location /off       { throttle_log off; }
location /sparse    { throttle_log notice; }
location /inherited { }
location /info      { throttle_log info every; }
location /notice    { throttle_log notice every; }
location /warn      { throttle_log warn every; }
--- pipelined_requests eval: [ map { ("GET /$_") x 3 } qw(off sparse inherited info notice warn) ]
--- error_code eval: [ (429) x 18 ]
--- grep_error_log eval: $::LINE
--- grep_error_log_out eval
my $text = 'rule "closed" refused key "127\.0\.0\.1"';
::lines("notice: $text", ("error: $text.*") x 3, map { ("$_: $text") x 3 } qw(info notice warn))

=== a key is masked, and its mask is its own and stays the same
--- http_config
throttle_token_bucket masked rate=0r/m key=$http_x_key;
--- config
throttle masked;
throttle_log warn every;
--- pipelined_requests eval: [ ('GET /') x 3 ]
--- more_headers eval: [ map {"X-Key: $_"} qw(secret-one secret-two secret-one) ]
--- error_code eval: [ 429, 429, 429 ]
--- grep_error_log eval: $::LINE
--- grep_error_log_out eval
::lines(map {qq{warn: rule "masked" refused key $_}} '(#[0-9a-f]{8})', '(?!\1)#[0-9a-f]{8}', '\1')
--- no_error_log
secret

=== the fallback address shows, and so do a constant and a key with show_key
--- http_config
throttle_token_bucket masked rate=0r/m key=$http_x_key;
throttle_token_bucket fixed  rate=0r/m key=everyone;
throttle_token_bucket shown  rate=0r/m key=$arg_key show_key;
set_real_ip_from 127.0.0.1;
--- config
throttle_log warn every;
location /masked { throttle masked; }
location /fixed  { throttle fixed; }
location /shown  { throttle shown; }
--- pipelined_requests eval: [ 'GET /masked', 'GET /fixed', 'GET /shown?key=ann' ]
--- more_headers eval: [ 'X-Real-IP: 2001:db8:0:1::7', '', '' ]
--- error_code eval: [ 429, 429, 429 ]
--- grep_error_log eval: $::LINE
--- grep_error_log_out eval
::lines('warn: rule "masked" refused key "2001:db8:0:1::/64"',
        'warn: rule "fixed" refused key "everyone"',
        'warn: rule "shown" refused key "ann"')

=== a blacklist logs as a rule does: as seldom, and with texts masked
--- http_config
throttle_blacklist local  file=../html/addresses.txt;
throttle_blacklist keys   file=../html/keys.txt key=$http_x_key;
throttle_blacklist agents file=../html/keys.txt key=$http_x_key show_key;
--- config
location /local  { throttle local; }
location /keys   { throttle keys; }
location /agents { throttle agents; }
--- user_files
>>> addresses.txt
127.0.0.1
>>> keys.txt
eve
--- pipelined_requests eval: [ 'GET /local', 'GET /local', 'GET /keys', 'GET /agents' ]
--- more_headers
X-Key: eve
--- error_code eval: [ (403) x 4 ]
--- grep_error_log eval: $::LINE
--- grep_error_log_out eval
::lines('error: list "local" refused key "127\.0\.0\.1"',
        'error: list "keys" refused key #[0-9a-f]{8}',
        'error: list "agents" refused key "eve"')

=== a shown key cannot forge a line, and a long one leaves room for the rest
--- http_config
map $uri $text { ~^/(?<rest>(?s).*) $rest; }
throttle_token_bucket shown rate=0r/m key=$text show_key;
--- config
throttle shown;
throttle_log warn every;
--- pipelined_requests eval: [ 'GET /a%22b%0Ac%1B%25s', 'GET /' . 'k' x 5000 ]
--- error_code eval: [ 429, 429 ]
--- grep_error_log eval: $::LINE
--- grep_error_log_out eval
::lines(map {qq{warn: rule "shown" refused key $_}} qr/"a\\(?:"|x22)b\\(?:n|x0a)c\\x1b%s"/i, '"k{32}.{0,1000}')

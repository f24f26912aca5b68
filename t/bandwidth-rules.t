#!/usr/bin/env perl

# throttle_bandwidth's parameters, and how it combines with other rules.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Downloads qw($K $M downloads noise run_together);
use Test::Throttle::Server    qw(start_nginx);

my $file  = noise(200 * $K);
my %files = ('html/file' => $file, 'html/large' => $file x 10, 'office.txt' => "127.0.0.1\n");
my $nginx = start_nginx(workers => 2, files => \%files, http => <<'HTTP', server => <<'SERVER');
throttle_bandwidth tiered  key=$arg_key rate=$arg_rate default_rate=100k burst=$arg_burst;
throttle_bandwidth member  key=$account rate=$speed default_rate=1k after_auth;
throttle_bandwidth preview key=$arg_key rate=$arg_rate default_rate=1k free=100k;
throttle_bandwidth each    key=$arg_key rate=100k;
throttle_bandwidth site    key=$arg_site rate=200k;
throttle_bandwidth crawl   key=$uri rate=1k;
throttle_bandwidth trial   rate=1k dry_run;
throttle_bandwidth chosen  rate=1k if=$arg_paced;
throttle_bandwidth byte    rate=1;
throttle_bandwidth wide    key=all rate=10m;
throttle_whitelist office  file=office.txt;
HTTP
location /tiered  { alias html/file; throttle tiered; }
location /preview { alias html/file; throttle preview; }
location /both    { alias html/file; throttle each site; }
location /office  { alias html/file; throttle crawl office; }
location /trial   { alias html/file; throttle trial; }
location /dry     { alias html/file; throttle crawl; throttle_dry_run on; }
location /chosen  { alias html/file; throttle chosen; }
location /slow    { alias html/large; throttle each wide; }
location /quick   { alias html/file; throttle wide; }
location /empty   { throttle byte; return 204; }
location /member {
    alias html/file;
    throttle member;
    auth_request /auth;
    auth_request_set $account ann;
    auth_request_set $speed   200k;
}
location = /auth { internal; return 204; }
SERVER

sub fetching {
    my ($uris, @options) = @_;
    return downloads([ map { $nginx->url($_) } @$uris ], @options);
}

# A name, the downloads, and the rate and burst that they get together.
my @PACED = (
    [ 'rate=$var',                      fetching([ ('/tiered?key=a&rate=200k') x 2 ]),       200 * $K, 20 * $K ],
    [ 'an empty rate is the default',   fetching(['/tiered?key=b']),                         100 * $K, 16 * $K ],
    [ 'so is a bad one',                fetching(['/tiered?key=c&rate=10r/s']),              100 * $K, 16 * $K ],
    [ 'a small burst',                  fetching(['/tiered?key=d&burst=1k']),                100 * $K, 1 * $K ],
    [ 'a large burst',                  fetching(['/tiered?key=e&rate=10k&burst=180k']),     10 * $K,  180 * $K ],
    [ 'keys do not share',              fetching([ map {"/tiered?key=f$_"} 1 .. 5 ]),        500 * $K, 80 * $K ],
    [ 'free= is for each response',     fetching([ ('/preview?key=a&rate=100k') x 2 ]),      100 * $K, 216 * $K ],
    [ 'of two rules, the first binds',  fetching(['/both?key=a&site=a']),                    100 * $K, 16 * $K ],
    [ 'of two rules, the second binds', fetching([ map {"/both?key=b$_&site=b"} 1 .. 3 ]),   200 * $K, 20 * $K ],
    [ 'after_auth',                     fetching([ ('/member') x 2 ]),                       200 * $K, 20 * $K ],
);

# If paced, each of these would take ten seconds or more.
my @UNPACED = (
    [ 'a rate of "off"',      fetching([ ('/tiered?key=g&rate=off') x 5 ]) ],
    [ 'a whitelisted client', fetching(['/office']) ],
    [ 'dry_run',              fetching(['/trial']) ],
    [ 'throttle_dry_run',     fetching(['/dry']) ],
    [ 'if= that is false',    fetching(['/chosen']) ],
);
my $free = fetching([ ('/preview?key=b') x 3 ], qw(--range 0-102399));

run_together($free, map { $_->[1] } @PACED, @UNPACED);

for my $case (@PACED) {
    my ($name, $downloads, $rate, $burst) = @$case;
    subtest $name => sub {
        $downloads->are_intact($file);
        $downloads->keep_under($rate, $burst);
        $downloads->end_within(6);
    };
}
for my $case (@UNPACED) {
    my ($name, $downloads) = @$case;
    subtest "$name paces nothing" => sub {
        $downloads->are_intact($file);
        $downloads->end_within(5);
    };
}

subtest 'responses within free= are not paced' => sub {
    $free->are_intact(substr $file, 0, 100 * $K);
    $free->end_within(5);
};

is $nginx->get('/tiered?key=h&rate=0')->code, 429, 'a rate of 0 refuses';

my $client = $nginx->client;
is_deeply [ map { $client->get('/empty')->code } 1 .. 3 ], [ (204) x 3 ], 'headers pass at one byte a second';

subtest 'idle time earns no more than the burst' => sub {
    my @uris = ('/tiered?key=i&rate=1m&burst=200k') x 4;
    fetching(\@uris)->run;
    my $later = fetching(\@uris);
    sleep 1;
    $later->run->are_intact($file);
    $later->keep_to($M, 200 * $K);
};

# Were each to draw the wide rule's whole burst, that would take it ten seconds to pay.
subtest 'responses that one rule holds back do not tie up another' => sub {
    my @slow  = map { $nginx->send_get("/slow?key=s$_") } 1 .. 100;
    my $quick = fetching(['/quick'])->run;
    $quick->are_intact($file);
    $quick->end_within(6);
};

$nginx->stop;

done_testing;

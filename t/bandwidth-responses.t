#!/usr/bin/env perl

# Bandwidth holds for every way in which nginx puts a response together.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Downloads qw($K downloads noise run_together);
use Test::Throttle::Server    qw(start_nginx);

my ($file, $part, $zeros) = (noise(200 * $K), noise(50 * $K), "\0" x (4000 * $K));
my @includes = qw(static proxy static proxy);
my $page     = join '', map {"$_$part"} @includes;
my %files    = (
    'html/file'  => $file,
    'html/part'  => $part,
    'html/zeros' => $zeros,
    'html/page'  => join '', map {qq{$_<!--# include virtual="/$_/part" -->}} @includes,
);

my $origin = start_nginx(files => \%files, server => <<'SERVER');
location /files/   { alias html/; expires 1h; }
location /redirect { add_header X-Accel-Redirect /$arg_to/file?$args; return 204; }
SERVER
my $upstream = $origin->url;

my $nginx = start_nginx(workers => 2, files => \%files, http => <<'HTTP', server => <<"SERVER");
throttle_bandwidth shared key=$arg_key rate=200k;
proxy_cache_path logs/cache keys_zone=cache:1m;
add_header Cache $upstream_cache_status;
HTTP
throttle shared;
location /static/  { alias html/; }
location /unpaced/ { alias html/; throttle off; }
location /ssi/     { alias html/; ssi on; ssi_types *; }
location /threads/ { alias html/; aio threads; sendfile on; }
location /read/    { alias html/; aio threads; }
location /gzip/    { alias html/; gzip on; gzip_types *; }
location /loose/   { alias html/; limit_rate 150k; }
location /tight/   { alias html/; limit_rate 50k; }
location /missing  { error_page 404 =200 /static/file?\$args; }
location /proxy/   { proxy_pass $upstream/files/; }
location /cached/  { proxy_pass $upstream/files/; proxy_cache cache; proxy_cache_key \$uri\$arg_copy; sendfile on; }
location /redirect { proxy_pass $upstream; }
location /entrance { proxy_pass $upstream/redirect; throttle off; }
SERVER

$nginx->get('/cached/file?key=warming&copy=warm');

# A name, a URI, the body, and options for curl. Each is fetched twice at once, under a key of its own.
my @CASES = (
    [ 'SSI, with files and proxied parts', '/ssi/page?',              $page ],
    [ 'X-Accel-Redirect within the rule',  '/redirect?to=static&',    $file ],
    [ 'X-Accel-Redirect into the rule',    '/entrance?to=static&',    $file ],
    [ 'X-Accel-Redirect out of the rule',  '/redirect?to=unpaced&',   $file ],
    [ 'error_page',                        '/missing?',               $file ],
    [ 'aio threads with sendfile',         '/threads/file?',          $file ],
    [ 'aio threads without sendfile',      '/read/file?',             $file ],
    [ 'proxy_cache, a miss',               '/cached/file?copy=cold&', $file ],
    [ 'proxy_cache, a hit',                '/cached/file?copy=warm&', $file ],
    [ 'a looser limit_rate',               '/loose/file?',            $file ],
    [ 'a range',                           '/static/file?',           substr($file, 1000, 180_000), qw(--range 1000-180999) ],
);

my $url = $nginx->url;
my %set;
for my $number (keys @CASES) {
    my ($name, $uri, undef, @options) = @{ $CASES[$number] };
    $set{$name} = downloads([ ("$url${uri}key=$number") x 2 ], @options);
}
my $tight  = downloads(["$url/tight/file?key=tight"], qw(--range 0-153599));
my $shrunk = downloads(["$url/gzip/zeros?key=gzip"],  '--header', 'Accept-Encoding: gzip');
run_together(values %set, $tight, $shrunk);

for my $case (@CASES) {
    my ($name, undef, $body) = @$case;
    subtest $name => sub {
        $set{$name}->are_intact($body);
        $set{$name}->keep_to(200 * $K, 20 * $K);
    };
}
is_deeply [ $set{'proxy_cache, a hit'}->headers('Cache') ], [qw(HIT HIT)], 'the hits came from the cache';

# limit_rate counts whole seconds, and gives one in advance.
subtest 'a limit_rate below the rule still holds' => sub {
    $tight->are_intact(substr $file, 0, 150 * $K);
    $tight->keep_to(50 * $K, 100 * $K);
};

subtest 'what counts is the size after gzip' => sub {
    $shrunk->are_intact($zeros);
    $shrunk->end_within(5);
};

$_->stop for $nginx, $origin;

done_testing;

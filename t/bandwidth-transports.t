#!/usr/bin/env perl

# Five downloads under one key share its rate, on several workers, however the bytes travel.

use v5.20;
use warnings;

use lib 't/lib';
use List::Util qw(max uniq);
use Test::More;
use Test::Throttle::Authority;
use Test::Throttle::Downloads qw($K $M downloads noise run_together);
use Test::Throttle::Sandbox   qw(new_folder read_file reserve_port write_file);
use Test::Throttle::Server    qw(start_nginx);

my $folder = new_folder();
my %body   = (small => noise(80 * $K), medium => noise(6 * $M), large => noise(30 * $M));
write_file("$folder/$_", $body{$_}) for keys %body;

my ($certificate, $private_key) = Test::Throttle::Authority->new->issue('IP:127.0.0.1');

my $origin = start_nginx(server => "location /files/ { alias $folder/; sendfile on; }");
my $files  = $origin->url('/files/');
my ($tls_port, $h2_port) = (reserve_port(), reserve_port());

my $nginx = start_nginx(workers => 4, http => <<'HTTP', server => <<"SERVER");
throttle_bandwidth shared key=$arg_key rate=$arg_rate default_rate=1k;
add_header Worker $pid;
HTTP
listen 127.0.0.1:$tls_port reuseport ssl http2;
listen 127.0.0.1:$h2_port reuseport http2;
ssl_certificate $certificate;
ssl_certificate_key $private_key;
throttle shared;
location /plain/      { alias $folder/; }
location /sendfile/   { alias $folder/; sendfile on; }
location /gzip/       { alias $folder/; gzip on; gzip_types *; }
location /proxy/      { proxy_pass $files; }
location /unbuffered/ { proxy_pass $files; proxy_buffering off; }
location /slice/      { proxy_pass $files; slice 1m;  proxy_set_header Range \$slice_range; }
location /thin-slice/ { proxy_pass $files; slice 10k; proxy_set_header Range \$slice_range; }
SERVER

my ($http, $h2) = map {"http://127.0.0.1:$_"} $nginx->port, $h2_port;
my $tls = "https://127.0.0.1:$tls_port";

# A URL, and options for curl.
my %TRANSPORTS = (
    'sendfile'            => ["$http/sendfile"],
    'gzip'                => [ "$http/gzip", '--header', 'Accept-Encoding: gzip' ],
    'slice'               => ["$http/slice"],
    'TLS'                 => [ "$tls/plain", '--http1.1' ],
    'HTTP/2'              => [ "$tls/plain", '--http2' ],
    'proxying'            => ["$http/proxy"],
    'proxy_buffering off' => ["$http/unbuffered"],
);
my %SLOW_TRANSPORTS = (
    %TRANSPORTS,
    'slice'                       => ["$http/thin-slice"],
    'HTTP/2, sendfile'            => [ "$h2/sendfile",   '--http2-prior-knowledge' ],
    'HTTP/2, proxy_buffering off' => [ "$h2/unbuffered", '--http2-prior-knowledge' ],
);

sub five {
    my ($transport, $file, $rate) = @_;
    my ($url, @options) = @$transport;
    state $key = 0;
    $key++;
    return downloads([ ("$url/$file?key=$key&rate=$rate") x 5 ], @options);
}

sub peak_memory {
    return max map { $K * (read_file("/proc/$_/status") =~ /^VmHWM:\s*(\d+)/m)[0] } $nginx->workers;
}

my %slow = map { $_ => five($SLOW_TRANSPORTS{$_}, 'small', '100k') } keys %SLOW_TRANSPORTS;
run_together(values %slow);
for my $name (sort keys %slow) {
    subtest "$name at 100k" => sub {
        $slow{$name}->are_intact($body{small});
        $slow{$name}->keep_to(100 * $K, 16 * $K);
        $slow{$name}->none_starves;
    };
}
is_deeply [ $slow{gzip}->headers('Content-Encoding') ], [ ('gzip') x 5 ], 'gzip was in use';

# The kernel picks the workers, and once in 256 times gives all five to the same one.
cmp_ok scalar(grep { uniq($_->headers('Worker')) > 1 } values %slow), '>', keys(%slow) / 2,
    'the downloads of a key were on several workers';

my $memory = peak_memory();
for my $name (grep { $_ ne 'gzip' } sort keys %TRANSPORTS) {
    subtest "$name at 100m" => sub {
        my $fast = five($TRANSPORTS{$name}, 'large', '100m')->run;
        $fast->are_intact($body{large});
        $fast->keep_to(100 * $M, 10 * $M);
        $fast->none_starves;
    };
}

# zlib is slower than this rate, so there is no lower bound to hold it to.
subtest 'gzip at 100m' => sub {
    my $fast = five($TRANSPORTS{gzip}, 'medium', '100m')->run;
    $fast->are_intact($body{medium});
    $fast->keep_under(100 * $M, 10 * $M);
};
cmp_ok peak_memory() - $memory, '<', 15 * $M, 'no worker ever held as much as half a body';

$_->stop for $nginx, $origin;

done_testing;

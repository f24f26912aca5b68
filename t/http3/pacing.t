#!/usr/bin/env perl

# Bandwidth rules pace HTTP/3 streams, and let go of one whose client leaves. ci/check-http3 runs this.

use v5.20;
use warnings;

use lib 't/lib';
use Digest::MD5 qw(md5_hex);
use List::Util  qw(max);
use Test::More;
use Test::Throttle::Downloads qw($K $M noise);
use Test::Throttle::Http3     qw(listen_quic);
use Test::Throttle::Process   qw(wait_until);
use Test::Throttle::Sandbox   qw(new_folder write_file);
use Test::Throttle::Server    qw(start_nginx);

my $folder = new_folder();
my %body   = (small => noise(50 * $K), large => noise(2 * $M));
write_file("$folder/$_", $body{$_}) for keys %body;

my $origin = start_nginx(server => "location /files/ { alias $folder/; }");
my $files  = $origin->url('/files/');

my ($port, $listen) = listen_quic();
my $nginx = start_nginx(http => <<'HTTP', server => $listen . <<"SERVER");
throttle_bandwidth   shared key=$arg_key rate=$arg_rate default_rate=1k;
throttle_concurrency one    key=$arg_key max=1;
HTTP
throttle shared;
location /plain/      { alias $folder/; }
location /sendfile/   { alias $folder/; sendfile on; }
location /proxy/      { proxy_pass $files; }
location /unbuffered/ { proxy_pass $files; proxy_buffering off; }
location /one/        { alias $folder/; throttle one; }
location /is-free     { throttle one; return 204; }
SERVER
my $http3 = Test::Throttle::Http3->new($port);

my @WAYS = qw(plain sendfile proxy unbuffered);
my %streams;
for my $way (@WAYS) {
    $streams{$way} = [ map { $http3->request("/$way/small?key=$way&rate=100k") } 1 .. 4 ];
}
for my $way (@WAYS) {
    subtest "four $way streams share 100k" => sub {
        my @responses = map { $http3->response($_) } @{ $streams{$way} };
        is_deeply [ map { $_->{md5} } @responses ], [ (md5_hex $body{small}) x 4 ], 'the bodies are intact';

        # 200k, less a burst of 16k, takes 1.84 s from the first request. Paced one by one, they would take 0.34 s.
        my $seconds = max map { $_->{seconds} } @responses;
        cmp_ok $seconds, '>', 1.2, 'they keep to the rate together';
        cmp_ok $seconds, '<', 5,   'and are not held up further';
    };
}

for my $way (@WAYS) {
    my $response = $http3->response($http3->request("/$way/large?key=fast&rate=1g"));
    is $response->{md5}, md5_hex($body{large}), "a $way body that QUIC's own window holds back is intact";
}

# At 1k, these responses would last for half an hour.
my %LEAVING = (cancels => sub { $_[0]->cancel($_[1]) }, closes => sub { $_[0]->leave });
for my $how (sort keys %LEAVING) {
    subtest "a client that $how in the middle of a paced response" => sub {
        my $leaving = Test::Throttle::Http3->new($port);
        my $stream  = $leaving->request("/one/large?key=$how");
        my $is_free = sub { $nginx->get("/is-free?key=$how&rate=1g")->code == 204 };
        is $leaving->statuses($stream), 200, 'the response begins';
        ok !$is_free->(), 'and holds a slot';
        $LEAVING{$how}->($leaving, $stream);
        ok wait_until('the slot is free', $is_free), 'which is freed';
    };
}

$http3->leave;
$_->stop for $nginx, $origin;

done_testing;

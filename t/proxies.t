#!/usr/bin/env perl

# A proxy that realip trusts is never banned automatically, and one that it does not trust is reported.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util              qw(uniq);
use Test::Throttle::Gateway qw($TOKEN api_request json start_gateway);
use Test::Throttle::Server  qw(start_nginx);

subtest 'a trusted proxy' => sub {
    my $nginx = start_gateway(http => <<'HTTP', server => <<'SERVER');
throttle_blacklist banned;
throttle_blacklist keys  key=$arg_key;
throttle_blacklist paths key=$throttle_client$uri;
throttle_token_bucket perip   rate=0r/m ban=banned ban_after=2r/m;
throttle_token_bucket network rate=0r/m ban=banned ban_after=2r/m subnet=24,48;
throttle_token_bucket keyed   rate=0r/m ban=keys   ban_after=2r/m key=$arg_key;
throttle_token_bucket perpath rate=0r/m ban=paths  ban_after=2r/m key=$throttle_client$uri;
set_real_ip_from 10.0.1.1;
server { listen unix:other.sock; set_real_ip_from 2001:db8::1; set_real_ip_from unix:; }
HTTP
location /perip   { throttle perip;   empty_gif; }
location /network { throttle network; empty_gif; }
location /keyed   { throttle keyed;   empty_gif; }
location /perpath { throttle perpath; empty_gif; }
location /health  { throttle banned;  empty_gif; }
location /outer   { location /outer/inner { set_real_ip_from 10.0.2.0/30; } }
SERVER
    my $burst = sub { $nginx->statuses_at($_[1], ($_[0]) x 4) };

    is join(' ', map { $nginx->get($_)->code } ('/perip') x 4, '/health'), '429 429 429 429 200',
        'is limited but not banned when it sends no header';
    is $burst->('10.0.1.1',    '/perip'),   '429 429 429 429', 'nor as the last hop, trusted in the http block';
    is $burst->('2001:db8::1', '/perip'),   '429 429 429 429', 'in another server';
    is $burst->('10.0.2.3',    '/network'), '429 429 429 429', 'or in a nested location';
    is $burst->('10.0.1.1',    '/keyed'),   '429 429 429 429', 'nor for want of a key';
    is $burst->('10.0.1.1',    '/perpath'), '429 429 429 429', 'nor by a key that has its address';
    is_deeply [ map { @{ $nginx->entries($_) } } qw(banned keys paths) ], [], 'the lists are empty';

    is $burst->('10.0.1.1',    '/keyed?key=a'), '429 429 403 403', 'a key that it sends is banned';
    is $burst->('10.0.2.4',    '/network'),     '429 429 403 403', 'so is the subnet of a neighbour';
    is $burst->('2001:db8::2', '/perip'),       '429 429 403 403', 'and its /64';
    is $nginx->statuses_at('/health', qw(10.0.2.5 10.0.2.3 2001:db8::3 2001:db8::1)), '403 200 403 200',
        'but for the proxies in them';

    $nginx->add(banned => '10.0.1.1');
    is $nginx->statuses_at('/health', '10.0.1.1'), 403, 'the operator can still list it';

    $nginx->reload(http => $nginx->{http} . 'set_real_ip_from 0.0.0.0/0;');
    is $nginx->statuses_at('/health', '10.0.2.5'), 200, 'a ban stops applying to a proxy once it is trusted';
    is $burst->('192.0.2.1', '/perip'), '429 429 403 403', 'trusting everyone does not turn bans off';
    $nginx->stop;
};

subtest 'an untrusted proxy' => sub {
    my $nginx = start_nginx(workers => 2, files => { 'api.token' => $TOKEN }, http => <<'HTTP', server => <<'SERVER');
throttle_token_bucket perip rate=100000r/s;
throttle_token_bucket keyed rate=100000r/s key=$arg_key;
throttle_blacklist banned;
HTTP
location /throttle/ { throttle_api token_file=api.token; }
location /perip     { throttle perip;  empty_gif; }
location /keyed     { throttle keyed;  empty_gif; }
location /listed    { throttle banned; empty_gif; }
location /trusting  { throttle perip;  empty_gif; set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For; }
location /mistaken  { throttle perip;  empty_gif; set_real_ip_from 127.0.0.1; }
SERVER
    my $send = sub {
        my ($count, @request) = @_;
        my @codes;
        for my $client ($nginx->clients) { push @codes, $client->get(@request)->code for 1 .. $count }
        die "@request got @codes" if join(' ', uniq @codes) ne '200';
    };
    my $reported = sub { json($nginx->client->exchange(api_request(GET => 'status')))->{untrusted_proxy} };
    my $lines    = sub { $nginx->error_log->lines(qr/sharing one count/) };

    $send->(100, '/perip');
    $send->(100, '/keyed?key=a', 'X-Forwarded-For: 192.0.2.1');
    $send->(100, '/trusting',    "X-Forwarded-For: $_") for '192.0.2.1', '10.0.0.7';
    $send->(3,   '/perip',       'X-Forwarded-For: 192.0.2.1');
    is_deeply [ $reported->(), $lines->() ], [undef], 'nothing is said while clients are told apart, or of a few strays';

    my $count = 0;
    for my $path (qw(/perip /keyed /listed /mistaken)) {
        $nginx->reload;
        is $reported->(), undef, 'a reload starts afresh';
        $send->(100, $path, 'X-Forwarded-For: 192.0.2.1');
        is scalar $lines->(),       ++$count,    "$path: the log says so once, for two workers";
        is $reported->()->{address}, '127.0.0.1', 'and the status names the proxy';
    }
    like(($lines->())[0], qr/\[error\].*write "set_real_ip_from 127.0.0.1; real_ip_header/, 'with what to write');
    $nginx->stop;
};

done_testing;

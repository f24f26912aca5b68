#!/usr/bin/env perl

# What an operator must see reaches an error_log that names no level.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ErrorLog;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Sandbox qw(reserve_port write_file);
use Test::Throttle::Server  qw(start_nginx);

my $backend = '127.0.0.1:' . reserve_port();
my $nginx   = start_nginx(main => 'error_log default.log;', files => { 'list.txt' => "192.0.2.1\n" }, http => <<"HTTP", server => <<"SERVER");
throttle_zone         small 64k;
throttle_blacklist    banned file=list.txt;
throttle_token_bucket closed rate=0r/m ban=banned ban_after=1r/m;
throttle_token_bucket trial  rate=0r/m dry_run;
throttle_token_bucket many   rate=1r/m key=\$args zone=small;
throttle_breaker      app    min_requests=1 open=100ms;
server { listen $backend; location /app/bad { return 500; } location /app/good { return 200; } }
HTTP
location /closed { throttle closed; }
location /trial  { throttle trial; empty_gif; }
location /many   { throttle many;  empty_gif; }
location /app    { throttle app;   proxy_pass http://$backend; }
SERVER

# The harness's own log, at "notice", shows when a line has been written.
sub is_shown {
    my ($text) = @_;
    wait_until("nginx logs $text", sub { scalar $nginx->error_log->lines(qr/\Q$text\E/) });
    my $log = Test::Throttle::ErrorLog->new($nginx->path('default.log'));
    $nginx->get('/worker');
    return ok scalar $log->lines(qr/\[error\] .*throttle: .*\Q$text\E/), $text;
}

$nginx->get($_) for qw(/closed /closed /trial /app/bad);
is_shown 'rule "closed" refused key "127.0.0.1"';
is_shown 'rule "closed" banned key "127.0.0.1" on list "banned"';
is_shown 'list "banned" refused key "127.0.0.1"';
is_shown 'rule "trial" would refuse key "127.0.0.1"';
is_shown 'breaker "app" opened';

wait_until('a probe passes', sub { $nginx->get('/app/good')->code == 200 });
is_shown 'breaker "app" closed';

flood([ $nginx->client ], 4000, '/many?%d');
is_shown 'zone "small" is full';

write_file($nginx->path('list.txt'), "nonsense\n");
is_shown 'list "banned" keeps its old entries';

$nginx->stop;
done_testing;

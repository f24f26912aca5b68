#!/usr/bin/env perl

# A request that meets several rules waits for all of them, and holds nothing meanwhile.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes           qw(time);
use Test::Throttle::Proxy qw(start_proxy statuses verdict);

my $nginx = start_proxy(http => <<'HTTP', server => <<'SERVER');
throttle_concurrency  a     max=1 queue=5;
throttle_concurrency  b     max=1 queue=5;
throttle_concurrency  brief max=1 queue=5 max_wait=200ms;
throttle_concurrency  plain max=1;
throttle_concurrency  site  max=1 queue=5 key=all;
throttle_leaky_bucket paced rate=20r/s queue=5 max_wait=300ms;
throttle_token_bucket quota rate=2r/year key=$http_x_key;
throttle_token_bucket few   rate=2r/year key=$http_x_key;
throttle_token_bucket slow  rate=1r/m queue=5 max_wait=1h;

throttle_concurrency strict max=1 queue=3 key=$http_x_key ban=banned ban_after=1r/m;
throttle_blacklist   banned key=$http_x_key;
throttle_state_path  off;
HTTP
location /strict  { throttle strict;     proxy_pass http://backend; }
location /a       { throttle a;          proxy_pass http://backend; }
location /b       { throttle b;          proxy_pass http://backend; }
location /brief   { throttle brief;      proxy_pass http://backend; }
location /plain   { throttle plain;      proxy_pass http://backend; }
location /a+b     { throttle a b;        proxy_pass http://backend; }
location /b+a     { throttle b a;        proxy_pass http://backend; }
location /site    { throttle site;       proxy_pass http://backend; }
location /site+b  { throttle site b;     proxy_pass http://backend; }
location /a+paced { throttle a paced;    proxy_pass http://backend; }
location /a+site  { throttle a site;     proxy_pass http://backend; }
location /after   { throttle a;          proxy_pass http://backend; post_action @report; }
location @report  { proxy_ignore_client_abort on; proxy_pass http://backend; }
location /a+brief { throttle a brief;    proxy_pass http://backend; }
location /a+plain { throttle a plain;    proxy_pass http://backend; }
location /a+quota { throttle a quota;    proxy_pass http://backend; }
location /site+few { throttle site few;  proxy_pass http://backend; }
location /slow    { throttle slow plain; proxy_pass http://backend; }
location /quota   { throttle quota;      empty_gif; }
SERVER
my $upstream = $nginx->upstream;

subtest 'a request waits only if every rule that turns it down has a queue' => sub {
    my @held = map { $nginx->hold(0, $_) } qw(/a /plain);
    is statuses($nginx->ask(1, '/a+plain')), 429, 'one without refuses it at once';
    pop(@held)->answer;

    my $waiter = $nginx->ask(1, '/a+plain?waiter');
    is $nginx->hold(0, '/plain?other')->answer->name, 'other', 'a waiter holds no slot of its other rule';
    pop(@held)->answer;
    is $upstream->serve(1),        'waiter',        'and goes on at its turn';
    is verdict($waiter->response), '200 DELAYED a', '$throttle_rule is the one that delayed it';
};

subtest 'a waiter pays at its turn' => sub {
    my $held   = $nginx->hold(0, '/a');
    my %waiter = map { $_ => $nginx->ask(1, "/a+quota?$_", "X-Key: $_") } qw(spent kept);
    is $nginx->get('/quota', 'X-Key: spent')->code, 200, "so token $_ is still there meanwhile" for 1, 2;
    $held->answer;
    is verdict($waiter{spent}->response), '429 REJECTED quota',                       'the rules are decided again';
    is $upstream->serve(1),               'kept',                                     'and the slot goes to the next';
    is join(' ', map { $nginx->get('/quota', 'X-Key: kept')->code } 1, 2), '200 429', 'which pays once';
};

subtest 'a client takes no more places in a shared queue than its own limit would admit' => sub {
    my $held   = $nginx->hold(0, '/site');
    my @greedy = map { $nginx->ask($_, "/site+few?greedy$_", 'X-Key: greedy') } 0, 1;
    for my $worker (0, 1, 0) {
        my $response = $nginx->ask($worker, '/site+few', 'X-Key: greedy')->response;
        is verdict($response), '429 REJECTED few', "its own rule refuses another at once, on worker $worker";
    }
    my $other = $nginx->ask(0, '/site+few?other', 'X-Key: other');
    shift @greedy;
    push @greedy, $nginx->ask(1, '/site+few?again', 'X-Key: greedy');
    $held->answer;
    is $upstream->serve(3), 'greedy1 other again', 'others find room, and a place that it gave up is its own again';
    is $nginx->get('/site+few', 'X-Key: greedy')->code, 429, 'it has paid for two';
};

subtest 'a request that waits for a token holds no slot' => sub {
    $nginx->hold(0, '/slow')->answer;
    my $waiter = $nginx->ask(1, '/slow');
    is $nginx->hold(0, '/plain?other')->answer->name, 'other', 'another request has it';
    ok !$waiter->answers_within(0), 'while it waits';
};

subtest 'a request that waits for a rule of its own leaves a shared queue' => sub {
    my %held   = map { $_ => $nginx->hold(0, "/$_") } qw(site b);
    my $senior = $nginx->ask(0, '/site+b?senior');
    my @junior = map { $nginx->ask($_, "/b?junior$_") } 0, 1;
    $held{site}->answer;
    is $nginx->hold(1, '/site?passing')->answer->name, 'passing', 'once it waits for b, it holds up nobody at site';
    $nginx->settle;
    $held{b}->answer;
    is $upstream->serve(3),        'senior junior0 junior1', 'and is ahead of those who came to b after it';
    is verdict($senior->response), '200 DELAYED b',          '$throttle_rule is the last that it waited for';
};

subtest 'two busy rules do not send a request to and fro' => sub {
    my %held   = map { $_ => $nginx->hold(0, "/$_") } qw(a site);
    my $senior = $nginx->ask(0, '/a+site?senior');
    my @junior = map { $nginx->ask(1, "/$_?junior") } qw(a site);
    $held{a}->answer;
    $nginx->settle;
    $held{site}->answer;
    is $upstream->serve(3), 'senior junior junior', 'it keeps its place at a while it waits for site';
};

subtest 'time in a patient queue does not count against a brief one' => sub {
    my $held    = $nginx->hold(0, '/a');
    my @waiting = map { $nginx->ask(0, "/a+paced?$_") } 1 .. 3;
    ok !$waiting[0]->answers_within(0.4), 'they wait for a, longer than paced would let them';
    $held->answer;
    is $upstream->serve(3), '1 2 3', 'and are then paced, not refused';
};

subtest 'a client that has left holds no place during its post_action' => sub {
    my $held    = $nginx->hold(0, '/a');
    my $leaving = $nginx->ask(0, '/after?report');
    my $next    = $nginx->ask(0, '/a?next');
    undef $leaving;
    my $report = $upstream->take;
    $held->answer;
    is $upstream->serve(1), 'next', 'the next is served while the action runs';
    $report->answer;
};

subtest 'requests that name two rules in either order do not block each other' => sub {
    my @held    = map { $nginx->hold(0, $_) } qw(/a /b);
    my @waiting = map { $nginx->ask($_ >> 1, ($_ % 2 ? '/a+b' : '/b+a') . "?$_") } 1 .. 4;
    $_->answer for @held;
    is join(' ', sort split / /, $upstream->serve(4)), '1 2 3 4', 'all are served';
};

subtest 'the shortest max_wait among the rules that hold a request up' => sub {
    my @held  = map { $nginx->hold(0, $_) } qw(/a /brief);
    my $began = time;
    is statuses($nginx->ask(1, '/a+brief')), 429, 'ends its wait';
    cmp_ok time - $began, '>=', 0.19, 'when it has passed';
};

subtest 'waiting is not a refusal' => sub {
    my $held    = $nginx->hold(0, '/strict', 'X-Key: a');
    my @waiting = map { $nginx->ask($_, "/strict?$_", 'X-Key: a') } 1 .. 3;
    $held->answer;
    is $upstream->serve(3),                                '1 2 3', 'and earns no ban';
    is scalar $nginx->error_log->lines(qr/rule "strict"/), 0,       'nor a line in the log';
};

$nginx->stop;

done_testing;

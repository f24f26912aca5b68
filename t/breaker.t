#!/usr/bin/env perl

# throttle_breaker: when it opens, and what counts as a failure.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use JSON::PP qw(decode_json);
use Test::Throttle::Clock;
use Test::Throttle::Exchange qw(conclude);
use Test::Throttle::Metrics  qw(samples);
use Test::Throttle::Proxy    qw(start_proxy statuses verdict);
use Test::Throttle::Sandbox  qw(reserve_port);

my $closed_port = reserve_port();
my $clock       = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx
    = start_proxy(clock => $clock, files => { 'office.txt' => "127.0.0.1\n" }, http => <<'HTTP', server => <<"SERVER");
throttle_breaker app;
throttle_breaker keyed key=$arg_key min_requests=4 open=1m;
throttle_breaker slow  key=$arg_key min_requests=4 slow_ratio=75% slow=500ms status=504;
throttle_breaker trial min_requests=2 dry_run;
throttle_token_bucket none rate=0r/s status=503;
throttle_whitelist office file=office.txt;
proxy_cache_path cache keys_zone=pages:1m;
HTTP
location /app      { throttle app;          proxy_pass http://backend; }
location /keyed    { throttle keyed;        proxy_pass http://backend; }
location /slow     { throttle slow;         proxy_pass http://backend; proxy_buffering off; }
location /trial    { throttle trial;        proxy_pass http://backend; }
location /refused  { throttle keyed none;   proxy_pass http://backend; }
location /office   { throttle keyed office; proxy_pass http://backend; }
location /down     { throttle keyed;        proxy_pass http://127.0.0.1:$closed_port; }
location /local    { throttle keyed;        return 500; }
location /cached   { throttle keyed;        proxy_pass http://backend; proxy_cache pages; proxy_cache_valid 1h; }
location /fallback {
    throttle keyed;
    proxy_pass http://backend;
    proxy_intercept_errors on;
    error_page 500 503 = \@fallback;
}
location \@fallback { return 200 'fallback'; }
location /throttle/ { throttle_api auth=off; }
location /metrics   { throttle_metrics; }
SERVER

# What clients of alternate workers get, when the upstream answers with these statuses.
sub outcomes {
    my ($path, @answers) = @_;
    state $worker = 0;
    return join ' ', map { conclude($nginx, $nginx->ask($worker++, $path), $_)->code } @answers;
}

# The API's state, and the metrics' gauge and count of trips.
sub reported {
    my $samples = samples($nginx->get('/metrics')->content);
    return join ' ', decode_json($nginx->get('/throttle/rules/app')->content)->{state},
        @$samples{ map {qq(throttle_breaker_$_\{rule="app"})} qw(open trips_total) };
}

subtest 'by default it opens when half of 20 requests fail, for 10 s' => sub {
    is outcomes('/app', (200, 500) x 9, 200), join(' ', (200, 500) x 9, 200), '19 answers are too few';
    is reported(),                            'closed 0 0',                   'it is closed';
    is outcomes('/app', 502, 200, 200),       '502 503 503',                  'the 20th opens it, on every worker';
    is reported(),                            'open 1 1',                     'it is open';

    $clock->advance(3);
    my $refusal = $nginx->get('/app');
    is verdict($refusal) . ' ' . $refusal->header('Retry-After'), '503 REJECTED app 7', 'a refusal says for how long';
    $nginx->reload;
    is outcomes('/app', 200), 503, 'a reload leaves it open';

    $clock->advance(7);
    my $probe = $nginx->hold(0, '/app');
    like reported(), qr/^probing /, 'then it probes';
    is statuses($probe->answer->client), 200,           'the upstream has recovered';
    is outcomes('/app', 200, 500, 200),  '200 500 200', 'and traffic flows';
    is reported(),                       'closed 0 1',  'it is closed';
    is join(' ', map {/breaker "app" (\w+)/} $nginx->error_log->lines(qr/breaker "app"/)), 'opened closed',
        'the log tells of both';
};

subtest 'it opens within its window, however well things went before' => sub {
    my $second = sub { $clock->advance(1); outcomes('/keyed?key=history', @_) };
    $second->((200) x 5) for 1 .. 12;
    my $seconds = 1;
    $seconds++ while $seconds < 20 && $second->(500) == 500;
    cmp_ok $seconds, '<=', 10, "after $seconds s of failures at a fifth of the traffic";
};

subtest 'failures leave the window' => sub {
    outcomes('/keyed?key=old', 500, 500, 500);
    $clock->advance(10);
    is outcomes('/keyed?key=old', 500, 200, 200, 200, 200), '500 200 200 200 200', 'and no longer count';
};

subtest 'what is a failure' => sub {
    is outcomes('/down?key=down', (200) x 5),      '502 502 502 502 503',     'a refused connection is';
    is outcomes('/keyed?key=4xx', (404, 429) x 3), join(' ', (404, 429) x 3), 'a 4xx is not';
    for my $path (qw(/refused /local)) {
        outcomes("$path?key=$path", (200) x 5);
        is outcomes("/keyed?key=$path", 200), 200, "nor is nginx's own 5xx from $path";
    }
    my @held = map { $nginx->hold($_, '/keyed?key=left') } 1 .. 5;
    is scalar(grep { $_->disconnect_client->is_abandoned } @held), 5,   'clients leave';
    is outcomes('/keyed?key=left', 200),                           200, 'and that is none either';

    outcomes('/cached?key=cached', (200) x 10);
    is outcomes('/keyed?key=cached', (500) x 4), '500 500 500 503', 'cache hits do not hide failures';
};

subtest 'error_page serves a fallback' => sub {
    is outcomes('/fallback?key=page', (500) x 4),  '200 200 200 200',    'for failures';
    is verdict($nginx->get('/keyed?key=page')),    '503 REJECTED keyed', 'which still count';
    is $nginx->get('/fallback?key=page')->content, 'fallback',           'and for refusals';
    is outcomes('/office?key=page', 200),          503,                  'a whitelist does not pass an open breaker';
};

subtest 'slow answers' => sub {
    my $answer_after = sub {
        my ($key, $until_header, $until_end) = @_;
        my $held = $nginx->hold(0, "/slow?key=$key");
        $clock->advance($until_header);
        $held->send_head(200, 'Content-Length: 2')->send_text('a');
        $held->client->answers_within(20);
        $clock->advance($until_end);
        $held->send_text('b')->client->response;
        $nginx->settle;
    };
    $answer_after->('late', $_, 0) for 0.4, 0.6, 0.6, 0.6;
    is outcomes('/slow?key=late', 200), 504, 'open it';
    $answer_after->('long', 0.4, 1) for 1 .. 4;
    is outcomes('/slow?key=long', 200), 200, 'but a long body is not slow';
};

subtest 'a dry run' => sub {
    outcomes('/trial', 500, 500);
    my $response = conclude($nginx, $nginx->ask(0, '/trial'));
    is $response->code . ' ' . $response->header('X-Would-Refuse'), '200 trial', 'only says that it would refuse';
    is scalar(() = $nginx->error_log->lines(qr/breaker "trial" opened in a dry run/)), 1, 'and the log says so';
};

$nginx->stop;

done_testing;

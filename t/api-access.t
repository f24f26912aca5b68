#!/usr/bin/env perl

# Who may call the API: tokens, read_only, only= and auth=off.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Gateway qw($AUTHORIZATION $TOKEN is_problem json start_gateway);

my $OTHER_TOKEN = 'another-token-of-a-decent-length-0123';
my $OTHER       = "Authorization: Bearer $OTHER_TOKEN";

my $nginx = start_gateway(files => { 'other.token' => "$OTHER_TOKEN\r\n" }, http => <<'HTTP', server => <<'SERVER');
throttle_blacklist banned;
throttle_blacklist keys key=$arg_key;
throttle_whitelist office;
throttle_token_bucket two rate=2r/d;
HTTP
location /viewer/  { throttle_api token_file=other.token read_only; }
location /narrow/  { throttle_api token_file=other.token only=banned,keys; }
location /guarded/ { throttle_api auth=off; allow 192.0.2.1; deny all; }
location /any/     { throttle_api token_file=api.token; satisfy any; allow all; }
SERVER
$nginx->add(banned => '203.0.113.7');
$nginx->reply(PUT => 'rules/two/keys/override?key=203.0.113.7', { rate => '5r/d' });

my $NEW          = { entry => '203.0.113.8' };
my $RULE         = $nginx->reply(GET => 'rules/two');
my @RULE_CHANGES = (
    [ PATCH  => '', { rate => '9r/d' } ],
    [ DELETE => '/override' ],
    [ DELETE => '/keys?key=203.0.113.7' ],
    [ PUT    => '/keys/override?key=203.0.113.7', { rate => 'off' } ],
    [ DELETE => '/keys/override?key=203.0.113.7' ],
);

sub is_unchanged {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is_deeply [ $nginx->reply(GET => 'rules/two'), map { $nginx->entries($_) } qw(banned office) ],
        [ $RULE, ['203.0.113.7'], [] ], 'nothing has changed';
}

subtest 'without the token, every call gets the same answer' => sub {
    my @calls = (
        [ GET => 'status' ],
        [ GET => 'openapi.json' ],
        [ GET => 'rules' ],
        [ GET => 'rules/unknown' ],
        [ GET => 'dashboard/../rules/two' ],
        (map { [ $_->[0], "rules/two$_->[1]", $_->[2] ] } @RULE_CHANGES),
        [ GET    => 'lists' ],
        [ GET    => 'lists/banned' ],
        [ GET    => 'lists/banned?entry=203.0.113.7' ],
        [ GET    => "lists/banned?access_token=$TOKEN" ],
        [ GET    => 'lists/unknown' ],
        [ PUT    => 'lists/banned', $NEW ],
        [ POST   => 'lists/banned', $NEW ],
        [ POST   => 'lists/office', $NEW ],
        [ POST   => 'lists/banned', '{bad' ],
        [ DELETE => 'lists/banned?entry=203.0.113.7' ],
    );
    my $usual = $nginx->get('/throttle/lists');
    is_problem $usual, 401, qr/Authorization: Bearer/, 'a 401 that says what to send';
    is $usual->header('WWW-Authenticate'), 'Bearer', 'with a challenge';

    for my $headers (
        [], [$OTHER],
        ["X-Authorization: Bearer $TOKEN"],
        map { ["Authorization: $_"] } '',
        'Bearer', 'Bearer ', $TOKEN, "Basic $TOKEN",
        "Bearer ${TOKEN}0",
        'Bearer ' . uc $TOKEN,
        'Bearer ' . substr($TOKEN, 0, -1),
        )
    {
        my @answers = map { $nginx->call($_->[0], "/throttle/$_->[1]", $_->[2], @$headers) } @calls;
        is_deeply [ map { $_->code . $_->content } @answers ], [ (401 . $usual->content) x @calls ], "with [@$headers]";
    }
    is $nginx->get('/any/lists')->code, 401, '"satisfy any" does not waive the token';
    is_unchanged();
};

subtest 'read_only' => sub {
    is json($nginx->get('/viewer/lists/banned', $OTHER))->{entries}[0]{entry}, '203.0.113.7', 'reads';
    is_problem $nginx->call($_ => '/viewer/lists/banned', { entry => '203.0.113.7', ttl => 1 }, $OTHER), 403,
        qr/read-only/, "refuses $_"
        for qw(POST DELETE);

    is_deeply json($nginx->get('/viewer/rules/two', $OTHER)), $RULE, 'reads rules';
    is json($nginx->get('/viewer/rules/two/keys?key=203.0.113.7', $OTHER))->{limit}, 5, 'and keys';
    is_problem $nginx->call($_->[0], "/viewer/rules/two$_->[1]", $_->[2], $OTHER), 403, qr/read-only/,
        "refuses @$_[0, 1]"
        for @RULE_CHANGES;
    ok json($nginx->get('/viewer/status', $OTHER))->{read_only}, 'its status says so';
    is_unchanged();
};

subtest 'only=' => sub {
    is_deeply [ sort map { $_->{name} } @{ json($nginx->get('/narrow/lists', $OTHER))->{lists} } ], [qw(banned keys)],
        'shows its own lists';
    is $nginx->call(POST => '/narrow/lists/keys', $NEW, $OTHER)->code, 200, 'changes them';
    is_problem $nginx->call(POST => '/narrow/lists/office', $NEW, $OTHER), 403, qr/only: banned, keys/, 'and no other';
    is $nginx->get('/narrow/lists/office', $OTHER)->content, $nginx->get('/narrow/lists/unknown', $OTHER)->content,
        'nor tells which others there are';
    is_problem $nginx->get("/narrow/$_", $OTHER), 403, qr/only: banned, keys/, "reads no $_"
        for qw(status rules rules/two rules/unknown rules/two/keys?key=203.0.113.7);
    is_problem $nginx->call($_->[0], "/narrow/rules/two$_->[1]", $_->[2], $OTHER), 403, qr/only: banned, keys/,
        "refuses @$_[0, 1]"
        for @RULE_CHANGES;
    is_unchanged();
};

subtest 'auth=off leaves guarding to nginx' => sub {
    my $post = sub { $nginx->call(POST => '/guarded/lists/banned', $NEW, @_) };
    is $post->('X-Real-IP: 192.0.2.2')->code, 403, '"deny" applies';
    is_problem $post->('X-Real-IP: 192.0.2.1', 'Sec-Fetch-Site: cross-site'), 403, qr/another site/,
        "an allowed browser cannot be used by another site's page";
    is_problem $post->('X-Real-IP: 192.0.2.1', "Origin: $_"), 403, qr/another site/, "nor on plain HTTP, by $_"
        for qw(http://other.test http://localhost:81 http://localhost.other.test null localhost);
    is_unchanged();
    is $post->('X-Real-IP: 192.0.2.1')->code, 200, 'an allowed client needs no token';
    is $post->('X-Real-IP: 192.0.2.1', @$_)->code, 200, "nor does a page of the same origin: @$_"
        for ['Origin: http://localhost'], [ 'Origin: https://proxy.test', 'Sec-Fetch-Site: same-origin' ],
        [ 'Origin: http://proxy.test', 'X-Throttle-Same-Origin: 1' ];
};

subtest 'a reload takes a new token' => sub {
    $nginx->reload(files => { 'api.token' => $OTHER_TOKEN });
    is $nginx->get('/throttle/lists', $AUTHORIZATION)->code, 401, 'the old one is void';
    is $nginx->get('/throttle/lists', $OTHER)->code,         200, 'the new one works';
};

is scalar $nginx->error_log->lines(qr/$OTHER_TOKEN|Bearer $TOKEN/), 0, 'no token is logged';
$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Lookups and searches that carry a key's text in the body, and so keep it out of the logs.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Console qw(refuses start_console);
use Test::Throttle::Gateway qw($AUTHORIZATION);
use Test::Throttle::Sandbox qw(read_file);

my $nginx = start_console(http => <<'HTTP', server => <<'SERVER');
throttle_blacklist keys key=$http_x_key;
throttle_blacklist banned;
throttle_sliding_window daily key=$http_x_key rate=$http_x_rate default_rate=5r/d;
HTTP
access_log access.log;
location /viewer/ { throttle_api token_file=api.token read_only; }
location /narrow/ { throttle_api token_file=api.token only=banned; }
SERVER
$nginx->add(keys => qw(s3cret-1 other s3cret-2 s3cret-3));
$nginx->get('/by/daily', 'X-Key: s3cret-1') for 1, 2;

for my $location (qw(throttle viewer)) {
    my $ask = sub {
        my ($path, %body) = @_;
        return $nginx->reply(POST => "/$location/$path", \%body, $AUTHORIZATION);
    };
    subtest "at /$location/" => sub {
        is $ask->('rules/daily/keys/lookup', key => 's3cret-1')->{remaining},                 3, "a key's standing";
        is $ask->('rules/daily/keys/lookup', key => 's3cret-1', rate => '9r/d')->{remaining}, 7, 'in another tier';
        ok $ask->('lists/keys/lookup',  entry => 's3cret-1')->{listed}, 'a text that is listed';
        ok !$ask->('lists/keys/lookup', entry => 's3cret-9')->{listed}, 'and one that is not';

        my $first  = $ask->('lists/keys/search', search => 'S3CRET', limit  => 2);
        my $second = $ask->('lists/keys/search', search => 'S3CRET', cursor => $first->{next});
        is join(' ', map { $_->{entry} } @{ $first->{entries} }),  's3cret-1 s3cret-2', 'a search';
        is join(' ', map { $_->{entry} } @{ $second->{entries} }), 's3cret-3',          'and its next page';
        unlike $first->{next}, qr/s3cret/i, 'whose cursor holds no text';
    };
}

subtest 'read_only still changes nothing' => sub {
    refuses $nginx, 403, qr/read-only/, $_->[0], "/viewer/$_->[1]", { entry => 'new' }, $AUTHORIZATION
        for [ POST => 'lists/keys' ], [ POST => 'lists/lookup' ], [ POST => 'lists//search' ],
        [ POST => 'lists/keys/lookup/..' ], [ DELETE => 'lists/keys/lookup' ], [ PUT => 'rules/daily/keys/lookup' ];
    is scalar @{ $nginx->entries('keys') }, 4, 'the list is as it was';
};

subtest 'errors' => sub {
    refuses $nginx, 401, qr/token/,           POST => '/viewer/lists/keys/lookup', { entry => 'a' };
    refuses $nginx, 403, qr/only: banned/,    POST => '/narrow/lists/keys/search', {}, $AUTHORIZATION;
    refuses $nginx, 400, qr/"entry"/,         POST => 'lists/keys/lookup',         {};
    refuses $nginx, 400, qr/field "serach"/,  POST => 'lists/keys/search',         { serach => 'a' };
    refuses $nginx, 400, qr/query parameter/, POST => 'rules/daily/keys/lookup?key=a';
    refuses $nginx, 405, qr/POST/,            GET  => $_ for qw(lists/keys/lookup rules/daily/keys/lookup);
};

$nginx->reply(PUT    => 'rules/daily/keys/override', { key   => 's3cret-1', rate => '7r/d' });
$nginx->reply(DELETE => $_,                          { key   => 's3cret-1' }) for map {"rules/daily/keys$_"} '', '/override';
$nginx->reply(DELETE => 'lists/keys',                { entry => 's3cret-1' });
$nginx->stop;

like read_file($nginx->path('access.log')), qr{"POST /viewer/lists/keys/search HTTP}, 'the calls are logged';
unlike read_file($nginx->path($_)), qr/s3cret/i, "$_ holds no key" for qw(access.log error.log);

done_testing;

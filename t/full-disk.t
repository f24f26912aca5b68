#!/usr/bin/env perl

# With a full disk the API reports the failure, and limiting goes on.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Disk;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Gateway qw(is_problem start_gateway);
use Test::Throttle::Process qw(wait_until);

my $disk   = Test::Throttle::Disk->new;
my $folder = $disk->path('state');
my $nginx  = start_gateway(environment => $disk->environment, workers => 2, http => <<"HTTP", server => <<'SERVER');
throttle_state_path $folder;
throttle_blacklist banned key=\$args;
throttle_whitelist office;
throttle_sliding_window daily  key=\$args rate=5r/d;
throttle_token_bucket   closed key=\$args rate=0r/m ban=banned ban_after=1r/m;
throttle banned;
HTTP
location /daily  { throttle daily;  empty_gif; }
location /closed { throttle closed; empty_gif; }
SERVER

# More than the last block of a file has room for.
sub batch {
    my ($name) = @_;
    return [ map { { entry => "$name-$_-" . 'x' x 900 } } 1 .. 100 ];
}

sub status_of {
    my ($name) = @_;
    return $nginx->get('/?' . batch($name)->[0]{entry})->code;
}

$nginx->reply(POST => 'lists/banned', batch('before'));
$nginx->admitted(5, '/daily?before');
$nginx->restart('QUIT');
$disk->fill;

subtest 'the API reports the failure, and changes nothing' => sub {
    my $cause = qr/not made.*No space left/;
    is_problem $nginx->call(POST => 'lists/banned', batch('refused')), 507, $cause, 'adding';
    is status_of('refused'), 200, 'the entries are not in force';
    is_problem $nginx->call(DELETE => 'lists/banned', batch('before')), 507, $cause, 'removing';
    is status_of('before'), 403, 'the entries stay';
    is_problem $nginx->call(POST => 'lists/office', { entry => '192.0.2.1' }), 507, $cause, "a list's first entry";
    is scalar @{ $nginx->entries('banned') }, 100, 'reading works';
    ok scalar $nginx->error_log->lines(qr/\[error\].*\Q$folder\E.*No space left/), 'the log has it too';
};

subtest 'limiting and banning go on' => sub {
    my $ban = '/closed?' . 'k' x 900 . '%d';
    is $nginx->admitted(9, '/daily?during'), 5, 'a quota is exact';
    flood([ $nginx->client ], 5000, '/daily?%d');
    is_deeply [ map { flood([ $nginx->client ], 100, $ban) } 1, 2 ], [ { 429 => 100 }, { 403 => 100 } ], 'bans hold';
    for my $what ('list "banned"', 'zone "default"') {
        ok wait_until("$what fails", sub { $nginx->error_log->lines(qr/\[error\].*$what.*cannot be saved/) + 0 }),
            "the log says that $what cannot be saved";
    }
    $nginx->reload;
    is $nginx->admitted(9, '/daily?during'), 0, 'a reload works, and loses nothing';
};

subtest 'with room again, what was held back is saved' => sub {
    $disk->free;
    is $nginx->add(banned => 'after')->{added}, 1, 'the API works';
    $nginx->restart('TERM');
    is join(' ', map { status_of($_) } qw(before refused)), '403 200', 'the failed calls have left no trace';
    is scalar @{ $nginx->entries('banned') },               201,       'the bans are there';
    is $nginx->admitted(9, '/daily?during'),                0,         'and the counts';
};

subtest 'a stop and a start on a full disk keep what was saved before' => sub {
    $disk->fill;
    flood([ $nginx->client ], 5000, '/daily?more-%d');
    $nginx->restart('QUIT');
    is scalar @{ $nginx->entries('banned') }, 201, 'the entries';
    is $nginx->admitted(9, '/daily?before'),  0,   'and the counts';
};

$nginx->stop;
is_deeply [ grep {/\.new$|damaged/} glob "$folder/*" ], [], 'no file is left damaged or half written';

done_testing;

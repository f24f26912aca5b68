#!/usr/bin/env perl

# What `make run-fleet` starts does what it says, when its lines are typed as it prints them.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Child;
use Test::Throttle::Process qw(is_alive run);
use Test::Throttle::Sandbox qw(nginx_binary read_file);

local @ENV{qw(PORT no_proxy)} = (0, '*');
my $demo = Test::Throttle::Child->new(qw(sh -c), 'exec ci/demo-fleet "$@" 2>&1', 'sh', nginx_binary(),
    $ENV{TEST_NGINX_MODULE})->ends_by('TERM');

my $expected = () = read_file('nginx-conf/fleet.conf') =~ /^#.* curl /mg;
my ($first, $second, @commands);
while (@commands < $expected) {
    note my $line = $demo->line;
    ($first, $second) = ($1, $2) if $line =~ /on ports (\d+) and (\d+)/;
    push @commands, $line if $line =~ / curl /;
}
my ($in_turn, $ban, $banned, $unban, $unbanned, @others)
    = map { (run(qw(sh -c), s/\bcurl\b/curl --disable --no-progress-meter/r))[1] } @commands;

is_deeply [ $in_turn =~ /^(\d+) .*port (\d+)/mg ], [ map { ($_ < 5 ? 200 : 429, $_ % 2 ? $second : $first) } 0 .. 7 ],
    'five requests pass between the two nodes';
like $ban,      qr/"scope": ?"fleet"/,             'a ban is for the fleet';
like $banned,   qr/^403 Banned on port $second\b/, 'the other node enforces it';
like $unban,    qr/"scope": ?"fleet"/,             'that node lifts it';
like $unbanned, qr/^429 Refused on port $first\b/, 'and the first has only the limit left';
is scalar @others, 0, 'no line is left untested';

my @servers = (run(qw(ps -o pid= --ppid), $demo->pid))[1] =~ /(\d+)/g;
is scalar @servers, 3, 'it runs three servers';
$demo->end;
is_deeply [ grep { is_alive($_) } @servers ], [], 'which end with it';

done_testing;

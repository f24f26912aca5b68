#!/usr/bin/env perl

# A change through the API reaches the requests that already wait.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Console qw($YES start_console);
use Test::Throttle::Proxy   qw(statuses);

my %CHANGES = (
    raised => sub { $_[0]->change_rule($_[1], $_[2] => $_[3]) },
    trial  => sub { $_[0]->change_rule($_[1], dry_run => $YES) },
    exempt => sub { $_[0]->limit_key($_[1], 'key=127.0.0.1', $_[2] => 'off') },
);

# Left alone, the waiters would outlast the test's patience.
my $rules = join '', map {<<"HTTP"} keys %CHANGES;
throttle_concurrency  slots_$_ max=1     queue=9 max_wait=1d;
throttle_leaky_bucket even_$_  rate=1r/h queue=9 max_wait=1d;
HTTP
my $nginx = start_console(http => "$rules throttle_token_bucket spent rate=2r/h queue=9 max_wait=1d;");

sub two_waiters {
    my ($rule) = @_;
    my @clients = map { $nginx->ask($_, "/by/$rule") } 0, 1;
    is $nginx->rule($rule)->{waiting}, 2, "$rule: one waits in each worker";
    return @clients;
}

for my $name (sort keys %CHANGES) {
    my $held    = $nginx->hold(0, "/by/slots_$name");
    my @waiters = two_waiters("slots_$name");
    $CHANGES{$name}->($nginx, "slots_$name", max => 3);
    $nginx->upstream->serve(2);
    is statuses(@waiters), '200 200', 'both pass while the slot is held';
    $held->answer;

    $nginx->get("/by/even_$name");
    @waiters = two_waiters("even_$name");
    $CHANGES{$name}->($nginx, "even_$name", rate => '100r/s');
    is statuses(@waiters), '200 200', 'both pass before their old turn';
}

$nginx->passing(2, '/by/spent');
my @waiters = two_waiters('spent');
$nginx->reply(DELETE => 'rules/spent/keys?key=127.0.0.1');
is statuses(@waiters), '200 200', 'both pass once the key is forgiven';

$nginx->stop;

done_testing;

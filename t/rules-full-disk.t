#!/usr/bin/env perl

# A change to a rule that cannot be saved is not made.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Console qw(refuses start_console);
use Test::Throttle::Disk;

my $disk  = Test::Throttle::Disk->new;
my $state = $disk->path('state');
my $nginx = start_console(environment => $disk->environment, http => <<"HTTP");
throttle_state_path $state;
throttle_token_bucket quota rate=3r/year key=\$arg_key;
HTTP

$nginx->change_rule(quota => rate => '4r/year');
$disk->fill;

# The last block of the file has room for a few.
for (1 .. 2000) {
    last if $nginx->call(PATCH => 'rules/quota', { rate => '4r/year' })->code != 200;
}
refuses $nginx, 507, qr/No space/,
    PATCH => 'rules/quota',
    { rate => '9r/year' };
refuses $nginx, 507, qr/No space/,
    PUT => 'rules/quota/keys/override?key=ann',
    { rate => '9r/year' };
is $nginx->passing(20, '/by/quota?key=ann'), 4, 'the earlier rate stands';

$disk->free;
$nginx->change_rule(quota => rate => '5r/year');
$nginx->restart('KILL');
is $nginx->passing(20, '/by/quota?key=bob'), 5, 'with room again, a change is made and saved';
$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Reading a long list a page at a time, while it changes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Gateway qw(addresses is_problem start_gateway);
use Test::Throttle::Sandbox qw(write_file);

my @filed = addresses(1, 7000);
my @added = addresses(2, 2500);
my $nginx = start_gateway(
    workers => 2,
    http    => 'throttle_blacklist banned file=banned.txt; throttle_blacklist short;',
    files   => { 'banned.txt' => join '', map {"$_\n# a comment\n"} @filed },
);
$nginx->add(banned => @added);

subtest 'every entry comes once, oldest first, and then the file' => sub {
    is scalar @{ $nginx->reply(GET => 'lists/banned')->{entries} }, 1000, 'a page holds 1,000 unless told otherwise';
    is_deeply $nginx->entries('banned', $_), [ @added, @filed ], "in pages of $_" for 333, 2500, 10_000;

    $nginx->add(short => addresses(3, 2));
    is $nginx->reply(GET => 'lists/short?limit=2')->{next}, undef, 'a last page that is full names no next one';
};

subtest 'search' => sub {
    my $found = sub {
        my ($query, $cursor, @entries) = (@_, '');
        while (defined $cursor) {
            my $page = $nginx->reply(GET => "lists/banned?search=$query&cursor=$cursor");
            push @entries, map { $_->{entry} } @{ $page->{entries} };
            $cursor = $page->{next};
        }
        return \@entries;
    };
    is_deeply $found->("0.25&limit=$_"), [ grep {/0\.25/} @added, @filed ], "part of an entry, in pages of $_"
        for 1, 100;
    is_deeply $found->(''), [ @added, @filed ], 'an empty search finds all';
    is_deeply $found->($_), [],                 "\"$_\" finds none" for qw(absent .* %00);

    $nginx->add(banned => { entry => '192.0.2.1', note => "Caf\x{e9} Crawler" }, '2001:db8::abc');
    is_deeply $found->($_),      ['192.0.2.1'],     "part of a note, in any letter case: $_" for qw(cRAWL CAF%C3%89);
    is_deeply $found->('::ABC'), ['2001:db8::abc'], 'or of an IPv6 address';
};

subtest 'an entry that stays is on exactly one page, whatever else changes' => sub {
    my @leaving = addresses(4, 1000);
    my @staying = addresses(5, 1000);
    $nginx->add(short => map { ($leaving[$_], $staying[$_]) } 0 .. $#staying);

    # Long notes that come and go make the journal grow, and so be compacted.
    my @passing = map { { entry => $_, note => 'n' x 1000 } } addresses(6, 150);
    my $round   = 0;
    my $change  = sub {
        $nginx->add(short => @passing);
        $nginx->reply(DELETE => 'lists/short', [ map { { entry => $_ } } addresses(6, 150), splice @leaving, -40 ]);
        $nginx->add(short => '192.0.2.' . ++$round);
        $nginx->reload if $round == 5;
    };
    is_deeply [ grep {/^10\.5\./} @{ $nginx->entries('short', 100, $change) } ], \@staying, 'through a reload too';
};

subtest 'a cursor into a file that has changed is refused' => sub {
    my $next = $nginx->reply(GET => 'lists/banned?limit=3000')->{next};
    $nginx->error_log->line_after(sub { write_file($nginx->path('banned.txt'), "192.0.2.1\n") }, qr/has 1 entries/);
    is_problem $nginx->call(GET => "lists/banned?cursor=$next"), 409, qr/start again/, 'rather than skip entries';
};

subtest 'a made-up cursor does no harm' => sub {
    my $huge = '18446744073709551615';
    for my $cursor (qw(j-1-0 j-7-0 j-4294967295-0 f-0-0), "j-$huge-$huge", "f-$huge-$huge") {
        like $nginx->call(GET => "lists/banned?cursor=$cursor")->code, qr/^(?:200|400|409)$/, $cursor;
    }
};

$nginx->stop;

done_testing;

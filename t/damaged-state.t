#!/usr/bin/env perl

# A damaged state file is set aside and reported, and costs only the blocks that the damage is in.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use File::Basename          qw(basename);
use Test::Throttle::Gateway qw(addresses start_gateway);
use Test::Throttle::Sandbox qw(read_file);

my $RULES = <<'HTTP';
throttle_blacklist banned;
throttle_whitelist office;
throttle_sliding_window daily rate=5r/d key=$args;
throttle daily;
HTTP

sub flip {
    my ($bytes, $at) = @_;
    substr $bytes, $at, 1, chr(1 ^ ord substr $bytes, $at, 1);
    return $bytes;
}

# The damage, and the least percentage of 100 bans and 50 counts that it must leave. 0 leaves none.
# A block holds up to 10 of these counts.
my %DAMAGE = (
    'a bit of the header'       => [ 100, sub { flip($_, 13) } ],
    "a bit of a block's length" => [ 80,  sub { flip($_, 31) } ],
    'a bit of the first record' => [ 80,  sub { flip($_, 40) } ],
    'a bit in the middle'       => [ 80,  sub { flip($_, (28 + length) / 2) } ],
    'the last bit'              => [ 80,  sub { flip($_, -1) } ],
    'the last byte is cut'      => [ 80,  sub { substr $_, 0, -1 } ],
    'the last half is cut'      => [ 30,  sub { substr $_, 0, length() / 2 } ],
    'half a header'             => [ 0,   sub { substr $_, 0, 14 } ],
    'nothing is left'           => [ 0,   sub {''} ],
    'all zeros'                 => [ 0,   sub { "\0" x length } ],
    'another file'              => [ 0,   sub { "192.0.2.1\n" x 100 } ],
);

# In place, so that the file keeps its owner. Returns the new contents.
sub spoil {
    my ($path, $damage) = @_;
    my ($bytes) = map { $damage->() } read_file($path) || die "$path is missing or empty";
    open my $out, '>', $path or die "open $path: $!";
    print {$out} $bytes;
    close $out or die "write $path: $!";
    return $bytes;
}

sub set_aside {
    my ($path) = @_;
    return [ map { read_file($_) } glob "$path.damaged-*" ];
}

sub start_used {
    my $nginx = start_gateway(http => $RULES);
    $nginx->add(banned => addresses(1, 100));
    $nginx->add(office => '192.0.2.1');
    $nginx->admitted(5, "/?$_") for 1 .. 50;
    return ($nginx, map { $nginx->path("throttle/$_") } qw(banned.blacklist default.counts));
}

sub keeps {
    my ($percent, $least, $name) = @_;
    return cmp_ok $percent, $least ? '>=' : '==', $least, $name;
}

for my $damage (sort keys %DAMAGE) {
    subtest $damage => sub {
        my ($least, $spoiler) = @{ $DAMAGE{$damage} };
        my ($nginx, @paths)   = start_used();
        $nginx->halt('QUIT');
        my %spoilt = map { $_ => spoil($_, $spoiler) } @paths;
        $nginx->start;
        is scalar $nginx->error_log->lines(qr/\[error\].*\Q$_\E.* damaged.*damaged-\d+/), 1, 'it is reported'
            for @paths;
        is_deeply $nginx->reply(GET => 'status')->{damaged_files},
            [ map { basename $_ } map { glob "$_.damaged-*" } @paths ], 'also by the status';

        my $bans = @{ $nginx->restart('KILL')->entries('banned') };
        keeps $bans,                                                  $least, 'the bans left, also after a crash';
        keeps 2 * (grep { !$nginx->admitted(1, "/?$_") } 1 .. 50), $least, 'the counts left';
        is_deeply $nginx->entries('office'), ['192.0.2.1'], 'a sound file beside them is read';

        $nginx->add(banned => '192.0.2.2');
        $nginx->admitted(5, '/?new');
        $nginx->restart('QUIT');
        is_deeply [ scalar @{ $nginx->entries('banned') }, $nginx->admitted(1, '/?new') ], [ $bans + 1, 0 ],
            'new state is saved';
        is_deeply set_aside($_), [ $spoilt{$_} ], 'and the damaged file is kept as it was' for @paths;
        $nginx->stop;
    };
}

subtest 'a flipped bit does not bring back what was removed' => sub {
    my ($nginx) = start_used();
    $nginx->remove(banned => '10.1.0.1');
    $nginx->add(office => '192.0.2.2');
    $nginx->remove(office => '192.0.2.2');
    $nginx->reply(PATCH => 'rules/daily', $_) for { rate => '7r/d' }, { dry_run => \1 }, { dry_run => \0 };
    $nginx->halt('QUIT');
    spoil($nginx->path("throttle/$_"), $DAMAGE{'the last bit'}[1]) for qw(banned.blacklist office.whitelist node.changes);
    $nginx->start;
    is_deeply $nginx->entries('banned'), [ (addresses(1, 100))[ 1 .. 99 ] ], 'a ban';
    is_deeply $nginx->entries('office'), ['192.0.2.1'],                      'a whitelist entry';
    is $nginx->admitted(9, '/?new'), 7, 'a dry run, while another live change stays';

    unlink glob $nginx->path('throttle/*.damaged-*');
    is_deeply $nginx->reply(GET => 'status')->{damaged_files}, [], 'the status forgets files that are deleted';
    $nginx->stop;
};

subtest 'a second damaged file does not replace the first' => sub {
    my ($nginx, $path) = start_used();
    my @spoilt;
    for my $damage ('the last bit', 'all zeros') {
        $nginx->add(banned => '192.0.2.2');
        $nginx->halt('QUIT');
        push @spoilt, spoil($path, $DAMAGE{$damage}[1]);
        $nginx->start;
    }
    is_deeply set_aside($path), \@spoilt, 'both are kept';
    $nginx->stop;
};

subtest 'a write that a crash cut short is no damage' => sub {
    my ($nginx, @paths) = start_used();
    $nginx->halt('QUIT');
    spoil($_, sub { $_ . substr $_, 28, 11 }) for @paths;
    $nginx->start->add(banned => '192.0.2.2');
    is scalar @{ $nginx->restart('QUIT')->entries('banned') }, 101, 'all entries are there';
    is $nginx->admitted(9, '/?1'),                             0,   'and the counts';
    is_deeply set_aside($_), [], 'nothing is set aside' for @paths;
    $nginx->stop;
};

subtest 'a file that is damaged or deleted under a running nginx is written anew' => sub {
    my ($nginx, $path) = start_used();
    my $spoilt = spoil($path, $DAMAGE{'the last byte is cut'}[1]);
    $nginx->add(banned => '192.0.2.2');
    is_deeply set_aside($path), [$spoilt], 'the damaged one is kept';
    unlink $path or die "unlink $path: $!";
    $nginx->add(banned => '192.0.2.3');
    is scalar @{ $nginx->restart('KILL')->entries('banned') }, 102, 'no entry is lost';
    $nginx->stop;
};

done_testing;

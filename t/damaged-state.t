#!/usr/bin/env perl

# A damaged state file is set aside and reported, never overwritten or half-read.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Gateway qw(addresses start_gateway);
use Test::Throttle::Sandbox qw(read_file);

my $RULES = <<'HTTP';
throttle_blacklist banned;
throttle_whitelist office;
throttle_sliding_window daily rate=5r/d;
throttle daily;
HTTP

sub flip {
    my ($bytes, $at) = @_;
    substr $bytes, $at, 1, chr(1 ^ ord substr $bytes, $at, 1);
    return $bytes;
}

my %DAMAGE = (
    'a bit of the header'  => sub { flip($_, 13) },
    'a bit in the middle'  => sub { flip($_, (28 + length) / 2) },
    'the last bit'         => sub { flip($_, -1) },
    'the last byte is cut' => sub { substr $_, 0, -1 },
    'half a header'        => sub { substr $_, 0, 14 },
    'nothing is left'      => sub {''},
    'all zeros'            => sub { "\0" x length },
    'another file'         => sub { "192.0.2.1\n" x 100 },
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
    $nginx->add(banned => addresses($_, 10)) for 1 .. 3;
    $nginx->add(office => '192.0.2.1');
    $nginx->admitted(5);
    return ($nginx, map { $nginx->path("throttle/$_") } qw(banned.blacklist default.counts));
}

for my $damage (sort keys %DAMAGE) {
    subtest $damage => sub {
        my ($nginx, @paths) = start_used();
        $nginx->halt('QUIT');
        my %spoilt = map { $_ => spoil($_, $DAMAGE{$damage}) } @paths;
        $nginx->start;
        is scalar $nginx->error_log->lines(qr/\[error\].*\Q$_\E.* damaged.*damaged-\d+/), 1, 'it is reported'
            for @paths;
        is_deeply $nginx->entries('banned'), [], 'nothing of the list is read';
        is $nginx->admitted(9), 5, 'nor of the counts';
        is_deeply $nginx->entries('office'), ['192.0.2.1'], 'a sound file beside them is';

        $nginx->add(banned => '192.0.2.2');
        $nginx->restart('QUIT');
        is_deeply [ @{ $nginx->entries('banned') }, $nginx->admitted(9) ], [ '192.0.2.2', 0 ], 'new state is saved';
        is_deeply set_aside($_), [ $spoilt{$_} ], 'and the damaged file is kept as it was' for @paths;
        $nginx->stop;
    };
}

subtest 'a second damaged file does not replace the first' => sub {
    my ($nginx, $path) = start_used();
    my @spoilt;
    for my $damage ('the last bit', 'all zeros') {
        $nginx->add(banned => '192.0.2.2');
        $nginx->halt('QUIT');
        push @spoilt, spoil($path, $DAMAGE{$damage});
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
    is scalar @{ $nginx->restart('QUIT')->entries('banned') }, 31, 'all entries are there';
    is $nginx->admitted(9),                                    0,  'and the counts';
    is_deeply set_aside($_), [], 'nothing is set aside' for @paths;
    $nginx->stop;
};

subtest 'a file that is damaged or deleted under a running nginx is written anew' => sub {
    my ($nginx, $path) = start_used();
    my $spoilt = spoil($path, $DAMAGE{'the last byte is cut'});
    $nginx->add(banned => '192.0.2.2');
    is_deeply set_aside($path), [$spoilt], 'the damaged one is kept';
    unlink $path or die "unlink $path: $!";
    $nginx->add(banned => '192.0.2.3');
    is scalar @{ $nginx->restart('KILL')->entries('banned') }, 32, 'no entry is lost';
    $nginx->stop;
};

done_testing;

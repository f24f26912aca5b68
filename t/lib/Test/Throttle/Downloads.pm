package Test::Throttle::Downloads;

# Parallel downloads by curl, with a record of when their bytes came, and tests of that record.

use v5.20;
use warnings;

use Exporter qw(import);
use HTTP::Response;
use IO::Select;
use IO::Uncompress::Gunzip qw(gunzip);
use IPC::Open2             qw(open2);
use List::Util             qw(max min sum0);
use Test::More;
use Time::HiRes qw(time);

use Test::Throttle::Process qw($PATIENCE);

our @EXPORT_OK = qw($K $M downloads noise run_together);

our ($K, $M) = (1 << 10, 1 << 20);

# Bytes that gzip cannot shrink, and in which a misplaced piece shows.
sub noise {
    my ($size) = @_;
    open my $random, '<:raw', '/dev/urandom' or die "/dev/urandom: $!";
    read($random, my $bytes, $size) == $size or die "/dev/urandom: $!";
    close $random;
    return $bytes;
}

# Each curl waits for its URL on standard input, so that all can begin at the same moment.
sub downloads {
    my ($urls, @options) = @_;
    my @curl = (qw(curl --disable --silent --show-error --include --no-buffer --insecure --noproxy *), @options);
    my @each;
    for my $url (@$urls) {
        my $pid = open2(my $output, my $input, @curl, '--max-time', $PATIENCE, qw(--config -));
        push @each, { url => $url, pid => $pid, input => $input, output => $output, body => '' };
    }
    return bless { each => \@each, arrivals => [] }, __PACKAGE__;
}

# Runs several sets of downloads to their end.
sub run_together {
    my (@sets) = @_;
    $_->start for grep { !$_->{began} } @sets;
    my %reader;
    for my $set (@sets) {
        $reader{ fileno $_->{output} } = [ $set, $_ ] for @{ $set->{each} };
    }
    my $select = IO::Select->new(keys %reader);
    while ($select->count) {
        my @ready = $select->can_read($PATIENCE + 1) or die 'curl has outlived its time limit';
        $select->remove(grep { !_read(@{ $reader{$_} }) } @ready);
    }
    return;
}

sub start {
    my ($self) = @_;
    $self->{began} = time;
    for my $download (@{ $self->{each} }) {
        print { $download->{input} } "url = $download->{url}\n";
        close $download->{input} or die "curl: $!";
    }
    return $self;
}

sub run {
    my ($self) = @_;
    run_together($self);
    return $self;
}

# The values of a header, one for each response that has it.
sub headers {
    my ($self, $name) = @_;
    return map { $_->{head} ? $_->{head}->header($name) : () } @{ $self->{each} };
}

sub are_intact {
    my ($self, $expected) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is(join('; ', map { _fault($_, $expected) } @{ $self->{each} }), '', 'every body is intact');
}

# The clock starts before the first request and a byte is timed after it was sent,
# so a busy machine cannot make this fail.
sub keep_under {
    my ($self, $rate, $burst) = @_;
    my ($total, $peak) = (0, 0);
    for my $arrival (@{ $self->{arrivals} }) {
        $total += $arrival->{bytes};
        $peak = max $peak, $total / ($burst + $rate * $arrival->{time});
    }
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return cmp_ok($peak, '<=', 1.05, 'at no time has more come than the burst and the rate allow');
}

sub end_within {
    my ($self, $seconds) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return cmp_ok($self->{took}, '<=', $seconds, sprintf 'all has come within %.1f s', $seconds);
}

# The lower bound leaves room for a busy machine. The benchmark holds it to 5%.
sub keep_to {
    my ($self, $rate, $burst) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $self->keep_under($rate, $burst);
    return $self->end_within(2 + 1.5 * $self->_bytes / $rate);
}

# Five served one after the other would leave the last with nothing at that point.
sub none_starves {
    my ($self) = @_;
    my %got    = map { $_ => 0 } @{ $self->{each} };
    my $left   = 0.8 * $self->_bytes;
    for my $arrival (@{ $self->{arrivals} }) {
        last if ($left -= $arrival->{bytes}) < 0;
        $got{ $arrival->{download} } += $arrival->{bytes};
    }
    my $least = min map { $got{$_} / (length $_->{body} || 1) } @{ $self->{each} };
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return cmp_ok($least, '>=', 0.15, 'none starves: each is well begun when four fifths of all has come');
}

sub _bytes {
    my ($self) = @_;
    return sum0 map { length $_->{body} } @{ $self->{each} };
}

# Returns false at the download's end.
sub _read {
    my ($self, $download) = @_;
    my $bytes = sysread $download->{output}, $download->{body}, $M, length $download->{body};
    $self->{took} = time - $self->{began};
    if (!$bytes) {
        waitpid $download->{pid}, 0;
        $download->{status} = $?;
        return 0;
    }
    if (!$download->{head}) {
        my $end = index $download->{body}, "\r\n\r\n";
        return 1 if $end < 0;
        $download->{head} = HTTP::Response->parse(substr $download->{body}, 0, $end + 4, '');
        $bytes = length $download->{body};
    }
    push @{ $self->{arrivals} }, { time => $self->{took}, bytes => $bytes, download => $download };
    return 1;
}

sub _fault {
    my ($download, $expected) = @_;
    my ($head, $body) = @$download{qw(head body)};
    return sprintf 'curl exited with %d after %d bytes', $download->{status} >> 8, length $body if $download->{status};
    return $head->status_line if !$head->is_success;
    if ($head->content_encoding) {
        gunzip(\$download->{body}, \$body, Strict => 1, Transparent => 0) or return 'bad gzip';
    }
    return if $body eq $expected;
    return sprintf '%d bytes that differ from the %d expected', length $body, length $expected;
}

1;

package Test::Throttle::ConfigCheck;

# Tests of "nginx -t".

use v5.20;
use warnings;

use Exporter qw(import);
use Test::More;

use Test::Throttle::Config;

our @EXPORT_OK = qw(config_fails config_passes);

# What the directives may refer to.
my %FILES = ('api.token' => "0123456789abcdef0123456789abcdef\n", 'blank.txt' => "\n", 'list.txt' => "192.0.2.1\n");

sub config_passes {
    my ($directives) = @_;
    my ($status, $printed) = _test($directives);
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return ok($status == 0 && $printed !~ /\[(?:emerg|alert|crit|error|warn)\]/, 'accepts ' . _name($directives))
        || diag $printed;
}

# nginx must exit with 1, not crash, and print one error, which quotes $token, says that it
# expected something that matches $expected, and names the file and the line. That is the
# line of $directives that ends in "# here", or else the first. $expected is undef for the
# errors that nginx words itself.
sub config_fails {
    my ($directives, $token,   $expected) = @_;
    my ($status,     $printed, $file)     = _test($directives);
    my ($before) = $directives         =~ /\A(.*)# here$/ms;
    my $line     = 3 + ($before // '') =~ tr/\n//;
    my @errors   = $printed            =~ /\[emerg\] (.*)/g;
    my $advice   = defined $expected ? qr/, expected .*(?:$expected)/ : '';

    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return like(
        sprintf('signal %d, exit %d: %s', $status & 127, $status >> 8, join "\n", @errors),
        qr/\Asignal 0, exit 1: .*"[^"]*\Q$token\E[^"]*".*$advice.* in \Q$file\E:$line\z/,
        'refuses ' . _name($directives)
    );
}

# The directives go in the http block through a file of their own, from its third line,
# so that an error reported at the end of nginx.conf, or of the file, cannot pass.
sub _test {
    my ($directives) = @_;
    state $config = Test::Throttle::Config->new(http => 'include tested.conf;', files => \%FILES);
    $config->change(files => { 'tested.conf' => "\n\n$directives\n\n\n" });
    return ($config->run_nginx('-t'), $config->path('tested.conf'));
}

sub _name {
    my ($directives) = @_;
    return substr $directives =~ s/# here//r =~ s/\s+/ /gr =~ s/[^ -~]/?/gr, 0, 120;
}

1;

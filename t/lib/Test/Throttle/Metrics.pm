package Test::Throttle::Metrics;

# Prometheus's text format, and its own checker.

use v5.20;
use warnings;

use Exporter   qw(import);
use Test::More ();

use Test::Throttle::Process qw(run);
use Test::Throttle::Sandbox qw(new_folder write_file);

our @EXPORT_OK = qw(families passes_lint promtool_passes samples);

# Returns { 'throttle_waiting{rule="app"}' => 2, ... }.
sub samples {
    my ($text) = @_;
    my %value_of;
    for my $line (grep { !/^#/ } split /\n/, $text) {
        my ($series, $value) = $line =~ /^(\w+(?:\{.*\})?) (\S+)$/ or die "not a sample: $line";
        die "$series comes twice" if exists $value_of{$series};
        $value_of{$series} = $value + 0;
    }
    return \%value_of;
}

# Returns { throttle_waiting => 'gauge', ... }.
sub families {
    my ($text) = @_;
    return { $text =~ /^# TYPE (\w+) (\w+)$/mg };
}

sub promtool_passes {
    my ($name, @arguments) = @_;
    return _succeeds($name, promtool => @arguments);
}

# This check reads only its standard input.
sub passes_lint {
    my ($text, $name) = @_;
    my $file = new_folder() . '/scrape';
    write_file($file, $text);
    return _succeeds($name, qw(sh -c), 'exec promtool check metrics <"$0"', $file);
}

sub _succeeds {
    my ($name,   @command) = @_;
    my ($status, $printed) = run(@command);
    local $Test::Builder::Level = $Test::Builder::Level + 2;
    return Test::More::is($status, 0, $name) || Test::More::diag($printed);
}

1;

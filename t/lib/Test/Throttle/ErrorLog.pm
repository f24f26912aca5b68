package Test::Throttle::ErrorLog;

# An nginx error log, and the check that ends every test: nothing grave happened.

use v5.20;
use warnings;

use List::Util qw(any);
use Test::More ();

use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Sandbox qw(read_file);

sub new {
    my ($class, $path) = @_;
    return bless { path => $path, expected => [] }, $class;
}

sub path {
    my ($self) = @_;
    return $self->{path};
}

# The lines that match, or in scalar context their number.
sub lines {
    my ($self, $pattern) = @_;
    return grep {/$pattern/} split /\n/, read_file($self->{path});
}

# Does $action, and returns the first line after it that matches.
sub line_after {
    my ($self, $action, $pattern) = @_;
    my $earlier = $self->lines($pattern);
    $action->();
    return wait_until("the log has $pattern", sub { ($self->lines($pattern))[$earlier] });
}

# Lets grave lines that match go by.
sub expect {
    my ($self, $pattern) = @_;
    push @{ $self->{expected} }, $pattern;
    return;
}

# The master reports a crashed worker as an alert.
sub is_clean {
    my ($self, $name) = @_;
    my @unexpected = grep {
        my $line = $_;
        !any { $line =~ $_ } @{ $self->{expected} }
    } $self->lines(qr/\[(?:emerg|alert|crit)\]|panicked/);
    return Test::More::is(join("\n", @unexpected), '', $name);
}

1;

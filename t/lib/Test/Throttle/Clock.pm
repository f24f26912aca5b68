package Test::Throttle::Clock;

# A clock for nginx that stands still until the test moves it, so that waits and refills
# can be checked to the millisecond on a busy machine. libfaketime serves it as both the
# wall clock and the monotonic one. nginx's timers do not fire while it stands.

use v5.20;
use warnings;

use List::Util  qw(first);
use POSIX       qw(lround strftime);
use Time::Local qw(timegm);

use Test::Throttle::Sandbox qw(new_folder write_file);

# $time is UTC, as in '2030-06-12 10:20:30' or '2030-06-12 10:20:30.250'.
sub new {
    my ($class, $time) = @_;
    my $self = bless { file => new_folder() . '/now' }, $class;
    $self->set($time);
    return $self;
}

# Sets the clock to $time plus $seconds.
sub set {
    my ($self, $time, $seconds) = @_;
    my ($year, $month, $day, $hour, $minute, $second) = split /[- :]/, $time;
    $self->{ms} = 1000 * timegm(0, $minute, $hour, $day, $month - 1, $year);
    return $self->advance($second + ($seconds // 0));
}

sub advance {
    my ($self, $seconds) = @_;
    $self->{ms} += lround(1000 * $seconds);

    # libfaketime reads the fraction as a float and may land a nanosecond short of it.
    # The extra half millisecond keeps that from showing in nginx's milliseconds.
    my $fraction = sprintf '.%03d5', $self->{ms} % 1000;
    write_file($self->{file}, strftime('%Y-%m-%d %H:%M:%S', gmtime $self->{ms} / 1000) . "$fraction\n");
    return;
}

# The environment in which a process sees this clock.
sub environment {
    my ($self) = @_;
    state $library = first {-f} glob '/usr/{,local/}lib{,64,/*}/{,lib}faketime/libfaketimeMT.so.1';
    die "libfaketime is not installed\n" unless $library;
    return (
        LD_PRELOAD              => $library,
        FAKETIME_TIMESTAMP_FILE => $self->{file},
        FAKETIME_NO_CACHE       => 1,
        NO_FAKE_STAT            => 1,
        TZ                      => 'UTC',
    );
}

1;

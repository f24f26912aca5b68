package Test::Throttle::Process;

# Running programs, and watching nginx's processes, which as daemons are not the test's children.

use v5.20;
use warnings;

use Exporter qw(import);
use IO::Select;
use IPC::Open3  qw(open3);
use Time::HiRes qw(sleep time);

use Test::Throttle::Sandbox qw(read_file);

our @EXPORT_OK = qw($PATIENCE children_of is_alive process_state run wait_until);

# Seconds after which nginx counts as hung.
our $PATIENCE = 20;

# Polls $condition, and returns its first true value.
sub wait_until {
    my ($what, $condition) = @_;
    my $deadline = time + $PATIENCE;
    while (time < $deadline) {
        my $value = $condition->();
        return $value if $value;
        sleep 0.002;
    }
    die "gave up waiting until $what";
}

# Returns a program's wait status and what it printed.
sub run {
    my (@command) = @_;
    my $pid       = open3(my $input, my $output, undef, @command);
    my $printed   = '';
    while (IO::Select->new($output)->can_read($PATIENCE)) {
        next if sysread $output, $printed, 65_536, length $printed;
        waitpid $pid, 0;
        return ($?, $printed);
    }
    kill KILL => $pid;
    die "gave up waiting for @command, which printed: $printed";
}

# The letter that ps shows, such as T for stopped, or '' for no such process.
sub process_state {
    my ($pid) = @_;
    return read_file("/proc/$pid/stat") =~ /.*\) (\w)/s ? $1 : '';
}

sub children_of {
    my ($pid) = @_;
    return map { read_file($_) =~ /^(\d+) .*\) \w $pid /s } glob '/proc/[0-9]*/stat';
}

# A zombie is dead: in a container, init may take seconds to reap it, or never do so.
sub is_alive {
    my ($pid) = @_;
    return process_state($pid) !~ /^[ZX]?$/;
}

1;

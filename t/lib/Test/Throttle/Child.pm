package Test::Throttle::Child;

# A program that runs beside the test, and never outlives it.

use v5.20;
use warnings;

use IPC::Open2 qw(open2);

use Test::Throttle::Process qw(process_state wait_until);

my %running;

sub new {
    my ($class, @command) = @_;
    my $pid = open2(my $output, my $input, @command);
    $running{$pid} = 1;
    return bless { pid => $pid, input => $input, output => $output }, $class;
}

sub pid {
    my ($self) = @_;
    return $self->{pid};
}

# Sends a line, and returns the line that answers it.
sub ask {
    my ($self, $line) = @_;
    print { $self->{input} } "$line\n";
    return readline($self->{output}) // die "process $self->{pid} ended instead of answering '$line'";
}

# Its sockets stay open, and the kernel still accepts connections for it.
sub freeze {
    my ($self) = @_;
    kill STOP => $self->{pid};
    wait_until("process $self->{pid} has stopped", sub { process_state($self->{pid}) eq 'T' });
    return;
}

sub thaw {
    my ($self) = @_;
    kill CONT => $self->{pid};
    return;
}

sub end {
    my ($self) = @_;
    return _end($self->{pid});
}

sub _end {
    my ($pid) = @_;
    delete $running{$pid} or return;

    # In an END block, $? is the test's exit status.
    local $? = 0;
    kill KILL => $pid;
    waitpid $pid, 0;
    return;
}

END { _end($_) for keys %running }

1;

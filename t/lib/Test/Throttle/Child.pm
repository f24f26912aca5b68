package Test::Throttle::Child;

# A program that runs beside the test, and never outlives it.

use v5.20;
use warnings;

use IPC::Open2 qw(open2);

use Test::Throttle::Process qw(process_state wait_until);

# The signal that ends each, by process id.
my %running;

sub new {
    my ($class, @command) = @_;
    my $pid = open2(my $output, my $input, @command);
    $running{$pid} = 'KILL';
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
    return $self->line;
}

# The next line that it prints.
sub line {
    my ($self) = @_;
    return readline($self->{output}) // die "process $self->{pid} has ended";
}

# For a program that has children of its own to end.
sub ends_by {
    my ($self, $signal) = @_;
    $running{ $self->{pid} } = $signal;
    return $self;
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
    my $signal = delete $running{$pid} or return;

    # In an END block, $? is the test's exit status.
    local $? = 0;
    kill $signal => $pid;
    waitpid $pid, 0;
    return;
}

END { _end($_) for keys %running }

1;

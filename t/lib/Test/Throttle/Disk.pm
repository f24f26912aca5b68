package Test::Throttle::Disk;

# A folder on a disk that a test can fill. It is a small tmpfs, in a mount namespace that the
# test restarts itself in. Where namespaces are forbidden, as in most containers, a preloaded
# library fails the writes instead.

use v5.20;
use warnings;

use Test::Throttle::Process qw(run);
use Test::Throttle::Sandbox qw(new_folder);

# As any user but root, so that nginx does not try to become one that the namespace lacks.
my @UNSHARE = qw(unshare --map-user=1000 --map-group=1000 --keep-caps --mount);
my @MOUNT   = qw(mount --no-mtab -t tmpfs -o size=4m disk);

# Call it before the test has done anything else.
sub new {
    my ($class) = @_;
    my $folder  = new_folder();
    my $self    = bless { folder => "$folder/disk", environment => {} }, $class;
    mkdir $self->{folder} or die "mkdir $self->{folder}: $!";

    if ($ENV{TEST_DISK}) {
        $self->{folder} = $ENV{TEST_DISK};
    }
    elsif (eval { _succeeds(@UNSHARE, @MOUNT, $self->{folder}) }) {
        local $ENV{TEST_DISK} = $self->{folder};
        exit !!system @UNSHARE, 'sh', '-c', qq{@MOUNT "\$TEST_DISK" && exec "\$@"}, 'sh', $^X, $0;
    }
    else {
        _succeeds($ENV{CC} // 'cc', qw(-shared -fPIC t/lib/full-disk.c -ldl -o), "$folder/full-disk.so");
        $self->{environment} = { LD_PRELOAD => "$folder/full-disk.so", TEST_DISK => $self->{folder} };
    }
    return $self;
}

sub path {
    my ($self, $name) = @_;
    return "$self->{folder}/$name";
}

# For Test::Throttle::Config.
sub environment {
    my ($self) = @_;
    return $self->{environment};
}

sub fill {
    my ($self) = @_;
    open my $out, '>', $self->path('filler') or die "open: $!";
    syswrite $out, 'x' x 2**22;
    close $out or die "close: $!";
    return;
}

sub free {
    my ($self) = @_;
    unlink $self->path('filler') or die "unlink: $!";
    return;
}

sub _succeeds {
    my (@command) = @_;
    my ($status, $printed) = run(@command);
    return $status == 0 || die "@command failed: $printed";
}

1;

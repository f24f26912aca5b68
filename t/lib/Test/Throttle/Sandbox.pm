package Test::Throttle::Sandbox;

# What keeps one test file's nginx apart from the machine and from other test files:
# its folders, its ports, and the configuration that points nginx at them.

use v5.20;
use warnings;

use Exporter       qw(import);
use File::Basename qw(dirname);
use File::Path     qw(make_path);
use File::Temp     qw(tempdir);
use IO::Socket::INET;

our @EXPORT_OK = qw(env_directives load_module new_folder nginx_binary read_file reserve_port temp_paths write_file);

# An interrupted test must still stop its daemons and remove its folders. The pause lets
# a daemon that has only just started write its process id.
use sigtrap handler => sub { sleep 1; die "interrupted by SIG$_[0]\n" }, qw(HUP INT TERM);
use sigtrap qw(handler IGNORE PIPE);

# Started by root, workers run as nobody, who may be unable to read the checkout or $TMPDIR.
umask 022;

sub new_folder {
    my $folder = tempdir('ngx-throttle-XXXXXX', DIR => '/tmp', CLEANUP => 1);
    chmod 0755, $folder or die "chmod $folder: $!";
    return $folder;
}

# The port stays bound, so the kernel gives it to nobody else. Since this socket never
# listens, nginx can bind it too.
sub reserve_port {
    state @reserved;
    my $socket = IO::Socket::INET->new(LocalAddr => '127.0.0.1:0', Proto => 'tcp', ReuseAddr => 1)
        or die "cannot reserve a port: $@";
    push @reserved, $socket;
    return $socket->sockport;
}

sub nginx_binary {
    state $binary = _file_named_by('TEST_NGINX_BINARY');
    return $binary;
}

sub load_module {
    return sprintf 'load_module "%s";', _file_named_by('TEST_NGINX_MODULE');
}

# nginx hands its workers, and a new binary, only the variables that it is told to.
sub env_directives {
    my (%environment) = @_;
    return join "\n", map {"env $_;"} sort keys %environment;
}

# A packaged nginx would use, and as root take over, the system's temporary folders.
sub temp_paths {
    my ($folder) = @_;
    return join "\n", map {"${_}_temp_path $folder/${_}_temp;"} qw(client_body proxy fastcgi scgi uwsgi);
}

sub read_file {
    my ($path) = @_;
    open my $in, '<', $path or return '';
    my $text = do { local $/ = undef; <$in> };
    close $in;
    return $text // '';
}

# Replaces the file in one step, so that a running nginx never reads half of it.
sub write_file {
    my ($path, $text) = @_;
    make_path(dirname $path);
    open my $out, '>', "$path.new" or die "open $path.new: $!";
    print {$out} $text;
    close $out or die "write $path.new: $!";
    rename "$path.new", $path or die "rename $path.new: $!";
    return;
}

sub _file_named_by {
    my ($variable) = @_;
    my $path = $ENV{$variable} // '';
    die "$variable must be the absolute path of a file; ci/prove sets it\n" unless $path =~ m{^/} && -f $path;
    return $path;
}

1;

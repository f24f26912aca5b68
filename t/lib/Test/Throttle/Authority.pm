package Test::Throttle::Authority;

# A certificate authority that lasts for one test.

use v5.20;
use warnings;

use Test::Throttle::Process qw(run);
use Test::Throttle::Sandbox qw(new_folder);

sub new {
    my ($class) = @_;
    my $self    = bless { folder => new_folder() }, $class;
    @$self{qw(certificate key)} = $self->_create('authority', -addext => 'keyUsage=critical,keyCertSign');
    return $self;
}

# The path of its own certificate.
sub certificate {
    my ($self) = @_;
    return $self->{certificate};
}

# Returns the paths of a certificate and its key. $subject is as in 'IP:127.0.0.1' or 'DNS:localhost'.
sub issue {
    my ($self, $subject) = @_;
    return $self->_create(
        $subject =~ s/\W/-/gr,
        -CA     => $self->{certificate},
        -CAkey  => $self->{key},
        -addext => "subjectAltName=$subject",
        -addext => 'basicConstraints=critical,CA:FALSE',
    );
}

# Lines for redis.conf, by which it serves TLS on $port and speaks it to other servers.
sub redis_config {
    my ($self,        $port) = @_;
    my ($certificate, $key)  = @{ $self->{for_redis} //= [ $self->issue('IP:127.0.0.1') ] };
    return <<"CONF";
tls-port $port
tls-cert-file $certificate
tls-key-file $key
tls-ca-cert-file $self->{certificate}
tls-auth-clients no
tls-cluster yes
tls-replication yes
CONF
}

sub _create {
    my ($self, $name, @options) = @_;
    my ($certificate, $key)     = map {"$self->{folder}/$name.$_"} qw(crt key);
    my ($status,      $printed) = run(
        qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2),
        -subj   => "/CN=$name",
        -out    => $certificate,
        -keyout => $key,
        @options
    );
    die "openssl failed: $printed" if $status;
    return ($certificate, $key);
}

1;

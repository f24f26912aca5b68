package Test::Throttle::Flood;

# Many requests, pipelined over several connections at once.

use v5.20;
use warnings;

use Exporter qw(import);
use IO::Select;
use List::Util qw(min);
use POSIX      qw(ceil);

use Test::Throttle::Client;
use Test::Throttle::Process qw($PATIENCE);

our @EXPORT_OK = qw(flood);

# Requests in flight on a connection. A batch and its answers fit the socket's buffers,
# so that neither side ever waits to write.
my $BATCH = 200;

# Sends $count HEAD requests for $path, shared evenly among the clients, with any "%d" in it
# replaced by 1 to $count. Returns how often each status came back: { 200 => 50, 429 => 950 }.
sub flood {
    my ($clients, $count, $path) = @_;
    my ($before, $after) = split /%d/, Test::Throttle::Client::request(HEAD => $path);
    my $batch = min($BATCH, ceil($count / @$clients));
    my $busy  = IO::Select->new;
    my ($sent, %statuses) = (0);

    my $send_batch = sub {
        my ($client) = @_;
        my @numbers = $sent + 1 .. min($sent + $batch, $count) or return;
        $sent += @numbers;
        $client->send_text(defined $after ? join '', map {"$before$_$after"} @numbers : $before x @numbers);
        $busy->add([ $client->handle, $client, { owed => scalar @numbers, unread => '' } ]);
    };

    $send_batch->($_) for @$clients;
    while ($busy->count) {
        my @ready = $busy->can_read($PATIENCE) or die 'nginx does not answer';
        for my $entry (@ready) {
            my ($socket, $client, $progress) = @$entry;
            for my $status (_read_statuses($socket, \$progress->{unread})) {
                $statuses{$status}++;
                $progress->{owed}--;
            }
            next if $progress->{owed};
            $busy->remove($socket);
            $send_batch->($client);
        }
    }
    return \%statuses;
}

# Parsing each answer in full would take ten times as long as nginx does to send it.
sub _read_statuses {
    my ($socket, $unread) = @_;
    sysread $socket, $$unread, 262_144, length $$unread or die 'nginx closed a connection';
    my $end = rindex $$unread, "\r\n\r\n";
    return if $end < 0;
    return substr($$unread, 0, $end + 4, '') =~ m{HTTP/1\.1 (\d+)}g;
}

1;

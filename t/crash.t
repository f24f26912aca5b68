#!/usr/bin/env perl

# What is left after kill -9.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes             qw(sleep);
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Gateway qw(addresses api_request start_gateway);

my $nginx = start_gateway(workers => 2, http => <<'HTTP', server => <<'SERVER');
throttle_blacklist banned max_entries=1000000;
throttle_sliding_window daily  rate=1000r/d key=$args;
throttle_token_bucket   closed rate=0r/m ban=banned ban_after=1r/m;
throttle banned;
HTTP
location /daily  { throttle daily;  empty_gif; }
location /closed { throttle closed; empty_gif; }
SERVER

subtest 'a change holds from the moment that the API confirms it' => sub {
    for my $host (1 .. 5) {
        $nginx->add(banned => "192.0.2.$host", "198.51.100.$host");
        $nginx->restart('KILL');
        $nginx->remove(banned => "198.51.100.$host");
        $nginx->restart('KILL');
        is_deeply $nginx->entries('banned'), [ map {"192.0.2.$_"} 1 .. $host ], "round $host";
    }
};

# Keeps both workers busy with calls of 50 entries each, and calls $interrupt in their midst.
# Returns the numbers of the calls that were confirmed.
sub confirmed_before {
    my ($interrupt, $block) = @_;
    my @clients = $nginx->clients;
    my @entries = map { { entry => $_ } } addresses($block, 2000);
    my @calls   = map { api_request(POST => 'lists/banned', [ @entries[ 50 * $_ .. 50 * $_ + 49 ] ]) } 0 .. 39;
    $clients[ $_ % 2 ]->send_text($calls[$_]) for 0 .. 19;
    my @confirmed = grep { $clients[ $_ % 2 ]->response->code == 200 } 0 .. 19;
    $clients[ $_ % 2 ]->send_text($calls[$_]) for 20 .. 39;
    sleep rand 0.005;
    $interrupt->();

    for my $worker (0, 1) {
        my $count = () = $clients[$worker]->rest =~ m{HTTP/1\.1 200}g;
        push @confirmed, map { 20 + $worker + 2 * $_ } 0 .. $count - 1;
    }
    return @confirmed;
}

my %INTERRUPTIONS = (
    'all processes are killed' => sub { $nginx->restart('KILL') },
    'the workers are killed'   => sub { $nginx->kill_worker($_) for $nginx->workers },
);
my $block = 0;
for my $interruption (sort keys %INTERRUPTIONS) {
    subtest "$interruption in the middle of calls" => sub {
        for (1 .. 4) {
            my @confirmed = confirmed_before($INTERRUPTIONS{$interruption}, ++$block);
            my %found;
            for my $entry (@{ $nginx->entries('banned', 10_000) }) {
                $found{ int((256 * $1 + $2 - 1) / 50) }++ if $entry =~ /^10\.$block\.(\d+)\.(\d+)$/;
            }
            is_deeply [ grep { !$found{$_} } @confirmed ],       [], @confirmed . ' confirmed calls are there';
            is_deeply [ grep { $found{$_} != 50 } keys %found ], [], 'and no call is there in part';
        }
    };
}

subtest 'counts and automatic bans that are 10 s old' => sub {
    flood([ $nginx->clients ], 1000, '/daily?spent');
    flood([ $nginx->clients ], 993,  '/daily?nearly');
    flood([ $nginx->clients ], 5000, '/daily?%d');
    $nginx->get_as('203.0.113.1', '/closed');
    sleep 10;
    $nginx->restart('KILL');
    is $nginx->admitted(20, '/daily?spent'),                  0,   'a spent quota is spent';
    is $nginx->admitted(20, '/daily?nearly'),                 7,   'another has seven left';
    is flood([ $nginx->client ], 1000, '/daily?5000')->{200}, 999, 'the last of 5,000 keys has used one';
    is $nginx->statuses('203.0.113.1'),                       403, 'the ban stands';
};

is scalar $nginx->error_log->lines(qr/damaged/), 0, 'no crash has damaged a file';
$nginx->stop;

done_testing;

#!/usr/bin/env perl

# A zone that is full of slots turns new keys away, and drops no slot.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Proxy qw(start_proxy statuses);

# Each request takes a slot of every rule, so that few connections fill the zone.
my @names = map {"slot$_"} 1 .. 30;
my $nginx = start_proxy(
    http   => join("\n", 'throttle_zone default 64k;', map {"throttle_concurrency $_ max=1 key=\$args;"} @names),
    server => "location /held { throttle @names; proxy_pass http://backend; }"
        . join("\n", map {"location /only/$_/ { throttle $_; empty_gif; }"} @names),
);
my $upstream = $nginx->upstream;

my (@held, $turned_away);
for my $key (1 .. 200) {
    my $client = $nginx->ask($key, "/held?$key");
    if ($nginx->upstream_is_idle) {
        $turned_away = $client;
        last;
    }
    push @held, [ $client, $upstream->take ];
}
cmp_ok scalar @held, '>=', 10, 'the zone holds hundreds of slots';
is statuses($turned_away // die 'the zone never filled'), 503, 'and then answers 503';
ok scalar $nginx->error_log->lines(qr/\[error\].* zone "default" is full of requests in flight/), 'the log says why';

# How often each status comes back, when every slot of those keys is asked for.
sub tally {
    my (@keys) = @_;
    my ($client, %count) = $nginx->client;
    for my $key (@keys) {
        $client->send_gets(map {"/only/$_/?$key"} @names);
        $count{ $_->code }++ for $client->responses(scalar @names);
    }
    return \%count;
}

is_deeply tally(1 .. @held), { 429 => @held * @names }, 'every slot is still held';
$_->[1]->answer for @held;
$nginx->settle;
is_deeply tally(1 .. @held + 1), { 200 => (@held + 1) * @names }, 'when the requests end, there is room for all';

$nginx->stop;

done_testing;

#!/usr/bin/env perl

# Bans, entries and long quotas outlive a reload, a new zone size, a restart and an upgrade.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Gateway qw(api_request start_gateway);
use Test::Throttle::Process qw(wait_until);

my @KINDS = qw(token_bucket fixed_window sliding_window);

my $RULES = join "\n", <<'HTTP', map {"throttle_$_ $_ rate=1000r/d key=\$args;"} @KINDS;
throttle_blacklist banned;
throttle_blacklist keys key=$args;
throttle_whitelist office;
throttle_token_bucket closed rate=0r/m ban=banned ban_after=1r/m;
throttle_token_bucket hourly rate=5r/h;
throttle_token_bucket brief  rate=5r/59m;
throttle_fixed_window tiered rate=$arg_rate default_rate=5r/d;
throttle office banned keys;
HTTP
my $LOCATIONS = join "\n", map {"location /$_ { throttle $_; empty_gif; }"} @KINDS, qw(closed hourly brief tiered);

# Returns a server that has something of everything to lose, and its clock.
sub start_used {
    my ($more) = @_;
    my $clock  = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    my $nginx  = start_gateway(clock => $clock, workers => 2, http => $RULES . ($more // ''), server => $LOCATIONS);
    $nginx->add(banned => '192.0.2.1', { entry => '2001:db8::/32', ttl => '1h', note => 'a note' }, '192.0.2.2');
    $nginx->remove(banned => '192.0.2.2');
    $nginx->add(keys   => 'eve');
    $nginx->add(office => '192.0.2.3');
    for my $kind (@KINDS) {
        flood([ $nginx->clients ], 1000, "/$kind?spent");
        flood([ $nginx->clients ], 993,  "/$kind?nearly");
    }
    $nginx->get_as('192.0.2.4', '/closed');
    return ($nginx, $clock);
}

sub has_kept_lists {
    my ($nginx) = @_;
    is $nginx->statuses(qw(192.0.2.1 192.0.2.2)),            '403 200', 'an entry stays, and a removed one stays away';
    is $nginx->get_as('2001:db8::1')->header('Retry-After'), 3600,      'a timed entry keeps its end';
    is $nginx->get_as('192.0.2.4')->header('Retry-After'),   600,       'and so does an automatic ban';
    is $nginx->get('/?eve')->code,                           403,       'a text stays';
    is $nginx->statuses_at('/closed', '192.0.2.3'),          200,       'and a whitelist entry';
    is_deeply [ map {"$_->{entry} $_->{source}"} @{ $nginx->listings('banned') } ],
        [ '192.0.2.1 api', '2001:db8::/32 api', '192.0.2.4 ban' ], 'the API shows them';
    return is $nginx->listings('banned')->[1]{note}, 'a note', 'with their notes';
}

sub has_kept_counts {
    my ($nginx) = @_;
    is join(' ', map { $nginx->admitted(20, "/$_?spent") } @KINDS), '0 0 0', 'a spent quota of each kind is spent';
    return is join(' ', map { $nginx->admitted(20, "/$_?nearly") } @KINDS), '7 7 7', 'another has exactly seven left';
}

my @RESIZED = (http => "$RULES throttle_zone default 1m;");
my %EVENTS  = (
    'a reload'                     => sub { $_->reload },
    'a new zone size'              => sub { $_->reload(@RESIZED) },
    'a new size, and then a stop'  => sub { $_->reload(@RESIZED); $_->restart('QUIT') },
    'QUIT and a start'             => sub { $_->restart('QUIT') },
    'TERM and a start'             => sub { $_->restart('TERM') },
    'two restarts'                 => sub { $_->restart('TERM')->restart('QUIT') },
    'a start with a new size'      => sub { $_->restart('QUIT', @RESIZED, workers => 3) },
    'a binary upgrade'             => sub { $_->upgrade },
    'an upgrade to a new size'     => sub { $_->upgrade(@RESIZED) },
    'an upgrade, and then a stop'  => sub { $_->upgrade(@RESIZED); $_->restart('TERM') },
    'a failed reload, then a stop' => sub { fail_to_reload($_);    $_->restart('QUIT', http => $RULES) },
    'a reboot, with a new uptime'  => sub { $_->restart('QUIT', environment => { FAKETIME_DONT_FAKE_MONOTONIC => 1 }) },
);

# nginx opens its sockets after it has set up its zones.
sub fail_to_reload {
    my ($nginx) = @_;
    my $socket = $nginx->path('missing/folder.sock');
    return like $nginx->try_reload(http => "$RESIZED[1] server { listen unix:$socket; }"), qr/bind/, 'the reload fails';
}

for my $event (sort keys %EVENTS) {
    subtest $event => sub {
        my ($nginx) = start_used();
        $EVENTS{$event}->() for $nginx;
        has_kept_lists($nginx);
        has_kept_counts($nginx);
        $nginx->restart('TERM');
        is $nginx->admitted(1, '/token_bucket?nearly'), 0, 'what is used afterwards is saved too';
        $nginx->stop;
    };
}

subtest 'periods of an hour or more last' => sub {
    my ($nginx) = start_used();
    $nginx->admitted(5, $_) for qw(/hourly /brief /tiered?rate=7r/d);
    $nginx->restart('QUIT');
    is $nginx->admitted(9, '/hourly'),           0, 'an hour';
    is $nginx->admitted(9, '/tiered?rate=7r/d'), 2, 'a tier';
    is $nginx->admitted(9, '/brief'),            5, '59 minutes start afresh';
    $nginx->stop;
};

subtest 'time passes while nginx is down' => sub {
    my ($nginx, $clock) = start_used();
    $nginx->halt('QUIT');
    $clock->advance(864);
    $nginx->start;
    is join(' ', map { $nginx->admitted(20, "/$_?spent") } @KINDS), '10 0 0',   'a bucket refills';
    is $nginx->get_as('2001:db8::1')->header('Retry-After'),        3600 - 864, 'an entry nears its end';
    is $nginx->statuses_at('/closed', '192.0.2.4'),                 429,        'a ban has ended';
    is $nginx->get_as('192.0.2.4')->header('Retry-After'),          1200,       'and is remembered, to double the next';

    $nginx->halt('QUIT');
    $clock->advance(2 * 86_400);
    $nginx->start;
    is flood([ $nginx->client ], 1100, "/$_?spent")->{200}, 1000, "two days later, $_ is whole again" for @KINDS;
    is_deeply $nginx->entries('banned'), ['192.0.2.1'], 'and only the permanent entry is left';
    $nginx->stop;
};

subtest 'a blacklist that becomes a whitelist does not take its entries along' => sub {
    my $nginx = start_gateway(http => 'throttle_blacklist list;');
    $nginx->add(list => '192.0.2.1');
    $nginx->reload(http => 'throttle_whitelist list;');
    is_deeply $nginx->entries('list'),                  [], 'in a reload';
    is_deeply $nginx->restart('QUIT')->entries('list'), [], 'or a restart';
    $nginx->reload(http => 'throttle_blacklist list;');
    is_deeply $nginx->entries('list'), ['192.0.2.1'], 'changed back, it has them again';
    $nginx->stop;
};

for my $state ('', 'throttle_state_path off;') {
    subtest 'old and new workers act as one during an upgrade' . ($state && ', with state off') => sub {
        my ($nginx) = start_used($state);
        my $old = $nginx->client;
        $old->get('/worker');
        $nginx->upgrade_around(
            sub {
                my %is_new = map { $_ => 1 } $nginx->workers;
                my $new    = wait_until('a new worker answers',
                    sub { my $client = $nginx->client; $is_new{ $client->get('/worker')->content } && $client });

                $old->exchange(api_request(POST => 'lists/keys', { entry => 'by-old' }));
                $new->exchange(api_request(POST => 'lists/keys', { entry => 'by-new' }));
                is $new->get('/?by-old')->code, 403, 'a new worker has what an old one added';
                is $old->get('/?by-new')->code, 403, 'and the other way round';
                is_deeply flood([ $old, $new ], 1500, '/token_bucket?shared'), { 200 => 1000, 429 => 500 },
                    'they count together';
                undef $old;
            }
        );
        $nginx->reload;
        has_kept_lists($nginx);
        has_kept_counts($nginx);
        $nginx->restart('QUIT');
        is_deeply $nginx->entries('keys'), $state ? [] : [qw(eve by-old by-new)], 'a restart finds what was saved';
        $nginx->stop;
    };
}

done_testing;

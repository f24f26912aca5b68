#!/usr/bin/env perl

# Nothing is lost when old and new workers, or old and new masters, have state of one name.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use List::Util qw(any);
use Test::Throttle::Client;
use Test::Throttle::Gateway qw(api_request start_gateway);
use Test::Throttle::Process qw(is_alive wait_until);
use Test::Throttle::Sandbox qw(read_file write_file);

my $DAILY = 'throttle_sliding_window daily rate=5r/d key=$args; throttle daily;';
my $RULES = "throttle_blacklist banned; throttle banned; $DAILY";
my $OTHER = 'throttle_zone other 1m; throttle_token_bucket brief rate=100r/s zone=other; throttle brief;';

# Sends all but the end of a request, which keeps the worker alive through reloads.
# Returns a function that finishes it, and gives the response.
sub begin_request {
    my ($nginx, $request) = @_;
    my $client = $nginx->client;
    my $rest   = substr $request, index($request, "\r\n") + 2, length $request, '';
    $client->send_text(Test::Throttle::Client::request(GET => '/worker') . $request);
    $client->response;
    return sub {
        $client->send_text($rest);
        my $response = $client->response;
        undef $client;
        return $response;
    };
}

my %DETOURS = (
    'they are removed'           => sub { $_->reload(http => $OTHER) },
    'they are gone for longer'   => sub { $_->reload(http => $OTHER); $_->reload; $_->reload },
    'nothing needs the folder'   => sub { $_->reload(http => '') },
    'state is off'               => sub { $_->reload(http => "$OTHER throttle_state_path off;") },
    'state is in another folder' => sub { $_->reload(http => "$RULES throttle_state_path moved;") },
    'they have other names'      => sub {
        $_->reload(http => 'throttle_blacklist barred; throttle_zone other 1m; throttle_fixed_window day rate=5r/d zone=other;');
    },
);

for my $detour (sort keys %DETOURS) {
    subtest "a list and a daily rule come back, after a reload in which $detour" => sub {
        my $nginx = start_gateway(http => $RULES);
        $nginx->add(banned => '192.0.2.1');
        $nginx->admitted(2, '/?before');
        my $old_ban    = begin_request($nginx, api_request(POST  => 'lists/banned', { entry => '192.0.2.3' }));
        my $old_count  = begin_request($nginx, Test::Throttle::Client::request(GET => '/?old'));
        $DETOURS{$detour}->() for $nginx;
        $nginx->reload(http => $RULES);

        $nginx->add(banned => '192.0.2.2');
        $nginx->remove(banned => '192.0.2.1');
        is $nginx->admitted(9, '/?after'), 5,   'a quota is spent';
        is $old_ban->()->code,             200, 'the old worker confirms a ban';
        is $nginx->statuses('192.0.2.3'),  403, 'which new workers enforce';
        is $old_count->()->code,           200, 'and it counts a request';

        $nginx->restart('TERM');
        is_deeply $nginx->entries('banned'), [qw(192.0.2.2 192.0.2.3)], 'a restart finds both bans, and not the lifted one';
        is join(' ', map { $nginx->admitted(9, "/?$_") } qw(before after old)), '3 0 4', 'and every count';
        is_deeply $nginx->reply(GET => 'status')->{damaged_files} // [], [], 'no file was set aside';
        $nginx->stop;
    };
}

subtest 'live changes come back' => sub {
    my $nginx      = start_gateway(http => $RULES);
    my $old_change = begin_request($nginx, api_request(PATCH => 'rules/daily', { rate => '7r/d' }));

    # With no API there is no list of live changes.
    my $text = read_file($nginx->path('nginx.conf')) =~ s/throttle_api .*?;//r;
    write_file($nginx->path('nginx.conf'), $text);
    $nginx->error_log->line_after(sub { kill HUP => $nginx->master }, qr/start worker process \d+$/);
    $nginx->reload;
    $nginx->reply(PUT => 'rules/daily/keys/override?key=ann', { rate => '2r/d' });
    is $old_change->()->code, 200, 'the old worker confirms a change';
    $nginx->restart('KILL');
    is join(' ', map { $nginx->admitted(9, "/?$_") } qw(ann bob)), '2 7', "a crash loses neither worker's";
    $nginx->stop;
};

subtest 'the master frees removed memory once no worker uses it' => sub {
    my $nginx    = start_gateway(http => $RULES);
    my ($worker) = $nginx->workers;
    my $is_held  = sub {
        any { (readlink($_) // '') =~ /throttle:(?:banned|default)/ } glob '/proc/' . $nginx->master . '/fd/*';
    };
    ok $is_held->(), 'it holds what is in use';
    $nginx->reload(http => $OTHER);
    wait_until('the old worker has exited', sub { !is_alive($worker) });
    $nginx->reload;
    ok !$is_held->(), 'and lets go at the next reload';
    $nginx->stop;
};

subtest "an old worker's counts outlast a resize" => sub {
    my $nginx = start_gateway(http => "$RULES throttle_zone default 1m;");
    my $old   = begin_request($nginx, Test::Throttle::Client::request(GET => '/?old'));
    $nginx->reload(http => "$RULES throttle_zone default $_;") for qw(2m 1m);
    $nginx->admitted(2, '/?new');
    $old->();
    $nginx->restart('QUIT');
    is join(' ', map { $nginx->admitted(9, "/?$_") } qw(old new)), '4 3', 'beside the new ones';
    $nginx->stop;
};

# Starts a new binary with those settings. Returns its master, and a client of its worker.
sub begin_upgrade {
    my ($nginx, %setting) = @_;
    my ($old_worker) = $nginx->workers;
    $nginx->change(%setting);
    $nginx->error_log->line_after(sub { kill USR2 => $nginx->master }, qr/start worker process \d+$/);
    my $client = wait_until('a new worker answers',
        sub { my $client = $nginx->client; $client->get('/worker')->content != $old_worker && $client });
    return (read_file($nginx->path('nginx.pid')) + 0, $client);
}

sub stop_old_workers {
    my ($nginx) = @_;
    kill WINCH => $nginx->master;
    return wait_until('the old workers have exited', sub { !$nginx->workers });
}

sub start_old_workers {
    my ($nginx) = @_;
    return $nginx->error_log->line_after(sub { kill HUP => $nginx->master }, qr/start worker process \d+$/);
}

sub end_new_master {
    my ($nginx, $master) = @_;
    kill QUIT => $master;
    return wait_until('the old master has taken over', sub { !is_alive($master) && !-e $nginx->path('nginx.pid.oldbin') });
}

for my $old_workers ('run on', 'are stopped and started again') {
    subtest "an upgrade that resized a zone is rolled back, and the old workers $old_workers" => sub {
        my $nginx = start_gateway(http => "$RULES throttle_zone default 1m;");
        $nginx->admitted(1, '/?both');
        my ($master, $client) = begin_upgrade($nginx, http => "$RULES throttle_zone default 2m;");
        stop_old_workers($nginx) if $old_workers ne 'run on';
        $client->admitted(3, "/?$_") for qw(both new later);
        start_old_workers($nginx) if $old_workers ne 'run on';
        undef $client;
        end_new_master($nginx, $master);

        wait_until('the counts arrive', sub { $nginx->reply(GET => 'rules/daily/keys?key=new')->{remaining} < 5 });
        is join(' ', map { $nginx->admitted(9, "/?$_") } qw(both new)), '1 2', "the new binary's counts are kept";
        is $nginx->restart('TERM')->admitted(9, '/?later'),             2,     'also by a restart';
        $nginx->stop;
    };
}

subtest 'a new binary drops a list, brings it back, and is rolled back' => sub {
    my $nginx = start_gateway(http => $RULES);
    $nginx->add(banned => '192.0.2.1');
    my ($master) = begin_upgrade($nginx, http => $OTHER);
    stop_old_workers($nginx);
    for my $http ($OTHER, $RULES) {
        $nginx->change(http => $http);
        $nginx->error_log->line_after(sub { kill HUP => $master }, qr/ $master#\d+: worker process \d+ exited/);
    }
    $nginx->add(banned => '192.0.2.2');
    start_old_workers($nginx);
    end_new_master($nginx, $master);
    is_deeply $nginx->entries('banned'), [qw(192.0.2.1 192.0.2.2)], 'its ban is kept';
    $nginx->stop;
};

done_testing;

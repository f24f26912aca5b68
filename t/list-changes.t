#!/usr/bin/env perl

# A change to a list takes hold everywhere at once, and an entry ends on time.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Client;
use Test::Throttle::Clock;
use Test::Throttle::Gateway qw(start_gateway);
use Test::Throttle::Upstream;

my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
my $nginx = start_gateway(clock => $clock, workers => 4, http => <<'HTTP', server => <<'SERVER');
throttle_whitelist office;
throttle_blacklist banned;
throttle_token_bucket closed rate=0r/m;
throttle office banned;
HTTP
location /closed  { throttle closed; empty_gif; }
location /proxied { real_ip_header X-Forwarded-For; empty_gif; }
location /held {
    throttle off;
    set $before $throttle_in_banned;
    add_header X-Listed "<$before> <$throttle_in_banned>";
    proxy_pass http://$arg_upstream;
}
SERVER

# These connections stay open throughout.
my @clients = $nginx->clients;

sub on_each_worker {
    my ($address, $path) = @_;
    return join ' ', map { $_->get($path // '/', "X-Real-IP: $address")->code } @clients;
}

subtest 'on every worker, at the next request on an open connection' => sub {
    for my $address (map { ("192.0.2.$_", "2001:db8::$_") } 1 .. 10) {
        my @seen = on_each_worker($address);
        $nginx->add(banned => $address);
        push @seen, on_each_worker($address);
        $nginx->remove(banned => $address);
        push @seen, on_each_worker($address);
        is "@seen", '200 200 200 200 403 403 403 403 200 200 200 200', "$address is banned and let in again";
    }
};

subtest 'behind a trusted proxy, a ban hits one client alone' => sub {
    $nginx->add(banned => '203.0.113.7');
    my $status = sub { $clients[0]->get('/proxied', "X-Forwarded-For: $_[0]")->code };
    is $status->('203.0.113.7'),              403, 'the client';
    is $status->('203.0.113.8'),              200, 'not the next one on the same connection';
    is $status->('203.0.113.8, 203.0.113.7'), 403, 'what the client itself claims does not hide it';
    is $status->('203.0.113.7, 203.0.113.8'), 200, 'nor frame another';
    is $clients[0]->get('/proxied')->code,    200, 'and the proxy is not banned';
};

subtest 'a ban ends on time under continued traffic' => sub {
    $nginx->add(banned => { entry => '198.51.100.0/24', ttl => '10s' });
    for my $left (reverse 1 .. 10) {
        my @waits = map { $_->get('/', 'X-Real-IP: 198.51.100.9')->header('Retry-After') } @clients;
        is "@waits", "$left $left $left $left", "$left s to go";
        $clock->advance($left > 1 ? 1 : 0.999);
    }
    is on_each_worker('198.51.100.9'), '403 403 403 403', 'it holds in its last millisecond';
    $clock->advance(0.001);
    is on_each_worker('198.51.100.9'), '200 200 200 200', 'and no longer';
};

subtest 'entries that overlap end apart' => sub {
    $nginx->add(banned => { entry => '10.0.0.0/8', ttl => '1h' }, { entry => '10.1.1.1', ttl => '1m' }, '10.2.0.0/16');
    is $nginx->get_as('10.1.1.1')->header('Retry-After'), 3600,  'the wait is for the last';
    is $nginx->get_as('10.2.1.1')->header('Retry-After'), undef, 'which may never end';
    $clock->advance(3600);
    is $nginx->statuses(qw(10.1.1.1 10.2.1.1)), '200 403', 'the permanent one stays';
};

subtest 'a whitelist entry begins and ends in the same way' => sub {
    $nginx->add(banned => '192.0.2.99');
    $nginx->add(office => { entry => '192.0.2.96/28', ttl => 60 });
    is on_each_worker('192.0.2.99', '/closed'), '200 200 200 200', 'it beats a ban and a rule';
    $clock->advance(60);
    is on_each_worker('192.0.2.99', '/closed'), '403 403 403 403', 'until it ends';
};

subtest '$throttle_in_LIST, read before a request waits and again after' => sub {
    my $upstream = Test::Throttle::Upstream->new;
    my $request  = Test::Throttle::Client::request(GET => '/held?upstream=' . $upstream->address, 'X-Real-IP: 192.0.2.50');
    my $around   = sub {
        my ($change) = @_;
        $clients[0]->send_text($request);
        my $held = $upstream->take;
        $nginx->$change(banned => '192.0.2.50');
        $clock->advance(0.001);
        $held->answer;
        return $clients[0]->response->header('X-Listed');
    };
    is $around->('add'),    '<> <1>', 'shows a ban that came meanwhile';
    is $around->('remove'), '<1> <>', 'and one that was lifted';
};

@clients = ();
$nginx->stop;

done_testing;

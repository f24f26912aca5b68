#!/usr/bin/env perl

# nginx-conf/gateway.conf does what it says. Only its two addresses are replaced.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes qw(time);
use Test::Throttle::Client;
use Test::Throttle::Clock;
use Test::Throttle::Proxy   qw(start_proxy statuses verdict);
use Test::Throttle::Sandbox qw(read_file reserve_port);
use Test::Throttle::Upstream;

my ($app, $port) = (Test::Throttle::Upstream->new, reserve_port());
my $recipe = read_file('nginx-conf/gateway.conf');
$recipe =~ s/\blisten \K127\.0\.0\.1:8080;/127.0.0.1:$port;/     or die 'the recipe listens elsewhere';
$recipe =~ s/\bserver \K127\.0\.0\.1:8081;/$app->address . ';'/e or die 'the recipe has another upstream';

my %FILE  = (small => 'v' x (60 * 2**10), large => 'm' x (6 * 2**20));
my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');

# X-Real-IP lets the test be any client.
my $nginx = start_proxy(
    clock => $clock,
    http  => 'real_ip_header X-Real-IP; set_real_ip_from 127.0.0.1; include gateway.conf;',
    files => { 'gateway.conf' => $recipe, map { ("html/downloads/$_" => $FILE{$_}) } keys %FILE },
);

sub ask {
    my ($address, $path, @headers) = @_;
    my $client = Test::Throttle::Client->new($port);
    $client->send_text(Test::Throttle::Client::request(GET => $path, "X-Real-IP: 192.0.2.$address", @headers));
    return $client;
}

# Returns the request as the application holds it.
sub hold {
    my (@request) = @_;
    return $app->take(ask(@request));
}

# Answers those requests, and returns how many clients got a 200.
sub finish {
    my (@held) = @_;
    my $passed = grep { statuses($_->answer->client) == 200 } @held;
    $nginx->settle;
    return $passed;
}

sub refusal {
    my ($address) = @_;
    return verdict(ask($address, '/')->response);
}

subtest 'an address' => sub {
    my @held    = map { hold(1, '/') } 1 .. 10;
    my $waiting = ask(1, '/');
    ok !$app->has_request(0.2), 'has 10 requests at once';
    is finish(@held),                10, 'which are answered';
    is finish($app->take($waiting)), 1,  'and then the one that waited';

    is scalar(grep { finish(hold(1, '/')) } 12 .. 200), 189, 'it has 200 in a burst';
    is refusal(1),           '429 REJECTED client_rate', 'but no more';
    is finish(hold(2, '/')), 1,                          'another address has its own';

    $clock->advance(0.1);
    is finish(hold(1, '/')), 1,                          'a tenth of a second brings one';
    is refusal(1),           '429 REJECTED client_rate', 'and only one';
};

subtest 'the server' => sub {
    $clock->advance(1);
    my $passed = 0;
    for my $round (0 .. 4) {
        my @held = map { hold(40 * $round + $_ % 40, '/') } 1 .. 200;
        is refusal(255), '503 REJECTED server_slots', 'has 200 requests at once' if $round == 0;
        $passed += finish(@held);
    }
    is $passed,      1000,                       'and 1,000 in a second';
    is refusal(255), '503 REJECTED server_rate', 'but no more';

    $clock->advance(0.001);
    is finish(hold(255, '/')), 1,                          'a millisecond brings one';
    is refusal(255),           '503 REJECTED server_rate', 'and only one';
};

# Pacing needs timers, and so the real clock.
$nginx->restart('QUIT', clock => undef);

# The seconds that a download from each address takes in all, when the application answers with $member.
sub seconds_for {
    my ($file, $member, @addresses) = @_;
    my $began = time;
    my @held  = map { hold($_, "/downloads/$file", 'X-Member: forged') } @addresses;
    $_->answer(200, $member ? "X-Member: $member" : ()) for @held;
    ok $_->client->response->content eq $FILE{$file}, 'the file arrives whole' for @held;
    return time - $began;
}

# Each lower bound allows for the burst. At a visitor's rate, a member's files would take two minutes.
my $visitor = seconds_for('small', undef, 1, 1);
cmp_ok $visitor, '>=', 1,  "a visitor's downloads share 100k, whatever it claims to be";
cmp_ok $visitor, '<',  10, 'and are not held to a tenth of that';

my $member = seconds_for('large', 'ann', 2, 3);
cmp_ok $member, '>=', 1,  "a member's downloads share 10m, from any address";
cmp_ok $member, '<',  10, 'and are not held to a tenth of that';

is statuses(ask(4, '/whoami')), 404, 'the check of membership is not public';

$nginx->stop;

done_testing;

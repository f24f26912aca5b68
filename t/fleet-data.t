#!/usr/bin/env perl

# Redis keeps the clock, and its counters expire and hold no key text.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes qw(sleep);
use Test::Throttle::Clock;
use Test::Throttle::Fleet   qw(holds_within_a_second in_turn seconds_for);
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Upstream;

my @KINDS = qw(token_bucket leaky_bucket fixed_window sliding_window);

my $redis    = start_redis(config => 'rdbcompression no');
my $upstream = Test::Throttle::Upstream->new;
my $backend  = $upstream->address;
my $rules    = join "\n", map {"throttle_$_ $_ key=\$arg_key rate=\$arg_rate default_rate=5r/year redis=fleet;"} @KINDS;
my $places   = join "\n", map {"location /$_ { throttle $_; empty_gif; }"} @KINDS;
my %setting  = (redis => $redis->url, http => <<"HTTP", server => <<"SERVER");
$rules
throttle_concurrency  slots  key=\$arg_key max=1 redis=fleet;
throttle_bandwidth    bytes  key=\$arg_key rate=1 burst=1k redis=fleet;
throttle_token_bucket client rate=5r/year redis=fleet;
throttle_blacklist    banned redis=fleet;
throttle banned;
HTTP
$places
location /slots  { throttle slots;  proxy_pass http://$backend; }
location /bytes  { throttle bytes;  empty_gif; }
location /client { throttle client; empty_gif; }
SERVER

# A clock that runs, but that many seconds ahead.
sub skewed_by {
    my ($seconds) = @_;
    my %frozen = Test::Throttle::Clock->new('2030-01-01 00:00:00')->environment;
    return (environment => { %frozen{qw(LD_PRELOAD NO_FAKE_STAT)}, FAKETIME => $seconds, DONT_FAKE_MONOTONIC => 1 });
}

my ($node) = start_nodes(1, %setting);

subtest 'what Redis holds' => sub {
    my $client = $node->send_get('/slots?key=tell-tale');
    my $held = $upstream->take($client);
    $node->get("/$_?key=tell-tale") for @KINDS, 'bytes';
    $node->get_as('203.0.113.7', '/client');
    wait_until('each rule has a counter', sub { $redis->counters == 7 });

    like $_, qr/\Athrottle:1:c:[0-9a-f]{16}\z/, 'a counter is named by a hash' for $redis->counters;
    is_deeply [ grep { $redis->call(PTTL => $_) == -1 } grep { !/\{(?:changes|banned\.blacklist)\}/ } $redis->names ],
        [],
        'all has an expiry but lists and live changes';
    my @texts = ($redis->names, map { $redis->call(DUMP => $_) // () } $redis->names);
    is_deeply [ grep {/tell-tale|203\.0\.113\.7|\xcb\x00\x71\x07/} @texts ], [], 'and none holds the text of a key';
    $held->answer;
};

subtest 'a flood of random keys leaves nothing behind' => sub {
    my %before = map { $_ => 1 } $redis->counters;
    my $added  = sub {
        scalar grep { !$before{$_} } $redis->counters;
    };
    is_deeply flood([ $node->client ], 300, "/$_?rate=1r/s&key=%d"), { 200 => 300 }, "$_ admits them" for @KINDS;
    cmp_ok $added->(), '>', 0, 'they are counted in Redis';
    ok wait_until('the counters have expired', sub { !$added->() }), 'until their period is over';
};

subtest 'prefix= and secret_file= keep fleets apart' => sub {
    my %files = ('a.secret' => 'a' x 32 . "\n", 'b.secret' => 'b' x 32 . "\n");
    my @apart = map { start_nodes(1, %setting, files => \%files, redis => $redis->url . " prefix=$_") } 'shop',
        'shop secret_file=a.secret', 'shop secret_file=b.secret', 'shop secret_file=a.secret';
    is join(' ', map { $_->admitted(9, '/token_bucket?key=a') } $node, @apart), '5 5 5 5 0',
        'only the same of both shares a count';
    is scalar $redis->names('shop:1:c:*'), 3, 'each secret names the same key differently';
    $_->stop for @apart;
};

subtest 'what something else has put under a counter\'s name is written over' => sub {
    my $own = start_redis();
    my ($writer) = start_nodes(1, %setting, redis => $own->url . ' on_failure=deny');
    $writer->get('/fixed_window?key=a');
    my ($counter) = $own->counters;
    for my $command (qw(SET LPUSH)) {

        # A loss is told by a counter that is younger than the last grant, in whole milliseconds.
        sleep 0.01;
        $own->call(DEL      => $counter);
        $own->call($command => $counter, 0);
        is $writer->get('/fixed_window?key=a')->code, 200, "after $command, a request passes";
    }
    is $writer->remaining(fixed_window => 'a'), 2, 'and the count goes on';
    $writer->stop;
};

subtest 'a counter that cannot be read is not taken for an empty one' => sub {
    for my $case ([qw(fixed_window -get)], [qw(slots -hmget)]) {
        my ($path, $denied) = @$case;
        my $own      = start_redis(config => "user default on nopass ~* +\@all $denied");
        my ($reader) = start_nodes(1, %setting, redis => $own->url . ' on_failure=deny');
        is $reader->get("/$path?key=a")->code, 503, "with $denied, $path has an outage";
        $reader->await_on_its_own;
        $reader->stop;
    }
};

my ($behind, $ahead) = map { start_nodes(1, %setting, skewed_by($_)) } '-10', '+10';

subtest 'nodes whose clocks differ by 10 s admit no extra' => sub {
    my ($early, $late) = map { $_->get('/worker')->date } $behind, $ahead;
    cmp_ok $late - $early, '>=', 19, 'the clocks do differ';

    # By its own clock, each node finds that two periods have gone by since the one before it.
    for my $kind (@KINDS) {
        my $passed;
        my $seconds
            = seconds_for(sub { $passed = in_turn([ $behind, $node, $ahead ], 30, "/$kind?key=skew&rate=2r/5s") });
        my $least = $kind eq 'leaky_bucket' ? 1 : 2;

        # Only a fixed window can begin anew at once.
        my $most = $least + int($seconds * 2 / 5) + ($kind eq 'fixed_window' ? 2 : 0);
        ok $passed >= $least && $passed <= $most, "$kind admits $passed, of $least to $most";
    }
};

subtest 'nor do their clocks decide the order or the length of bans' => sub {
    $ahead->add(banned => '192.0.2.1');
    holds_within_a_second [$behind], sub { $_->statuses('192.0.2.1') == 403 },
        'a ban from the node that is ahead holds';
    $behind->remove(banned => '192.0.2.1');
    holds_within_a_second [$ahead], sub { $_->statuses('192.0.2.1') == 200 }, 'the one behind lifts it';

    $behind->add(banned => { entry => '192.0.2.2', ttl => '5s' });
    holds_within_a_second [$ahead], sub { $_->statuses('192.0.2.2') == 403 },
        'its own short ban is not over for the other';
    cmp_ok $ahead->get_as('192.0.2.2')->header('Retry-After'), '<=', 6, 'nor any longer';
};

$_->stop for $node, $behind, $ahead;

done_testing;

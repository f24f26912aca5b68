#!/usr/bin/env perl

# A change to a shared list reaches every node, however late it comes.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Fleet   qw(holds_within_a_second);
use Test::Throttle::Gateway qw(addresses);
use Test::Throttle::Link;
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Redis   qw(start_redis);

my %setting = (workers => 2, http => <<'HTTP', server => <<'SERVER');
throttle_whitelist friends redis=fleet;
throttle_blacklist banned  redis=fleet;
throttle_blacklist keys    redis=fleet key=$arg_key empty_key=skip;
throttle_blacklist own;
throttle_token_bucket strict rate=1r/h ban=banned ban_after=2r/m;
throttle friends banned keys own;
HTTP
location /strict { throttle strict; empty_gif; }
SERVER

my $redis = start_redis();
my $link  = Test::Throttle::Link->new($redis);
my @nodes = map { start_nodes(1, %setting, redis => $_->url) } $redis, $redis, $link;
my ($one, $two, $far) = @nodes;

sub all_answer {
    my ($status, $address, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return holds_within_a_second \@nodes, sub { $_->statuses($address) == $status }, $name;
}

subtest 'through the API' => sub {
    is $one->add(own => '192.0.2.9')->{scope}, 'node', 'a list without redis= is the node\'s own';
    is $one->add(banned => { entry => '192.0.2.1', ttl => '1h', note => 'scraper' })->{scope}, 'fleet',
        'a shared one is the fleet\'s';
    all_answer 403, '192.0.2.1', 'a ban holds on all';
    is $two->statuses('192.0.2.9'), 200, 'unlike the node\'s own';
    is_deeply $two->listings('banned'), $one->listings('banned'), 'with its expiry and note';

    is $two->remove(banned => '192.0.2.1')->{scope}, 'fleet', 'another node can lift it';
    all_answer 200, '192.0.2.1', 'the unban holds on all';
    $far->add(banned => '192.0.2.1');
    all_answer 403, '192.0.2.1', 'and so does a new ban after it';
};

subtest 'every kind of entry' => sub {
    $one->add(banned => '198.51.100.0/24', '2001:db8::/32');
    all_answer 403, $_, "a range holds for $_" for '198.51.100.7', '2001:db8::7';
    $two->add(friends => '198.51.100.7');
    all_answer 200, '198.51.100.7', 'a whitelist passes it';
    $one->add(keys => '{stolen}:key');
    holds_within_a_second \@nodes, sub { $_->get('/?key={stolen}:key')->code == 403 }, 'a text is banned';

    $one->add(banned => { entry => '192.0.2.2', ttl => '2s' });
    all_answer 403, '192.0.2.2', 'a short ban holds';
    ok wait_until('the ban is over', sub { $_->statuses('192.0.2.2') == 200 }), 'and ends' for @nodes;
};

subtest 'an automatic ban' => sub {
    is $one->statuses_at('/strict', ('192.0.2.3') x 4), '200 429 429 403', 'one node bans';
    all_answer 403, '192.0.2.3', 'it holds on all';
    $two->remove(banned => '192.0.2.3');
    all_answer 200, '192.0.2.3', 'until another lifts it';
};

subtest 'a node that is cut off' => sub {
    $link->cut;
    $far->await_on_its_own;
    is $far->statuses('192.0.2.1'), 403, 'goes on enforcing what it has';
    $one->add(banned => '192.0.2.4');
    $one->remove(banned => '192.0.2.1');
    is $far->add(banned => '192.0.2.5')->{scope}, 'node', 'says that a change holds only there';
    $far->remove(banned => '2001:db8::/32');
    is $far->statuses(qw(192.0.2.4 192.0.2.5)), '200 403', 'and so it does';

    $link->mend;
    $far->await_redis;
    holds_within_a_second \@nodes,
        sub { $_->statuses(qw(192.0.2.4 192.0.2.1 192.0.2.5 2001:db8::7)) eq '403 200 403 200' },
        'once it is back, the bans and unbans of both sides hold on all';
};

subtest 'a node that starts later' => sub {
    $one->add(banned => addresses($_, 1000)) for 1 .. 3;
    my ($late) = start_nodes(1, %setting, redis => $redis->url);
    my $entries = sub { $_[0]->metric('throttle_list_entries{list="banned",source="dynamic"}') };
    wait_until('it has as many entries', sub { $entries->($late) >= 3003 });
    is_deeply [ sort @{ $late->entries('banned') } ], [ sort @{ $one->entries('banned') } ],
        'gets the whole of a long list';
    is $late->statuses(qw(192.0.2.4 192.0.2.1 10.3.3.232)), '403 200 403', 'and enforces it';
    $late->stop;
};

$_->stop for @nodes;

done_testing;

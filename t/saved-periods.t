#!/usr/bin/env perl

# A count outlives a restart if the period that it was counted under is an hour or more.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Gateway qw(start_gateway);
use Test::Throttle::Node    qw(start_nodes);
use Test::Throttle::Redis   qw(start_redis);
use Test::Throttle::Server  qw(start_nginx);

# The day's window has less than an hour left.
my $clock  = Test::Throttle::Clock->new('2030-06-12 23:50:00');
my $TIERED = 'key=$arg_key rate=$arg_plan default_rate=10r/m';

for my $kind (qw(token_bucket fixed_window sliding_window)) {
    subtest "$kind: a tier" => sub {
        my $nginx = start_nginx(clock => $clock, http => "throttle_$kind quota $TIERED; throttle quota;");

        # A rule keeps its first few tiers ready, and works out the rest for each request.
        my @limits = 5 .. 30;
        $nginx->admitted(4, "/?key=$_&plan=${_}r/d") for @limits;
        $nginx->admitted(4, $_) for '/?key=brief&plan=5r/m', '/?key=none';
        $nginx->restart('QUIT');
        is_deeply [ map { $nginx->admitted(30, "/?key=$_&plan=${_}r/d") } @limits ], [ map { $_ - 4 } @limits ],
            'a long one is kept';
        is $nginx->admitted(30, '/?key=brief&plan=5r/m'), 5,  'a short one is not';
        is $nginx->admitted(30, '/?key=none'),            10, 'nor is the short default';

        $nginx->admitted(1, '/?key=5&plan=5r/m');
        $nginx->restart('QUIT');
        $nginx->admitted(1, '/?key=other&plan=5r/d');
        is $nginx->admitted(30, '/?key=5&plan=5r/m'), 5, 'a key that has moved to a short tier leaves the file';
        $nginx->stop;
    };
}

subtest 'a short tier of a rule with a long default is not kept' => sub {
    my $rule  = 'throttle_token_bucket quota rate=$arg_plan default_rate=5r/d; throttle quota;';
    my $nginx = start_nginx(clock => $clock, http => $rule);
    $nginx->admitted(5, '/?plan=5r/m');
    is $nginx->restart('QUIT')->admitted(9, '/?plan=5r/m'), 5, 'it starts afresh';
    $nginx->stop;
};

subtest "a key's own limit, and a live change" => sub {
    my $nginx = start_gateway(clock => $clock, http => 'throttle_token_bucket quota key=$arg_key rate=10r/m; throttle quota;');
    $nginx->reply(PUT => 'rules/quota/keys/override?key=ann', { rate => '5r/d' });
    $nginx->admitted(4, '/?key=ann');
    is $nginx->restart('QUIT')->admitted(9, '/?key=ann'), 1, "the key's count is kept";

    $nginx->reply(PATCH => 'rules/quota', { rate => '6r/d' });
    $nginx->admitted(4, '/?key=bob');
    is $nginx->restart('QUIT')->admitted(9, '/?key=bob'), 2, "and one under the rule's new rate";

    $nginx->reply(DELETE => 'rules/quota/keys?key=bob');
    is $nginx->restart('KILL')->admitted(9, '/?key=bob'), 6, 'a key that was forgiven stays so';
    $nginx->stop;
};

subtest "a shared rule's tier" => sub {
    my $redis = start_redis();
    my ($node) = start_nodes(1, redis => $redis->url, http => "throttle_token_bucket quota $TIERED redis=fleet; throttle quota;");
    $node->admitted(4, '/?key=ann&plan=5r/d');
    $node->halt('QUIT');
    $redis->halt;
    $node->start->await_on_its_own;
    is $node->admitted(9, '/?key=ann&plan=5r/d'), 1, 'a node that starts without Redis goes on from its last count';
    $node->stop;
};

subtest 'tiers that are all short' => sub {
    my $rule  = "throttle_token_bucket quota $TIERED; throttle quota;";
    my $nginx = start_nginx(clock => $clock, http => $rule);
    $nginx->admitted(4, '/?key=ann&plan=5r/m');
    $nginx->halt('QUIT');
    ok !-e $nginx->path('throttle/default.counts'), 'write no file';

    $nginx->change(http => "$rule throttle_state_path missing/state;");
    is $nginx->try_start, '', 'and start with no usable folder';
    is scalar $nginx->error_log->lines(qr/\[error\].*long tiers.*throttle_state_path/), 1, 'which the default log shows';
    is $nginx->admitted(9, '/?key=ann&plan=5r/d'),                                      5, 'where a long tier limits too';
    $nginx->stop;
};

done_testing;

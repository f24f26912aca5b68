#!/usr/bin/env perl

# Changing a rule through the API, with no reload.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Time::HiRes qw(time);
use Test::Throttle::Clock;
use Test::Throttle::Console qw($NO $YES refuses start_console);
use Test::Throttle::Proxy   qw(statuses);

my @COUNTING = qw(token_bucket fixed_window sliding_window);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:00:00');
my $nginx = start_console(clock => $clock, http => <<"RULES" . <<'HTTP');
@{[ map {"throttle_$_ $_ rate=10r/h key=\$arg_key;"} @COUNTING ]}
RULES
throttle_token_bucket bursty rate=1r/h burst=3 key=$arg_key;
throttle_token_bucket costly rate=10r/s cost=5;
throttle_leaky_bucket even   rate=1r/m;
throttle_fixed_window tiered rate=$arg_rate default_rate=2r/d key=$arg_key;
throttle_fixed_window brief  rate=2r/d key=$arg_key;
throttle_fixed_window strict rate=2r/d;
throttle_fixed_window trial  rate=2r/d dry_run;
throttle_concurrency  slots  max=1;
throttle_concurrency  plans  max=$arg_max default_max=0;
HTTP

for my $rule (@COUNTING) {
    subtest "raising and lowering a $rule" => sub {
        is $nginx->passing(100, "/by/$rule?key=$_"), 10, "$_ has spent 10r/h" for qw(all 0 1);

        my $reply = $nginx->change_rule($rule, rate => '20r/h');
        is_deeply [ $reply->{settings}{rate}, $reply->{configured}{rate}, @$reply{qw(overrides scope)} ],
            [ '20r/h', '10r/h', { rate => { expires => undef } }, 'node' ], 'the reply has both rates';
        is $nginx->client_of($_)->admitted(30, "/by/$rule?key=$_"), 10, "ten more pass on worker $_" for 0, 1;
        is $nginx->passing(100, "/by/$rule?key=all"), 10, 'or on both together';
        is $nginx->passing(100, "/by/$rule?key=new"), 20, 'a new key gets twenty';

        is $nginx->passing(4, "/by/$rule?key=light"), 4, 'a key uses four';
        $nginx->change_rule($rule, rate => '5/hour');
        is $nginx->passing(100, "/by/$rule?key=light"), 1, 'and has one left of five';

        $reply = $nginx->reply(DELETE => "rules/$rule/override");
        is_deeply [ @$reply{qw(settings overrides scope)} ], [ $reply->{configured}, {}, 'node' ], 'it is undone';
        is $nginx->passing(100, "/by/$rule?key=light"), 5, "and the file's rate is back";
    };
}

subtest 'a rate of 0 refuses all' => sub {
    $nginx->change_rule(fixed_window => rate => '0r/s');
    is $nginx->passing(10, '/by/fixed_window?key=fresh'), 0, 'even a new key';
};

subtest 'burst, and changes that add up' => sub {
    $nginx->change_rule(bursty => rate => '100r/h');
    is $nginx->passing(20, '/by/bursty?key=a'), 3, "a new rate leaves the file's burst";
    is_deeply $nginx->change_rule(bursty => burst => '8')->{settings}, { rate => '100r/h', burst => 8, dry_run => $NO },
        'a new burst leaves the new rate';
    is $nginx->passing(20, '/by/bursty?key=a'), 5, 'and five more pass';
    $clock->advance(72);
    is $nginx->passing(20, '/by/bursty?key=a'), 2, 'it refills at the new rate';
};

subtest "a leaky bucket's spacing" => sub {
    $nginx->change_rule(even => rate => '1r/s');
    is $nginx->passing(4, '/by/even'), 1, 'one passes';
    $clock->advance(1);
    is $nginx->passing(4, '/by/even'), 1, 'and one a second later';
};

subtest 'of tiers, only the default changes' => sub {
    $nginx->change_rule(tiered => rate => '6r/d');
    is $nginx->passing(20, '/by/tiered?key=a'),           6, 'a key with no tier';
    is $nginx->passing(20, '/by/tiered?key=b&rate=3r/d'), 3, 'a key with one';

    $nginx->change_rule(plans => max => 1);
    my $held = $nginx->hold(0, '/by/plans');
    is statuses($nginx->ask(1, '/by/plans')), 429, 'default_max too';
    $held->answer;
};

subtest 'max' => sub {
    my @held = $nginx->hold(0, '/by/slots');
    is statuses($nginx->ask(1, '/by/slots')),                   429, 'one slot is taken';
    is $nginx->change_rule(slots => max => 3)->{settings}{max}, 3,   'raised to three';
    push @held, map { $nginx->hold($_, '/by/slots') } 0, 1;
    is statuses($nginx->ask(1, '/by/slots')), 429, 'two more get in, and no third';

    $nginx->change_rule(slots => max => '2');
    is statuses(shift(@held)->answer->client), 200, 'lowered to two, it cuts no request short';
    is statuses($nginx->ask(0, '/by/slots')),  429, 'and admits none while two are in flight';
    $_->answer for @held;
};

subtest 'dry_run, on and off' => sub {
    is $nginx->passing(4, '/by/strict'), 2, 'a rule enforces';
    is_deeply $nginx->change_rule(strict => dry_run => $YES)->{settings}{dry_run}, $YES, 'until it is a dry run';
    is $nginx->passing(6, '/by/strict'), 6, 'when all pass';
    $nginx->change_rule(strict => dry_run => $NO);
    is $nginx->passing(4, '/by/strict'), 0, 'back again, it remembers what was used';
    is_deeply $nginx->totals('strict'), { passed => 2, rejected => 6, would_reject => 6 }, 'as its totals show';

    $nginx->change_rule(trial => dry_run => $NO);
    is $nginx->passing(6, '/by/trial'), 2, "the file's dry run can be enforced";
    $nginx->reply(DELETE => 'rules/trial/override');
    is $nginx->passing(6, '/by/trial'), 6, 'and brought back';
};

subtest 'each setting has its own ttl' => sub {
    $clock->set('2030-06-12 11:00:00');
    $nginx->change_rule(brief => rate => '5r/d', ttl => '1h');
    is_deeply $nginx->change_rule(brief => dry_run => $YES, ttl => 60)->{overrides},
        { rate => { expires => '2030-06-12T12:00:00Z' }, dry_run => { expires => '2030-06-12T11:01:00Z' } },
        'which the reply shows';
    $clock->advance(59);
    is $nginx->passing(10, '/by/brief?key=a'), 10, 'both hold';
    $clock->advance(1);
    is $nginx->passing(10, '/by/brief?key=b'), 5, 'the dry run ends';
    $clock->advance(3540);
    is $nginx->passing(10, '/by/brief?key=c'), 2, 'and then the rate';
    is_deeply $nginx->rule('brief')->{overrides}, {}, 'neither is shown';

    $nginx->change_rule(brief => rate => '5r/d', ttl => 60);
    $nginx->change_rule(brief => rate => '7r/d');
    $clock->advance(61);
    is $nginx->passing(10, '/by/brief?key=d'), 7, 'a later change with no ttl stays';
    $nginx->change_rule(brief => rate => '9r/d', ttl => 60);
    $clock->advance(61);
    is $nginx->passing(10, '/by/brief?key=e'), 2, "one with a ttl replaces it, and ends at the file's";
};

subtest 'a change must fit what is left when the others end' => sub {
    $nginx->change_rule(costly => burst => 10, ttl => 60);
    refuses $nginx, 400, qr/cost/, PATCH => 'rules/costly', { rate => '2r/s' };
    $nginx->change_rule(costly => burst => 10);
    is $nginx->change_rule(costly => rate => '2r/s')->{settings}{rate}, '2r/s', 'it fits a burst that stays';
};

subtest 'a change is logged' => sub {
    my $logged = sub { $nginx->error_log->line_after($_[0], qr/rule "even".*through the API/) };
    like $logged->(sub { $nginx->change_rule(even => rate => '77r/m') }),   qr{\[notice\].*77r/m}, 'with its value';
    like $logged->(sub { $nginx->reply(DELETE => 'rules/even/override') }), qr/\[notice\]/, 'and so is its undoing';
};

$nginx->stop;

subtest 'bandwidth' => sub {
    my $paced = start_console(files => { 'html/file' => 'x' x 100_000 }, http => 'throttle_bandwidth files rate=1k;');
    is_deeply $paced->change_rule(files => rate => '300k', burst => '10k')->{settings},
        { rate => '300k', burst => 10_240, dry_run => $NO }, 'takes sizes';

    # At the file's rate, the client would give up long before the end.
    my $began = time;
    is length $paced->get('/by/files')->content, 100_000, 'a download ends';
    cmp_ok time - $began, '>', 0.2, 'and is still paced';
    $paced->change_rule(files => rate => 0);
    is $paced->get('/by/files')->code, 429, 'a rate of 0 refuses';
    $paced->stop;
};

done_testing;

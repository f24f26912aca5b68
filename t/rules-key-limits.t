#!/usr/bin/env perl

# A limit of its own for one key.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Console qw($NO $YES start_console);
use Test::Throttle::Gateway qw(is_problem);
use Test::Throttle::Proxy   qw(statuses);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:00:00');
my $nginx = start_console(clock => $clock, files => { 'html/file' => 'x' x 10_000 }, http => <<'HTTP');
throttle_token_bucket   bucket  rate=10r/h key=$arg_key;
throttle_token_bucket   bursty  rate=10r/h burst=20 key=$arg_key;
throttle_fixed_window   window  rate=10r/h key=$arg_key;
throttle_sliding_window sliding rate=10r/h key=$arg_key;
throttle_leaky_bucket   even    rate=1r/m  key=$arg_key;
throttle_fixed_window   tiered  rate=$arg_rate default_rate=5r/d key=$arg_key;
throttle_fixed_window   perip   rate=1r/d;
throttle_fixed_window   secret  rate=1r/d key=$arg_key;
throttle_fixed_window   shown   rate=1r/d key=$arg_key show_key;
throttle_concurrency    slots   max=1 key=$arg_key;
throttle_bandwidth      files   rate=0 key=$arg_key;
HTTP

for my $rule (qw(bucket window sliding)) {
    subtest $rule => sub {
        is $nginx->passing(100, "/by/$rule?key=ann"), 10, 'a key has spent 10r/h';
        is_deeply $nginx->limit_key($rule => 'key=ann', rate => '25r/h'), { scope => 'node' }, 'it gets 25r/h';
        is $nginx->passing(100, "/by/$rule?key=ann"), 15, 'so fifteen more pass';
        is $nginx->passing(100, "/by/$rule?key=bob"), 10, 'another key has ten';
        my $standing = $nginx->standing($rule => 'key=ann');
        is_deeply [ $standing->{limit}, $standing->{override}{settings}{rate} ], [ 25, '25r/h' ],
            'its standing says so';

        $nginx->limit_key($rule => 'key=ann', rate => 'off');
        is $nginx->passing(100, "/by/$rule?key=ann"), 100, '"off" is no limit';
        $nginx->limit_key($rule => 'key=cy', rate => '0r/s');
        is $nginx->passing(100, "/by/$rule?key=cy"), 0, 'and 0 refuses all';

        is_deeply $nginx->reply(DELETE => "rules/$rule/keys/override?key=cy"), { scope => 'node' }, 'it is removed';
        is $nginx->passing(100, "/by/$rule?key=cy"), 10, "and the rule's is back";
        is_problem $nginx->call(DELETE => "rules/$rule/keys/override?key=cy"), 404, qr/key/, 'once';
    };
}

subtest 'a burst' => sub {
    $nginx->limit_key(bucket => 'key=di', burst => 13);
    is $nginx->passing(100, '/by/bucket?key=di'), 13, 'alone';
    $nginx->limit_key(bucket => 'key=ed', rate => '1r/s', burst => 2);
    is $nginx->passing(100, '/by/bucket?key=ed'), 2, 'or with a rate';
    $clock->advance(1);
    is $nginx->passing(100, '/by/bucket?key=ed'), 1, 'at which it refills';

    $nginx->limit_key(bursty => 'key=ann', rate => '1r/d');
    is $nginx->passing(100, '/by/bursty?key=ann'), 20, "left out, it is the rule's";
    $nginx->limit_key(bursty => 'key=bob', rate => '0r/s');
    is_deeply [ @{ $nginx->standing(bursty => 'key=bob') }{qw(limit remaining)} ], [ 0, 0 ], 'unless the count is 0';
};

subtest 'a leaky bucket' => sub {
    $nginx->limit_key(even => 'key=ann', rate => '1r/s');
    $nginx->passing(2, "/by/even?key=$_") for qw(ann bob);
    $clock->advance(1);
    is join(' ', map { $nginx->passing(2, "/by/even?key=$_") } qw(ann bob)), '1 0', 'spaces that key closer';
};

subtest 'slots' => sub {
    $nginx->limit_key(slots => 'key=ann', max => 2);
    my @held = map { $nginx->hold($_, '/by/slots?key=ann') } 0, 1;
    push @held, $nginx->hold(0, '/by/slots?key=bob');
    is statuses(map { $nginx->ask(1, "/by/slots?key=$_") } qw(ann bob)), '429 429', 'one key has two, another one';
    $_->answer for @held;
};

subtest 'bandwidth' => sub {
    $nginx->limit_key(files => 'key=ann', rate => '10m');
    is length $nginx->get('/by/files?key=ann')->content, 10_000, 'one key downloads';
    is $nginx->get('/by/files?key=bob')->code,           429,    'and no other';
};

subtest 'it beats tiers and live changes' => sub {
    $nginx->limit_key(tiered => "key=$_", rate => '7r/d') for qw(ann bob cy);
    $nginx->change_rule(tiered => rate => '50r/d');
    is $nginx->passing(100, '/by/tiered?key=ann&rate=90r/d'), 7, 'a tier';
    is $nginx->passing(100, '/by/tiered?key=bob&rate=off'),   7, 'a tier with no limit';
    $nginx->reply(DELETE => 'rules/tiered/override');
    is $nginx->passing(100, '/by/tiered?key=cy'), 7, "and stays when the rule's changes are undone";

    $nginx->reply(DELETE => 'rules/tiered/keys?key=cy');
    is $nginx->passing(100, '/by/tiered?key=cy'), 7, 'or the key is forgiven';
    $nginx->change_rule(tiered => dry_run => $YES);
    is $nginx->passing(100, '/by/tiered?key=cy'), 100, 'but a dry run refuses nobody';
};

subtest 'an address, and a client with no key' => sub {
    $nginx->limit_key(perip => '', key => '2001:db8::1', rate => '2r/d');
    is $nginx->statuses_at('/by/perip', ('2001:db8::2') x 3), '200 200 429', 'the whole /64, named in the body';
    is_deeply [ @{ $nginx->rule('perip')->{key_overrides}[0] }{qw(key masked by)} ], [ '2001:db8::/64', $NO, 'client' ],
        'is shown';

    $nginx->limit_key(window => 'client=127.0.0.1', rate => '2r/h');
    is $nginx->passing(100, '/by/window'),               2,  'the client';
    is $nginx->passing(100, '/by/window?key=127.0.0.1'), 10, 'and not the key that spells it';
};

subtest 'a ttl' => sub {
    $clock->set('2030-06-12 11:00:00');
    $nginx->limit_key(shown => 'key=ann', rate => '9r/d', ttl => '1h');
    my @listed = @{ $nginx->rule('shown')->{key_overrides} };
    is_deeply [ map { (@$_{qw(key masked expires)}, $_->{settings}{rate}) } @listed ],
        [ 'ann', $NO, '2030-06-12T12:00:00Z', '9r/d' ], 'is listed';
    is $nginx->standing(shown => "id=$listed[0]{id}")->{limit}, 9, 'with an id that gives its standing';
    $clock->advance(3599);
    is $nginx->passing(4, '/by/shown?key=ann'), 4, 'holds';
    $clock->advance(1);
    is $nginx->passing(4, '/by/shown?key=ann'), 0, 'and ends';
    is_deeply $nginx->rule('shown')->{key_overrides}, [], 'it is no longer listed';
    is $nginx->standing(shown => 'key=ann')->{override}, undef, 'nor part of the standing';
};

subtest 'a secret key is masked, and can be named by its id' => sub {
    my $set  = sub { $nginx->limit_key(secret => 'key=s3cret', rate => '2r/d') };
    my $line = $nginx->error_log->line_after($set, qr/rule "secret".*through the API/);
    like $line,                                                  qr{\[notice\].*2r/d}, 'the change is logged';
    unlike $line . $nginx->call(GET => 'rules/secret')->content, qr/s3cret/, 'neither there nor in the API is the key';

    my ($listed) = @{ $nginx->rule('secret')->{key_overrides} };
    like "$listed->{key} $listed->{masked}", qr/^#[0-9a-f]{8} 1$/, 'it has a mask';
    $nginx->limit_key(secret => "id=$listed->{id}", rate => '3r/d');
    is $nginx->passing(10, '/by/secret?key=s3cret'), 3, 'its id replaces the limit';
    $nginx->reply(DELETE => 'rules/secret/keys/override', { id => $listed->{id} });
    is_deeply $nginx->rule('secret')->{key_overrides}, [], 'and removes it';
};

$nginx->stop;

done_testing;

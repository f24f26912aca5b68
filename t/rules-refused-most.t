#!/usr/bin/env perl

# The keys that a rule refuses most.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Console qw($NO start_console);

my $clock = Test::Throttle::Clock->new('2030-06-12 10:00:00');
my $nginx = start_console(clock => $clock, server => <<'SERVER', http => <<'HTTP');
location /logged { throttle logged; throttle_log warn every; }
SERVER
throttle_log off;
throttle_fixed_window perip   rate=1r/d;
throttle_fixed_window secret  rate=1r/d key=$arg_key;
throttle_fixed_window shown   rate=1r/d key=$arg_key show_key;
throttle_fixed_window trial   rate=1r/d key=$arg_key show_key dry_run;
throttle_fixed_window flooded rate=0r/d key=$arg_key show_key;
throttle_fixed_window logged  rate=0r/d key=$arg_key;
throttle_fixed_window past    rate=0r/d key=$arg_key show_key;
throttle_fixed_window header  rate=0r/d key=$http_x_key show_key;
HTTP

sub refused_most {
    my ($rule) = @_;
    return @{ $nginx->rule($rule)->{refused_most} };
}

# By turns: of two new keys that workers refuse in the same instant, one may go uncounted.
sub send_through_both {
    my ($count, $path) = @_;
    my @clients = $nginx->clients;
    $clients[ $_ % 2 ]->get($path) for 1 .. $count;
    return;
}

sub ranking {
    my ($rule) = @_;
    return join ', ', map {"$_->{key} $_->{refused}"} refused_most($rule);
}

subtest 'most first, over all workers' => sub {
    my %requests = (ann => 4, bob => 40, cy => 1, di => 10);
    send_through_both($requests{$_}, "/by/shown?key=$_") for sort keys %requests;
    is ranking('shown'), 'bob 39, di 9, ann 3', 'and none that only passed';
    is ranking('trial'), '',                    'each rule has its own';

    send_through_both(6, '/by/trial?key=ann');
    is ranking('trial'), 'ann 5', 'a dry run shows whom it would refuse';
};

subtest 'addresses are shown' => sub {
    $nginx->statuses_at('/by/perip', ('192.0.2.1') x 4, map {"2001:db8::$_"} 1 .. 3);
    is ranking('perip'), '192.0.2.1 3, 2001:db8::/64 2', 'as the rule groups them';
    is_deeply [ map { $_->{masked} } refused_most('perip') ], [ $NO, $NO ], 'unmasked';
};

subtest 'any other key is masked, and can be named by its id' => sub {
    send_through_both(6, '/by/secret?key=s3cret');
    send_through_both(4, '/by/secret?key=other');
    $nginx->statuses_at('/by/secret', ('192.0.2.1') x 2);
    like ranking('secret'), qr/^#[0-9a-f]{8} 5, #[0-9a-f]{8} 3, 192\.0\.2\.1 1$/, 'but for a client with none';
    unlike $nginx->call(GET => 'rules/secret')->content, qr/s3cret|733363726574/, 'the text is nowhere';

    my ($top, $second, $client) = refused_most('secret');
    ok $top->{masked}, 'it says so';
    is $nginx->standing(secret => "id=$top->{id}")->{remaining}, 0, 'the id gives its standing';
    $nginx->reply(DELETE => "rules/secret/keys?id=$_->{id}") for $top, $client;
    is $nginx->passing(4, '/by/secret?key=s3cret'),    1,   'forgives it';
    is $nginx->statuses_at('/by/secret', '192.0.2.1'), 200, 'or a client';
    is $nginx->passing(4, '/by/secret?key=other'),     0,   'and no other';

    $nginx->limit_key(secret => "id=$second->{id}", rate => '3r/d');
    is $nginx->passing(10, '/by/secret?key=other'), 2, 'it also gives a key its own limit';
};

subtest 'odd keys leave the reply sound' => sub {
    my @keys = ('<b>"\\</b>', "caf\xc3\xa9", "\xff\xfe", "\xc3\xa9" x 3000);
    $nginx->get('/by/header', "X-Key: $keys[$_]") for map { ($_) x (4 - $_) } 0 .. $#keys;
    my @shown = map { $_->{key} } refused_most('header');
    is scalar @shown, 4, 'all are there';
    is_deeply [ @shown[ 0, 1 ] ], [ $keys[0], "caf\x{e9}" ], 'text as it came';
    like $shown[3], qr/^\x{e9}{10}.{0,200}$/, 'a long one cut short';
};

subtest 'a flood of one-off keys does not hide the offenders' => sub {
    for my $round (1 .. 5) {
        $nginx->passing(200 * $_, "/by/flooded?key=heavy$_") for 1 .. 3;
        $nginx->passing(2000,     "/by/flooded?key=$round-%d");
    }
    my @most = refused_most('flooded');
    is scalar @most,                                 20,                     'twenty are shown';
    is join(' ', map { $_->{key} } @most[ 0 .. 2 ]), 'heavy3 heavy2 heavy1', 'the heavy ones first';
    cmp_ok $most[$_]{refused}, '<=', 1000 * (3 - $_), 'with no more refusals than it had' for 0 .. 2;
    is ranking('shown'), 'bob 39, di 9, ann 3', "another rule's keys stay";
};

subtest 'a reload keeps them' => sub {
    $nginx->get('/logged?key=ann');
    $nginx->reload;
    send_through_both(2, '/by/shown?key=ann');
    is ranking('shown'), 'bob 39, di 9, ann 5', 'and counts on';
};

subtest 'a mask starts the id, and leads from the log to a row' => sub {
    my $line = $nginx->error_log->line_after(sub { $nginx->get('/logged?key=ann') }, qr/refused key/);
    my ($mask) = $line =~ /refused key #(\w{8}),/;
    like join(' ', @{ (refused_most('logged'))[0] }{qw(key id)}), qr/^#$mask $mask\w{8}$/, 'after a reload too';
};

subtest 'a row tells a client from a key that spells its address' => sub {
    send_through_both(3, '/by/trial');
    send_through_both(2, '/by/trial?key=127.0.0.1');
    is join(', ', map {"$_->{by} $_->{key}"} refused_most('trial')), 'key ann, client 127.0.0.1, key 127.0.0.1',
        'by "by"';
};

subtest 'a past flood does not hide a present offender' => sub {
    $nginx->passing(100, "/by/past?key=old$_") for 1 .. 20;
    $clock->advance(11);
    send_through_both(79, '/by/past?key=new');
    like ranking('past'), qr/, new 79$/, 'though it has fewer refusals';
};

subtest 'refusals count for five to ten minutes' => sub {
    $clock->set('2030-06-12 10:09:59');
    send_through_both(1, '/by/shown?key=di');
    is ranking('shown'), 'bob 39, di 10, ann 5', 'at most';
    $clock->advance(2);
    is ranking('shown'), 'di 1', 'also those of a key that is still refused';
    $clock->advance(300);
    is ranking('shown'), '', 'at least';
};

subtest 'an edit of how keys are shown or kept' => sub {
    my $after_edit = sub {
        my $rule = "throttle_fixed_window edited rate=1r/d key=\$arg_key @_;";
        $nginx->reload(http => "throttle_zone spare 1m; $rule", server => '');
        send_through_both(3, '/by/edited?key=s3cret');
        return ranking('edited');
    };
    like $after_edit->(), qr/^#\w{8} 2$/, 'a masked key';
    is $after_edit->('show_key'), 's3cret 3', 'shows once show_key is added';
    $nginx->limit_key(edited => 'key=s3cret2', rate => '2r/d');
    like $after_edit->(), qr/^#\w{8} 3$/, 'and not once it is removed';
    unlike $nginx->call(GET => 'rules/edited')->content, qr/s3cret/, 'nor does one with its own limit';

    like $after_edit->('zone=spare'), qr/^#\w{8} 2$/, 'in another zone, it has one row';
    $nginx->reply(DELETE => 'rules/edited/keys', { id => (refused_most('edited'))[0]{id} });
    is $nginx->passing(3, '/by/edited?key=s3cret'), 1, 'whose id forgives it';
};

$nginx->stop;

done_testing;

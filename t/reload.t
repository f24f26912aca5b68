#!/usr/bin/env perl

# Reloads keep what was used.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Cwd qw(abs_path);
use Test::Throttle::Client;
use Test::Throttle::Clock;
use Test::Throttle::Flood   qw(flood);
use Test::Throttle::Process qw(wait_until);
use Test::Throttle::Sandbox qw(read_file);
use Test::Throttle::Server  qw(start_nginx);

my @KINDS = qw(token_bucket fixed_window sliding_window);

# Returns a server with two workers, whose one rule is named "quota", and its clock.
sub start_with {
    my ($rule) = @_;
    my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    return (start_nginx(clock => $clock, workers => 2, http => "$rule; throttle quota;"), $clock);
}

sub reload_with {
    my ($nginx, $rule) = @_;
    return $nginx->reload(http => "$rule; throttle quota;");
}

for my $kind (@KINDS) {
    my $quota = "throttle_$kind quota";

    subtest "$kind: a new rate" => sub {
        my ($nginx) = start_with("$quota rate=10r/h");
        is $nginx->admitted(4), 4, 'four are used';
        $nginx->reload;
        is $nginx->admitted(30), 6, 'an unchanged rule has six left';
        reload_with($nginx, "$quota rate=20r/h");
        is $nginx->admitted(30), 10, 'raised to 20r/h, exactly ten more pass';
        reload_with($nginx, "$quota rate=5r/h");
        is $nginx->admitted(30), 0, 'lowered to 5r/h, none';
        reload_with($nginx, "$quota rate=\$arg_rate default_rate=23r/h status=429");
        is $nginx->admitted(30), 3, 'made a tier of 23r/h, three';
        $nginx->stop;
    };

    subtest "$kind: a new period counts what is in use as spent now" => sub {
        my ($nginx, $clock) = start_with("$quota rate=10r/m");
        is $nginx->admitted(7), 7, 'seven are used';
        reload_with($nginx, "$quota rate=10r/d");
        is $nginx->admitted(30), 3, 'three are left';
        $clock->advance(120);
        is $nginx->admitted(30), 0, 'the old period no longer renews them';
        $clock->advance(86_400);
        is $nginx->admitted(30), 10, 'the new one does';
        $nginx->stop;
    };

    subtest "$kind: a new zone size" => sub {
        my $rule     = "$quota rate=2r/h key=\$args zone=keys";
        my ($nginx)  = start_with("throttle_zone keys 1m; $rule");
        my $statuses = sub { flood([ $nginx->client ], 2000, '/?%d') };
        is_deeply $statuses->(), { 200 => 2000 }, '2,000 keys use one of two';
        reload_with($nginx, "throttle_zone keys 8m; $rule");
        is_deeply $statuses->(), { 200 => 2000 }, 'in a larger zone they have one left';
        reload_with($nginx, "throttle_zone keys 512k; $rule");
        is_deeply $statuses->(), { 429 => 2000 }, 'and in a smaller one, none';
        $nginx->stop;
    };
}

subtest 'a new burst, or more workers' => sub {
    my ($nginx) = start_with('throttle_token_bucket quota rate=1r/h burst=10');
    is $nginx->admitted(30), 10, 'ten are used';
    reload_with($nginx, 'throttle_token_bucket quota rate=1r/h burst=15');
    is $nginx->admitted(2), 2, 'two more';
    $nginx->reload(workers => 4);
    is flood([ $nginx->clients ], 40, '/')->{200}, 3, 'and four workers find three left';
    $nginx->stop;
};

subtest 'a zone that shrinks too far keeps its offenders' => sub {
    my $rule = 'throttle_token_bucket quota rate=1r/h key=$args';
    my ($nginx) = start_with("throttle_zone default 4m; $rule");
    flood([ $nginx->client ], 20_000, '/?%d');
    flood([ $nginx->client ], 50, '/?offender-%d') for 1, 2;
    reload_with($nginx, "throttle_zone default 64k; $rule");
    is_deeply flood([ $nginx->client ], 50, '/?offender-%d'), { 429 => 50 }, 'all are still refused';
    $nginx->stop;
};

subtest 'a changed key, kind or name starts the rule afresh' => sub {
    my ($nginx) = start_with('throttle_token_bucket quota rate=3r/h key=$arg_a');
    my $path = '/?a=same&b=same';
    is $nginx->admitted(9, $path), 3, 'spent';
    reload_with($nginx, 'throttle_token_bucket quota rate=3r/h key=$arg_b');
    is $nginx->admitted(9, $path), 3, 'a new key, though its text is the same';
    for my $kind (qw(fixed_window sliding_window)) {
        reload_with($nginx, "throttle_$kind quota rate=3r/h key=\$arg_b");
        is $nginx->admitted(9, $path), 3, "a new kind, $kind";
    }
    $nginx->reload(http => 'throttle_sliding_window renamed rate=3r/h key=$arg_b; throttle renamed;');
    is $nginx->admitted(9, $path), 3, 'a new name';
    $nginx->stop;
};

subtest 'a rule that moves to another zone starts afresh, with a warning' => sub {
    my $quota    = 'throttle_zone other 1m; throttle_token_bucket quota rate=3r/h';
    my ($nginx)  = start_with($quota);
    my $warnings = sub { scalar $nginx->error_log->lines(qr/\[error\].*"quota".*starts afresh/) };
    is $nginx->admitted(9), 3, 'spent';
    $nginx->reload;
    is $warnings->(), 0, 'a reload that moves nothing is quiet';
    reload_with($nginx, "$quota zone=other");
    is $nginx->admitted(9), 3, 'moved';
    is $warnings->(),       1, 'and the log says so';
    $nginx->stop;
};

subtest 'a rule is known by its name, not by its place' => sub {
    my $quota = 'throttle_token_bucket quota rate=10r/h';
    my ($nginx) = start_with("throttle_token_bucket gone rate=50r/h; throttle gone; $quota");
    is $nginx->admitted(4), 4, 'four are used';
    reload_with($nginx, $quota);
    is $nginx->admitted(4), 4, 'four more, with the rule before it gone';
    reload_with($nginx, "throttle_fixed_window a rate=3r/h; throttle_sliding_window b rate=3r/h; throttle a b; $quota");
    is $nginx->admitted(9), 2, 'two are left, with new rules before it';
    $nginx->stop;
};

subtest 'an old worker that is finishing a request shares the count with the new ones' => sub {
    my ($nginx) = start_with('throttle_token_bucket quota rate=2r/h');

    # Half a request keeps the old worker from closing the connection as idle.
    my $old = $nginx->client;
    $old->send_text(Test::Throttle::Client::request(GET => '/worker') . "GET / HTTP/1.1\r\n");
    $old->response;
    $nginx->reload;

    is $nginx->admitted(1), 1, 'a new worker admits one';
    $old->send_text("Host: localhost\r\n\r\n");
    is $old->response->code, 200, 'the old worker admits the other';
    is $nginx->admitted(1),  0,   'and that was the last';

    # The old worker lingers until its client leaves, since its clock stands.
    undef $old;
    $nginx->stop;
};

subtest 'a failed reload changes nothing' => sub {
    my $quota = 'throttle_token_bucket quota rate=10r/h';
    my ($nginx) = start_with($quota);
    is $nginx->admitted(1), 1, 'one is used';

    # nginx opens its sockets after it has set up its zones, and does not undo that.
    my $late_failure = 'server { listen unix:' . $nginx->path('missing/folder.sock') . '; }';
    for my $rule (
        'throttle_token_bucket quota rate=fast',
        'throttle_token_bucket quota rate=99r/s',
        'throttle_token_bucket quota rate=10r/h key=$uri',
        'throttle_sliding_window quota rate=10r/h',
        'throttle_fixed_window other rate=1r/s',
        "throttle_zone default 1m; $quota",
        )
    {
        like $nginx->try_reload(http => "$rule; $late_failure"), qr/"rate=fast"|"fast"|bind\(\)/, "fails: $rule";
        is $nginx->admitted(1), 1, 'and the old rule goes on';
    }

    reload_with($nginx, $quota);
    is $nginx->admitted(30), 3, 'a later reload finds exactly seven used';
    $nginx->stop;
};

subtest 'the first rule can be added, and the last removed' => sub {
    my $nginx = start_nginx(workers => 2);
    reload_with($nginx, 'throttle_token_bucket quota rate=3r/h');
    is $nginx->admitted(9), 3, 'added';
    $nginx->reload(http => '');
    is $nginx->admitted(9), 9, 'removed';
    $nginx->stop;
};

# A library that stays in memory keeps its number, which nginx may meanwhile give to another module.
subtest 'the master lets go of the module when it is taken out, or its reload fails' => sub {
    my $rules     = 'throttle_token_bucket quota rate=3r/h; throttle_blacklist banned; throttle quota banned;';
    my $nginx     = start_nginx(http => $rules);
    my $is_loaded = sub { index(read_file('/proc/' . $nginx->master . '/maps'), abs_path $ENV{TEST_NGINX_MODULE}) >= 0 };
    ok $is_loaded->(), 'it starts with it';
    $nginx->reload(http => '', unloaded => 1);
    ok !$is_loaded->(), 'taken out';
    ok $nginx->try_reload(http => "$rules throttle nowhere;", unloaded => 0), 'a reload fails';
    ok wait_until('the module is unloaded', sub { !$is_loaded->() }), 'and leaves it out';
    $nginx->reload(http => $rules);
    is $nginx->admitted(9), 3, 'it can come back';
    $nginx->stop;
};

subtest 'many reloads with changing rules do not use the zone up' => sub {
    my $kept     = 'throttle_zone default 64k; throttle_token_bucket quota rate=1000r/d';
    my $nginx    = start_nginx(http => "$kept; throttle quota;");
    my $admitted = 0;
    for my $round (1 .. 20) {
        reload_with($nginx, join '',
            (map {"throttle_token_bucket r${round}_$_ rate=1r/d; throttle r${round}_$_;\n"} 1 .. 30), $kept);
        $admitted += $nginx->admitted(2);
    }
    is $admitted, 20, 'the 30 new rules of each round admit one request';
    $nginx->stop;
};

done_testing;

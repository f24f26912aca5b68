#!/usr/bin/env perl

# "nginx -t" on lists, bans, the API and the state folder.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

for my $list (qw(throttle_blacklist throttle_whitelist)) {
    subtest $list => sub {
        config_fails("$list a max_entries=$_;", $_, '1 to 3000000') for qw(0 -1 3000001 many 4294967297);
        config_fails("$list a key=$_;",         $_, 'no key=')      for qw($remote_addr $binary_remote_addr);
        config_fails("$list a $_;", s/=.*//r,       'file=') for qw(rate=1r/s subnet=24 zone=default cost=1 192.0.2.1);
        config_fails("$list a key=\$nowhere;",    'nowhere',     'map');
        config_fails("$list a if=1;",             '1',           'a variable');
        config_fails("$list a file=;",            'file=',       'a value');
        config_fails("$list a file=missing.txt;", 'missing.txt', undef);
        config_fails("$list a file=html;",        'html',        undef);
        config_fails("$list file=list.txt;",      'list.txt',    'NAME');
        config_fails("$list per-ip;",             'per-ip',      'letters');
        config_fails("$list;",                    $list,         'NAME');
        config_fails("server { $list a; }",       $list,         undef);

        config_passes("$list a $_; throttle a;")
            for '', qw(max_entries=1 max_entries=3000000 file=list.txt file=blank.txt key=$throttle_client),
            'key=$arg_a empty_key=skip if=$arg_b after_auth show_key';
        config_passes("map \$throttle_in_later \$a { } throttle later; $list later;");
    };
}

subtest 'what only a blacklist takes' => sub {
    config_fails("throttle_whitelist a $_;", s/=.*//r, 'file=') for qw(status=403 dry_run ban_time=1m ban_max=1h);
    config_fails("throttle_blacklist a ban_time=$_;",             $_,    '') for qw(0 soon -1m 1M);
    config_fails('throttle_blacklist a ban_time=1h ban_max=59m;', '59m', 'ban_time');
    config_fails('throttle_blacklist a status=200;',              '200', '400.*599');
    config_passes("throttle_blacklist a $_;") for 'status=444 dry_run', qw(ban_time=90 ban_time=7d ban_max=1m);
};

subtest 'lists and rules share one set of names' => sub {
    config_fails("$_;\nthrottle_blacklist twice; # here", 'twice', 'tested.conf:3')
        for 'throttle_whitelist twice', 'throttle_token_bucket twice rate=1r/s';
    config_fails("throttle_blacklist twice;\nthrottle_token_bucket twice rate=1r/s; # here", 'twice', 'tested.conf:3');
    config_fails('throttle_blacklist banned; throttle baned;',                 'baned', 'declared.*banned');
    config_fails('throttle_token_bucket a rate=1r/s if=$throttle_in_nowhere;', 'throttle_in_nowhere', '');
};

subtest 'ban= and ban_after=' => sub {
    my $lists = 'throttle_blacklist banned; throttle_whitelist office; throttle_blacklist keys key=$arg_a;'
        . 'throttle_blacklist site key=all; throttle_blacklist hosts key=$host;';
    my $rule = sub {"$lists\nthrottle a;\nthrottle_token_bucket a rate=1r/s @_; # here"};
    config_fails($rule->('ban=banned'),                           'banned',  'ban_after=');
    config_fails($rule->('ban_after=5r/m'),                       '5r/m',    'ban=');
    config_fails($rule->('ban=banned ban_after=5'),               '5',       '10r/s');
    config_fails($rule->('ban=banned ban_after=0r/m'),            '0r/m',    'at least 1');
    config_fails($rule->('ban=nowhere ban_after=5r/m'),           'nowhere', 'declared');
    config_fails($rule->('ban=office ban_after=5r/m'),            'office',  'a blacklist');
    config_fails($rule->('ban=keys ban_after=5r/m'),              'keys',    'the same key=');
    config_fails($rule->('ban=banned ban_after=5r/m key=$arg_a'), 'banned',  'the same key=');
    config_fails($rule->('ban=site ban_after=5r/m key=all'),      'site',    'a variable');
    config_fails($rule->('ban=hosts ban_after=5r/m key=$host'),   'hosts',   'a variable');
    config_fails($rule->('ban=hosts ban_after=5r/m key=${Host}'), 'hosts',   'a variable');
    config_passes($rule->("$_ ban_after=5r/m"))
        for 'ban=banned', 'ban=banned key=$throttle_client', 'ban=keys key=$arg_a';
};

subtest 'throttle_api' => sub {
    my $at = sub {
"throttle_blacklist a; throttle_whitelist b; server { listen unix:api.sock;\nlocation $_[0] { $_[1] } # here\n}";
    };
    my $api = sub { $at->('/api/', "throttle_api @_;") };
    config_fails($api->($_), 'throttle_api', 'token_file=.*auth=off') for '', 'read_only';
    config_fails($api->('auth=on'),                         'on',           'token_file=.*auth=off');
    config_fails($api->('token_file=api.token auth=off'),   'off',          'either');
    config_fails($api->('token_file=missing'),              'missing',      'No such file');
    config_fails($api->('token_file=blank.txt'),            'blank.txt',    'the token');
    config_fails($api->('auth=off readonly'),               'readonly',     'read_only');
    config_fails($api->('auth=off only=a,c'),               'c',            'declared');
    config_fails($api->('auth=off; throttle_api auth=off'), 'throttle_api', 'once');
    config_fails($at->($_, 'throttle_api auth=off;'), 'throttle_api', 'a prefix') for '~ ^/api/', '@api', '= /api';
    config_fails('server { throttle_api auth=off; }', 'throttle_api', undef);
    config_passes($api->($_)) for 'auth=off', 'token_file=api.token', 'only=a,b read_only token_file=api.token';
    config_passes($at->('^~ /api/', 'throttle_api auth=off;'));
};

subtest 'throttle_state_path' => sub {
    config_fails('throttle_state_path;',                                  'throttle_state_path', 'off');
    config_fails('throttle_state_path one two;',                          'two',                 'off');
    config_fails('throttle_state_path $host;',                            '$host',               'off');
    config_fails("throttle_state_path a;\nthrottle_state_path b; # here", 'throttle_state_path', 'once');
    config_fails('server { throttle_state_path off; }',                   'throttle_state_path', undef);
    config_passes("throttle_state_path $_; throttle_token_bucket a rate=1r/d; throttle a;") for qw(off OFF state);
};

done_testing;

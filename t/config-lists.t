#!/usr/bin/env perl

# "nginx -t" on lists, the API and the state folder.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);

for my $list (qw(throttle_blacklist throttle_whitelist)) {
    subtest $list => sub {
        config_fails("$list a file=$_;",    $_,    undef) for qw(missing.txt html);
        config_fails("server { $list a; }", $list, undef);
        config_passes("$list a file=$_; throttle a;") for qw(list.txt blank.txt);
        config_passes("map \$throttle_in_later \$a { } throttle later; $list later;");
    };
}

subtest 'only a declared list has a variable' => sub {
    config_fails('throttle_token_bucket a rate=1r/s if=$throttle_in_nowhere;', 'throttle_in_nowhere', '');
};

subtest 'throttle_api belongs in a prefix location' => sub {
    my $at = sub {"server { listen unix:api.sock;\nlocation @_ { throttle_api auth=off; } # here\n}"};
    config_passes($at->($_)) for '/api/', '^~ /api/';
    config_fails($at->($_), 'throttle_api', 'a prefix') for '~ ^/api/', '@api', '= /api';
    config_fails('server { throttle_api auth=off; }', 'throttle_api', undef);
};

subtest 'throttle_state_path belongs in the http block' => sub {
    config_fails('server { throttle_state_path off; }', 'throttle_state_path', undef);
    config_passes("throttle_state_path $_; throttle_token_bucket a rate=1r/d; throttle a;") for qw(off state);
};

done_testing;

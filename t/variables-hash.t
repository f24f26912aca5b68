#!/usr/bin/env perl

# The module's variables take no room in nginx's variables_hash, and nginx still checks their names.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Config;
use Test::Throttle::ConfigCheck qw(config_fails config_passes);
use Test::Throttle::Server      qw(start_nginx);

my $LONGEST = 'L' x 64;

# Returns what "nginx -t" prints, and whether it passed.
sub check {
    my (%setting) = @_;
    my ($status, $printed) = Test::Throttle::Config->new(%setting)->run_nginx('-t');
    return $printed . ($status ? 'failed' : 'passed');
}

subtest 'long names, and many lists' => sub {
    config_passes("throttle_blacklist $LONGEST;");
    config_passes("throttle_blacklist $LONGEST; throttle_token_bucket a rate=1r/s if=\$throttle_in_$LONGEST;");
    config_passes(join "\n",
        map {"throttle_blacklist partner_list_$_ max_entries=1; log_format f$_ \$throttle_in_partner_list_$_;"} 1 .. 300);
};

subtest "the module leaves all of the hash to the user's own variables" => sub {
    my $maps    = join "\n", map {"map \$uri \$own_$_ { }"} 1 .. 100;
    my $of_size = sub {"$maps variables_hash_max_size $_[0];"};
    my ($too_small, $enough) = (0, 4096);
    while ($enough - $too_small > 1) {
        my $size = ($too_small + $enough) >> 1;
        (check(unloaded => 1, http => $of_size->($size)) =~ /variables_hash/ ? $too_small : $enough) = $size;
    }
    my $lists = join "\n", map {"throttle_blacklist list_$_ max_entries=1;"} 1 .. 20;
    unlike check(http => $of_size->($enough) . $lists), qr/variables_hash|failed\z/,
        'the smallest hash that holds them without the module holds them with it';
};

subtest 'an unknown list fails, wherever its variable is used' => sub {
    for my $use (
        [ http   => 'map $throttle_in_bannedx $a { }' ],
        [ http   => 'map $uri $a { default $throttle_in_bannedx; }' ],
        [ http   => 'log_format a $throttle_in_bannedx;' ],
        [ server => 'if ($throttle_in_bannedx) { return 403; }' ],
        [ server => 'return 200 $throttle_in_bannedx;' ],
        )
    {
        my %setting = (http => '', @$use);
        $setting{http} .= 'throttle_blacklist banned;';
        like check(%setting), qr/unknown "throttle_in_bannedx" variable.*failed\z/s, $use->[1];
    }
    config_fails('throttle_token_bucket a rate=1r/s if=$throttle_in_x;', 'throttle_in_x', 'map');
    config_fails('throttle_blacklist a; map $uri $throttle_in_a { }',    'a',             'no other variable');
};

subtest "values, by index and by name, beside the user's own" => sub {
    my $by_name = join ' ',
        map {qq{<!--# echo var="$_" default="none" -->}} "throttle_in_$LONGEST",
        qw(throttle_in_unused throttle_in_x throttle_in_mapped throttle_client throttle_status throttle_other);
    my $nginx = start_nginx(files => { 'list.txt' => "127.0.0.1\n" }, http => <<"HTTP", server => <<"SERVER");
throttle_blacklist $LONGEST file=list.txt;
throttle_whitelist unused file=list.txt;
throttle_blacklist empty;
map \$uri \$throttle_in_mapped { default mapped; }
HTTP
location /index { set \$throttle_in_set set; return 200 "\$throttle_in_$LONGEST,\$throttle_in_empty,\$throttle_in_set,\$throttle_in_mapped"; }
location /name  { throttle unused; ssi on; default_type text/html; return 200 '$by_name'; }
SERVER
    for my $when ('at the start', 'after a reload') {
        is $nginx->get('/index')->content, '1,,set,mapped', "in directives $when";
        my $client = $nginx->client;
        $client->send_text("GET /name HTTP/1.0\r\n\r\n");
        like $client->rest, qr/\r\n\r\n1 1 none mapped 127\.0\.0\.1 WHITELISTED none\z/, "in SSI $when";
        $nginx->reload;
    }
    $nginx->stop;
};

done_testing;

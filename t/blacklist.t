#!/usr/bin/env perl

# throttle_blacklist: whom it refuses, and how.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== addresses and ranges match the full address, to the bit
--- http_config
throttle_blacklist banned file=../html/banned.txt;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle banned;
--- user_files
>>> banned.txt
192.0.2.7
10.0.2.0/23
2001:db8::7
2001:db8:2::/47
--- request eval: [ ('GET /') x 14 ]
--- more_headers eval
[ map {"X-Real-IP: $_"} qw(
    192.0.2.7 192.0.2.6 192.0.2.8 ::ffff:192.0.2.7 c000:207::
    10.0.1.255 10.0.2.0 10.0.3.255 10.0.4.0
    2001:db8::7 2001:db8::8 2001:db8:1:ffff::1 2001:db8:3:ffff::1 2001:db8:4::
) ]
--- error_code eval
[ 403, 200, 200, 403, 200,
  200, 403, 403, 200,
  403, 200, 200, 403, 200 ]
--- response_headers eval: [ "\$throttle_status: BANNED\n\$throttle_rule: banned\n!Retry-After", ('') x 13 ]

=== a header from an untrusted peer neither escapes a ban nor earns one
--- http_config
throttle_blacklist local  file=../html/local.txt;
throttle_blacklist remote file=../html/remote.txt;
--- config
location /local  { throttle local;  empty_gif; }
location /remote { throttle remote; empty_gif; }
--- user_files
>>> local.txt
127.0.0.1
>>> remote.txt
192.0.2.1
--- request eval: [ 'GET /local', 'GET /remote' ]
--- more_headers
X-Real-IP: 192.0.2.1
X-Forwarded-For: 192.0.2.1
--- error_code eval: [ 403, 200 ]

=== a timed entry gives Retry-After, and of several that match, the last to end counts
--- http_config
throttle_blacklist banned file=../html/banned.txt;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
throttle banned;
--- user_files
>>> banned.txt
192.0.2.0/24 expires=2030-06-12T10:30:30Z
192.0.2.1    expires=2030-06-12T10:21:30Z
192.0.2.2    expires=2030-06-13
192.0.2.3
192.0.2.4    expires=2020-01-01
198.51.100.1 expires=2030-06-12T10:20:30Z
--- request eval: [ ('GET /') x 5 ]
--- more_headers eval: [ map {"X-Real-IP: $_"} qw(192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 198.51.100.1) ]
--- error_code eval: [ (403) x 4, 200 ]
--- response_headers eval
[ "Retry-After: 600\n\$throttle_retry_after: 600", 'Retry-After: 49170', '!Retry-After', 'Retry-After: 600', '' ]

=== with key=, entries are exact texts
--- http_config
throttle_blacklist agents key=$http_user_agent file=../html/agents.txt;
--- config
throttle agents;
--- user_files
>>> agents.txt
BadBot/1.0
10.0.0.0/8
--- request eval: [ ('GET /') x 6 ]
--- more_headers eval
[ 'User-Agent: BadBot/1.0', 'User-Agent: badbot/1.0', 'User-Agent: BadBot/1.01', 'User-Agent: 10.0.0.0/8',
  'User-Agent: 10.0.0.1', '' ]
--- error_code eval: [ 403, 200, 200, 403, 200, 200 ]

=== empty_key= and if=
--- http_config
throttle_blacklist skips   key=$arg_key empty_key=skip   file=../html/keys.txt;
throttle_blacklist rejects key=$arg_key empty_key=reject file=../html/keys.txt;
throttle_blacklist writes  key=$arg_key if=$arg_write    file=../html/keys.txt;
--- config
location /skips   { throttle skips;   empty_gif; }
location /rejects { throttle rejects; empty_gif; }
location /writes  { throttle writes;  empty_gif; }
--- user_files
>>> keys.txt
eve
--- request eval
[ 'GET /skips', 'GET /skips?key=eve', 'GET /rejects', 'GET /rejects?key=ann', 'GET /writes?key=eve',
  'GET /writes?key=eve&write=0', 'GET /writes?key=eve&write=1' ]
--- error_code eval: [ 200, 403, 403, 200, 200, 200, 403 ]
--- response_headers eval: [ '', '', '!Retry-After', ('') x 4 ]

=== after_auth takes the key from auth_request_set
--- http_config
throttle_blacklist suspended key=$account after_auth file=../html/accounts.txt;
--- config
location /api { throttle suspended; auth_request /auth; auth_request_set $account $http_authorization; empty_gif; }
location = /auth { internal; return 204; }
--- user_files
>>> accounts.txt
eve
--- request eval: [ ('GET /api') x 2 ]
--- more_headers eval: [ 'Authorization: ann', 'Authorization: eve' ]
--- error_code eval: [ 200, 403 ]
--- response_headers eval: [ '', '$throttle_status: BANNED' ]

=== levels add up, and a location can drop a list
--- http_config
throttle_blacklist banned file=../html/banned.txt status=451;
throttle_token_bucket perip rate=9r/m;
--- config
throttle banned;
location /more   { throttle perip;   empty_gif; }
location /appeal { throttle -banned; empty_gif; }
location /off    { throttle off;     empty_gif; }
--- user_files
>>> banned.txt
127.0.0.0/8
--- request eval: [ 'GET /more', 'GET /appeal', 'GET /off' ]
--- error_code eval: [ 451, 200, 200 ]

=== a banned request charges no rule, and neither "return" nor a redirect gets round the list
--- http_config
throttle_blacklist banned key=$arg_key file=../html/banned.txt;
throttle_token_bucket site rate=9r/m key=all;
--- config
location /content { throttle site banned; empty_gif; }
location /return  { throttle site banned; return 204; }
location /tried   { try_files /missing @app; }
location @app     { throttle banned; empty_gif; }
--- user_files
>>> banned.txt
eve
--- request eval: [ 'GET /content?key=eve', 'GET /return?key=eve', 'GET /tried?key=eve', 'GET /content?key=ann' ]
--- error_code eval: [ 403, 403, 403, 200 ]
--- response_headers eval: [ '', '', '', '$throttle_remaining: 8' ]

=== the error page is served, though the list applies there too
--- http_config
throttle_blacklist banned file=../html/banned.txt;
--- config
throttle banned;
error_page 403 /banned.html;
location = /banned.html { internal; }
location /json { error_page 403 @json; return 204; }
location @json { return 403 "$throttle_status by $throttle_rule"; }
--- user_files
>>> banned.txt
127.0.0.1 expires=2030-06-12T10:21:30Z
>>> banned.html
You are banned.
--- request eval: [ 'GET /', 'GET /json' ]
--- error_code eval: [ 403, 403 ]
--- response_headers eval: [ ('Retry-After: 60') x 2 ]
--- response_body eval: [ "You are banned.\n", 'BANNED by banned' ]

=== dry_run only reports, but throttle_dry_run leaves lists enforcing
--- http_config
throttle_blacklist trial  file=../html/banned.txt dry_run;
throttle_blacklist banned file=../html/banned.txt;
--- config
location /trial { throttle trial; empty_gif; }
location /block { throttle banned; throttle_dry_run on; empty_gif; }
--- user_files
>>> banned.txt
127.0.0.1 expires=2031-01-01
--- request eval: [ 'GET /trial', 'GET /block' ]
--- error_code eval: [ 200, 403 ]
--- response_headers eval: [ "\$throttle_would_refuse: trial\n!Retry-After", '' ]

=== $throttle_in_LIST works for lists that are not applied, in conditions and tiers
--- http_config
throttle_blacklist suspects file=../html/suspects.txt;
throttle_whitelist partners key=$arg_key file=../html/partners.txt;
map $throttle_in_partners $plan { 1 2r/m; }
throttle_token_bucket wary rate=1r/m if=$throttle_in_suspects;
throttle_token_bucket plan rate=$plan default_rate=1r/m key=$arg_key;
real_ip_header X-Real-IP;
set_real_ip_from 127.0.0.1;
--- config
location /show { return 200 "[$throttle_in_suspects] [$throttle_in_partners]"; }
location /wary { throttle wary; empty_gif; }
location /plan { throttle plan; empty_gif; }
--- user_files
>>> suspects.txt
192.0.2.1
192.0.2.2 expires=2020-01-01
>>> partners.txt
ann
--- request eval
[ 'GET /show', 'GET /show?key=ann', ('GET /wary') x 4, ('GET /plan?key=ann') x 3, ('GET /plan?key=bob') x 2 ]
--- more_headers eval: [ 'X-Real-IP: 192.0.2.1', ('X-Real-IP: 192.0.2.2') x 3, ('X-Real-IP: 192.0.2.1') x 2, ('') x 5 ]
--- error_code eval: [ (200) x 5, 429, 200, 200, 429, 200, 429 ]
--- response_body eval
[ '[1] []', '[] [1]', (qr/^GIF/) x 3, qr/<title>429/, qr/^GIF/, qr/^GIF/, qr/<title>429/, qr/^GIF/, qr/<title>429/ ]

=== $throttle_in_LIST follows a key or an address that changes within the request
--- http_config
throttle_blacklist users key=$user file=../html/users.txt;
throttle_blacklist hosts file=../html/hosts.txt;
--- config
location /user {
    set $user $arg_first;
    set $before $throttle_in_users;
    set $user $arg_then;
    return 200 "[$before] [$throttle_in_users]";
}
location /host {
    real_ip_header X-Real-IP;
    set_real_ip_from 127.0.0.1;
    set $before $throttle_in_hosts;
    add_header X-Listed "<$before> <$throttle_in_hosts>";
    empty_gif;
}
--- user_files
>>> users.txt
eve
>>> hosts.txt
192.0.2.1
--- request eval: [ 'GET /user?first=ann&then=eve', 'GET /user?first=eve&then=ann', ('GET /host') x 2 ]
--- more_headers eval: [ '', '', 'X-Real-IP: 192.0.2.1', 'X-Real-IP: 192.0.2.2' ]
--- error_code eval: [ (200) x 4 ]
--- response_headers eval: [ '', '', 'X-Listed: <> <1>', 'X-Listed: <> <>' ]
--- response_body eval: [ '[] [1]', '[1] []', qr/^GIF/, qr/^GIF/ ]

=== a file of texts may have a BOM, CRLF, spaces, quotes and comments
--- http_config
throttle_blacklist agents key=$http_user_agent file=../html/agents.txt;
--- config
throttle agents;
--- user_files eval
[ [ 'agents.txt' => <<"LIST" =~ s/\n/\r\n/gr ] ]
\xef\xbb\xbfplain
  two words  # a comment
"Mozilla/5.0 (compatible; Bot #1)" ; another
"timed" expires=2999-01-01
caf\xc3\xa9
# commented
LIST
--- request eval: [ ('GET /') x 9 ]
--- more_headers eval
[ map {"User-Agent: $_"} 'plain', 'two words', 'Mozilla/5.0 (compatible; Bot #1)', 'timed', "caf\xc3\xa9",
  'two', '"timed"', '# commented', 'commented' ]
--- error_code eval: [ (403) x 5, (200) x 4 ]

=== a long file is not bound by max_entries
--- http_config
throttle_blacklist long file=../html/long.txt max_entries=1;
set_real_ip_from 127.0.0.1;
--- config
throttle long;
--- user_files eval
[ [ 'long.txt' => CORE::join '', map { sprintf "10.%d.%d.%d\n", unpack 'xC3', pack 'N', 2 * $_ } 1 .. 200_000 ] ]
--- request eval: [ ('GET /') x 6 ]
--- more_headers eval: [ map {"X-Real-IP: $_"} qw(10.0.0.2 10.0.0.3 10.3.0.0 10.3.0.1 10.6.26.128 10.6.26.130) ]
--- error_code eval: [ (403, 200) x 3 ]

=== a range of no bits, added through the API, covers its own family
--- http_config
throttle_blacklist banned;
set_real_ip_from 127.0.0.1;
--- config
throttle banned;
location /throttle/ { throttle off; throttle_api auth=off; }
--- request eval
my $list = '/throttle/lists/banned';
[ map { (qq(POST $list\n{"entry": "$_"}), 'GET /', 'GET /', "DELETE $list?entry=$_") } '::/0', '0.0.0.0/0' ]
--- more_headers eval: [ ('', 'X-Real-IP: 2001:db8::1', 'X-Real-IP: 192.0.2.1', '') x 2 ]
--- error_code eval
[ 200, 403, 200, 200,
  200, 200, 403, 200 ]

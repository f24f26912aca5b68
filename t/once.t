#!/usr/bin/env perl

# A rule charges a client request once, however nginx redirects it inside.

use v5.20;
use warnings;

use lib 't/lib';
use Test::Throttle::Blocks qw(run_blocks);

run_blocks();

__DATA__

=== index
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
throttle two;
location /site/ { index home.txt; }
--- user_files
>>> site/home.txt
home
--- request eval: [ ('GET /site/') x 3 ]
--- error_code eval: [ 200, 200, 429 ]
--- response_headers eval: [ '$throttle_remaining: 1', '$throttle_remaining: 0', '' ]
--- response_body eval: [ "home\n", "home\n", qr/<title>429/ ]

=== try_files, to a URI and to a named location, for early and after_auth rules
--- http_config
throttle_token_bucket early rate=4r/m;
throttle_token_bucket late  rate=4r/m after_auth;
--- config
throttle early late;
location /uri   { try_files /missing /; }
location /named { try_files /missing @app; }
location @app   { return 200 app; }
--- request eval: [ ('GET /uri') x 2, ('GET /named') x 2, 'GET /uri' ]
--- error_code eval: [ (200) x 4, 429 ]
--- response_body eval: [ qr/^GIF/, qr/^GIF/, 'app', 'app', qr/<title>429/ ]

=== error_page
--- http_config
throttle_token_bucket three rate=3r/m;
--- config
throttle three;
location /kept    { error_page 404 /; log_not_found off; }
location /changed { error_page 404 = /; log_not_found off; }
location /named   { error_page 418 = @app; return 418; }
location @app     { empty_gif; }
--- request eval: [ 'GET /kept', 'GET /changed', 'GET /named', 'GET /kept' ]
--- error_code eval: [ 404, 200, 200, 429 ]
--- response_headers eval: [ '$throttle_remaining: 2', '$throttle_remaining: 1', '$throttle_remaining: 0', '' ]

=== X-Accel-Redirect
--- http_config
throttle_token_bucket two rate=2r/m;
server { listen $TEST_NGINX_BACKEND; add_header X-Accel-Redirect /private.txt; return 200; }
--- config
throttle two;
location /download      { proxy_pass http://$TEST_NGINX_BACKEND; }
location = /private.txt { internal; }
--- user_files
>>> private.txt
the file
--- request eval: [ ('GET /download') x 3 ]
--- error_code eval: [ 200, 200, 429 ]
--- response_body eval: [ ("the file\n") x 2, qr/<title>429/ ]

=== a key that changes with the redirect is not charged again
--- http_config
throttle_token_bucket page rate=1r/m key=$uri;
--- config
throttle page;
location /old { try_files /missing /new; }
--- request eval: [ 'GET /old', 'GET /new', 'GET /old' ]
--- error_code eval: [ 200, 200, 429 ]

=== a rule first met after a redirect applies there
--- http_config
throttle_token_bucket site rate=10r/m;
throttle_token_bucket app  rate=1r/m key=$request_uri;
server { listen $TEST_NGINX_BACKEND; add_header X-Accel-Redirect /app; return 200; }
--- config
throttle site;
location /tried { try_files /missing /app; }
location /error { error_page 404 = /app; return 404; }
location /accel { proxy_pass http://$TEST_NGINX_BACKEND; }
location /app   { throttle app; empty_gif; }
--- request eval: [ (map { ("GET /$_") x 2 } qw(tried error accel)), 'GET /' ]
--- error_code eval: [ (200, 429) x 3, 200 ]
--- response_headers eval
my $refused = "\$throttle_rule: app\nRetry-After: 60";
[ '$throttle_rule: app', $refused, '', $refused, '', $refused, '$throttle_remaining: 3' ]

=== a rule that was skipped has not been met, and applies after the redirect
--- http_config
throttle_token_bucket by_if   rate=1r/m if=$arg_if;
throttle_token_bucket by_key  rate=1r/m key=$arg_key empty_key=skip;
throttle_token_bucket by_tier rate=$arg_rate default_rate=1r/m;
--- config
location /if   { throttle by_if;   try_files /missing /app?if=1&rate=off; }
location /key  { throttle by_key;  try_files /missing /app?key=1&rate=off; }
location /tier { throttle by_tier; try_files /missing /app?rate=1r/m; }
location /app  { throttle by_if by_key by_tier; empty_gif; }
--- request eval: [ ('GET /if') x 2, ('GET /key') x 2, ('GET /tier?rate=off') x 2 ]
--- error_code eval: [ 200, 429, 200, 429, 200, 429 ]
--- response_headers eval: [ '', '$throttle_rule: by_if', '', '$throttle_rule: by_key', '', '$throttle_rule: by_tier' ]

=== a long chain of redirects can meet more rules than one location holds
--- http_config eval
CORE::join '', map {"throttle_token_bucket r$_ rate=2r/m;\n"} 1 .. 90
--- config eval
my @names = map {"r$_"} 1 .. 90;
<<"END";
location /1 { throttle @names[0 .. 29];  try_files /missing /2; }
location /2 { throttle @names[30 .. 59]; try_files /missing /3; }
location /3 { throttle @names[60 .. 89]; try_files /missing /4; }
location /4 { throttle r1 r45 r90; empty_gif; }
END
--- request eval: [ 'GET /1', 'GET /1', 'GET /3' ]
--- error_code eval: [ 200, 200, 429 ]

=== subrequests are free
--- http_config
throttle_token_bucket site   rate=2r/m;
throttle_token_bucket closed rate=0r/m;
throttle_token_bucket late   rate=0r/m after_auth;
--- config
throttle site;
location = /page.html { default_type text/html; ssi on; auth_request /return; mirror /part.txt; }
location = /part.txt  { throttle closed late; }
location = /return    { throttle closed late; return 200 returned; }
--- user_files
>>> page.html
<!--# include virtual="/return" --> <!--# include virtual="/part.txt" -->.
>>> part.txt
--- request eval: [ ('GET /page.html') x 3 ]
--- error_code eval: [ 200, 200, 429 ]
--- response_headers eval: [ ('$throttle_rule: site') x 3 ]
--- response_body eval: [ ("returned .\n") x 2, qr/<title>429/ ]

=== each request on a connection is charged afresh
--- http_config
throttle_token_bucket two rate=2r/m;
--- config
throttle two;
location /tried { try_files /missing /; }
--- pipelined_requests eval
[ ('GET /tried') x 3 ]
--- error_code eval
[ 200, 200, 429 ]

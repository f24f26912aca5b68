#!/usr/bin/env perl

# The module refuses an nginx of its own version whose layouts differ. ci/check-layout runs this,
# on an nginx that is still in its source tree.

use v5.20;
use warnings;

use lib 't/lib';
use File::Basename qw(dirname);
use Test::More;
use Test::Throttle::Config;
use Test::Throttle::Process qw(run);
use Test::Throttle::Sandbox qw(new_folder nginx_binary read_file write_file);

my $config = Test::Throttle::Config->new(http => 'throttle_token_bucket perip rate=1r/s; throttle perip;');

sub succeeds {
    my (@command) = @_;
    my ($status, $printed) = run(@command);
    return $status == 0 || die "@command failed: $printed";
}

# Returns the outcome of "nginx -t" in an nginx with $old replaced by $new in the file $edited.
# Only the file $compiled is compiled again, which is enough for "nginx -t".
sub test_with {
    my ($edited, $old, $new, $compiled) = @_;
    my $tree = new_folder() . '/nginx';
    succeeds(qw(cp -a), dirname(dirname nginx_binary()), $tree);

    my $source = read_file("$tree/src/$edited");
    $source =~ s/$old/$new/ or die "$edited has no $old";
    write_file("$tree/src/$edited", $source);
    unlink "$tree/objs/src/$compiled.o" or die "unlink $compiled.o: $!";
    succeeds(qw(make --silent -f objs/Makefile binary -C), $tree, '--old-file', "src/$edited");

    my ($status, $printed) = run("$tree/objs/nginx", '-t', '-p', $config->path(''), '-c', $config->path('nginx.conf'));
    return sprintf 'signal %d, exit %d: %s', $status & 127, $status >> 8, $printed;
}

sub refuses {
    my ($subject, $name, @edit) = @_;
    return like test_with(@edit), qr/^signal 0, exit 1: .*cannot run in this nginx, whose layout of \Q$subject\E is/,
        "$subject: $name";
}

my $SCRIPT  = 'http/ngx_http_script';
my $REWRITE = 'http/modules/ngx_http_rewrite_module';
my $REALIP  = 'http/modules/ngx_http_realip_module';
my $FIELD   = 'void *added;';

refuses 'the script engine', 'a field before "ip"',     "$SCRIPT.h", qr/(?=u_char +\*ip;)/,  $FIELD, $SCRIPT;
refuses 'the script engine', 'a field before "status"', "$SCRIPT.h", qr/(?=u_char +\*pos;)/, $FIELD, $SCRIPT;

refuses 'requests', "a field before the engine's request",
    "$SCRIPT.h", qr/(?=ngx_http_request_t +\*request;)/, $FIELD, $SCRIPT;
refuses 'requests', 'bit-fields that have moved', 'http/ngx_http_request.h', qr/uint16_t +shift;/, '', $SCRIPT;

refuses "the rewrite module's configuration", 'a field before the code',
    "$REWRITE.c", qr/(?=ngx_array_t +\*codes;)/, $FIELD, $REWRITE;
refuses "the rewrite module's configuration", 'a flag before "redirect"',
    "$SCRIPT.h", qr/(?=unsigned +redirect:1;\s*\})/, 'unsigned added:1;', $REWRITE;

refuses 'variable values', 'a shorter length', 'core/ngx_string.h', qr/len:28/, 'len:27', 'http/ngx_http_variables';

refuses 'memory pools', 'cleanups that have moved',
    'core/ngx_palloc.h', qr/ngx_pool_large_t +\*large;\s*ngx_pool_cleanup_t +\*cleanup;/,
    'ngx_pool_cleanup_t *cleanup; ngx_pool_large_t *large;', 'core/ngx_palloc';

refuses "the realip module's handlers", 'one in another phase',
    "$REALIP.c", qr/NGX_HTTP_PREACCESS_PHASE/, 'NGX_HTTP_ACCESS_PHASE', $REALIP;

like test_with("$REWRITE.c", qr/(?=ngx_uint_t +stack_size;)/, $FIELD, $REWRITE), qr/^signal 0, exit 0/,
    'a change that the module does not depend on is accepted';

done_testing;

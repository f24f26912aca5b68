package Test::Throttle::Blocks;

# Runs a file's Test::Nginx::Socket blocks against the module. Each block gets a fresh nginx
# whose clock stands at 2030-06-12 10:20:30 UTC, and whose "location /" answers 200.
#
# Each variable of the module comes back in a header of its own name, absent when the variable
# is empty. $TEST_NGINX_BACKEND is an address that a block's second server can listen on.
# A section about the error log sees all that its block has logged so far.

use v5.20;
use warnings;

use Exporter qw(import);

use Test::Throttle::Clock;
use Test::Throttle::ErrorLog;
use Test::Throttle::Process qw($PATIENCE is_alive);
use Test::Throttle::Sandbox qw(env_directives load_module new_folder nginx_binary reserve_port temp_paths write_file);

our @EXPORT_OK = qw(run_blocks);

my $folder;

# Test::Nginx reads these as it loads.
BEGIN {
    $folder = new_folder();
    local $ENV{TEST_NGINX_BINARY}   = "$folder/nginx";
    local $ENV{TEST_NGINX_SERVROOT} = "$folder/root";
    local $ENV{TEST_NGINX_SLEEP}    = 0.001;
    require Test::Nginx::Socket;
    Test::Nginx::Socket->import('no_plan');
}

my @VARIABLES = map {"\$throttle_$_"} qw(client status rule remaining retry_after delay would_refuse);

sub run_blocks {
    my $port  = reserve_port();
    my $clock = Test::Throttle::Clock->new('2030-06-12 10:20:30');
    local $ENV{TEST_NGINX_BACKEND} = '127.0.0.1:' . reserve_port();
    _write_launcher("$folder/nginx", $clock->environment);

    # Otherwise a look-up of the header $throttle_rule would ask for $throttle-rule.
    local $HTTP::Headers::TRANSLATE_UNDERSCORE = 0;

    # Test::Nginx would wait for every stopped nginx to be reaped.
    local *Test::Nginx::Util::is_running = \&is_alive;

    server_port("127.0.0.1:$port");
    server_port_for_client($port);
    master_on();
    log_level('info');
    timeout($PATIENCE);
    check_accum_error_log();
    no_shuffle();
    no_long_string();
    no_root_location();
    config_preamble(join "\n", 'location / { empty_gif; }', map {"add_header $_ $_ always;"} @VARIABLES);

    # Test::Nginx deletes its own log between blocks, and never reads what a server
    # writes on its way out. So each block keeps a second one, in a folder of its own,
    # where its lasting state goes too.
    my @logs;
    add_block_preprocessor(
        sub {
            my ($block) = @_;
            my $own     = new_folder();
            my $log     = Test::Throttle::ErrorLog->new("$own/error.log");
            push @logs, [ $block->name, $log ];
            _prepend(
                $block,
                main_config => load_module(),
                env_directives($clock->environment), 'error_log ' . $log->path . ';'
            );
            _prepend($block, http_config => temp_paths($own));
            _prepend($block, 'config');
        }
    );

    run_tests();
    Test::Nginx::Util::kill_process(Test::Nginx::Util::get_pid_from_pidfile($0), 1, $0);
    $_->[1]->is_clean("$_->[0] - nothing grave in the error log") for @logs;
    return;
}

# Test::Nginx starts nginx through a shell, with its path unquoted. That shell must not
# load libfaketime, which would leave files behind in /dev/shm.
sub _write_launcher {
    my ($path, %environment) = @_;
    my @words   = ('env', (map {"$_=$environment{$_}"} sort keys %environment), nginx_binary());
    my $command = join ' ', map { "'" . s/'/'\\''/gr . "'" } @words;
    write_file($path, qq{#!/bin/sh\nexec $command "\$@"\n});
    chmod 0755, $path or die "chmod $path: $!";
    return;
}

sub _prepend {
    my ($block, $section, @lines) = @_;
    $block->set_value($section, join "\n", @lines, $block->$section // '');
    return;
}

1;

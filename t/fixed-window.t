#!/usr/bin/env perl

# throttle_fixed_window: windows of the wall clock, the calendar and time zones.

use v5.20;
use warnings;

use lib 't/lib';
use Test::More;
use Test::Throttle::Clock;
use Test::Throttle::Server qw(start_nginx);

# Each row gives a rule's parameters, a moment, and the start of the next window, in UTC,
# with the seconds between the two.
my @WINDOWS = (
    [ 'rate=3r/s',     '2030-06-12 10:20:30.400', '2030-06-12 10:20:31',     1 ],
    [ 'rate=3r/250ms', '2030-06-12 10:20:30.300', '2030-06-12 10:20:30.500', 1 ],
    [ 'rate=3r/m',     '2030-06-12 10:20:30',     '2030-06-12 10:21:00',     30 ],
    [ 'rate=3r/15m',   '2030-06-12 10:20:30',     '2030-06-12 10:30:00',     570 ],
    [ 'rate=3r/h',     '2030-06-12 10:20:30',     '2030-06-12 11:00:00',     2370 ],
    [ 'rate=3r/d',     '2030-06-12 00:00:00',     '2030-06-13 00:00:00',     86_400 ],

    # 17 June 2030 is a Monday.
    [ 'rate=3r/week',   '2030-06-12 00:00:00', '2030-06-17 00:00:00', 5 * 86_400 ],
    [ 'rate=3r/month',  '2030-01-01 00:00:00', '2030-02-01 00:00:00', 31 * 86_400 ],
    [ 'rate=3r/month',  '2030-02-01 00:00:00', '2030-03-01 00:00:00', 28 * 86_400 ],
    [ 'rate=3r/month',  '2032-02-01 00:00:00', '2032-03-01 00:00:00', 29 * 86_400 ],
    [ 'rate=3r/month',  '2030-12-31 23:00:00', '2031-01-01 00:00:00', 3600 ],
    [ 'rate=3r/3month', '2030-05-01 00:00:00', '2030-07-01 00:00:00', 61 * 86_400 ],
    [ 'rate=3r/year',   '2032-01-01 00:00:00', '2033-01-01 00:00:00', 366 * 86_400 ],

    [ 'rate=3r/d timezone=UTC',                 '2030-06-12 23:00:00', '2030-06-13 00:00:00', 3600 ],
    [ 'rate=3r/d timezone=Asia/Shanghai',       '2030-06-12 20:00:00', '2030-06-13 16:00:00', 20 * 3600 ],
    [ 'rate=3r/h timezone=Asia/Kathmandu',      '2030-06-12 10:20:00', '2030-06-12 11:15:00', 55 * 60 ],
    [ 'rate=3r/week timezone=Asia/Shanghai',    '2030-06-16 00:00:00', '2030-06-16 16:00:00', 16 * 3600 ],
    [ 'rate=3r/month timezone=America/Chicago', '2030-06-30 23:00:00', '2030-07-01 05:00:00', 6 * 3600 ],

    # Days of 23 and 25 hours, and a day whose midnight is skipped.
    [ 'rate=3r/d timezone=America/New_York', '2030-03-10 05:00:00', '2030-03-11 04:00:00', 23 * 3600 ],
    [ 'rate=3r/d timezone=America/New_York', '2030-11-03 04:00:00', '2030-11-04 05:00:00', 25 * 3600 ],
    [ 'rate=3r/d timezone=America/Havana',   '2024-03-09 05:00:00', '2024-03-10 05:00:00', 24 * 3600 ],
);

for my $row (@WINDOWS) {
    my ($parameters, $now, $next, $wait) = @$row;
    subtest "$parameters at $now" => sub {
        my $clock = Test::Throttle::Clock->new($now);
        my $nginx = start_nginx(clock => $clock, http => "throttle_fixed_window quota $parameters; throttle quota;");

        is $nginx->admitted(5),                     3,     'the count';
        is $nginx->get('/')->header('Retry-After'), $wait, 'Retry-After is the end of the window';
        $clock->set($next, -0.001);
        is $nginx->admitted(5), 0, 'no more in its last millisecond';
        $clock->advance(0.001);
        is $nginx->admitted(5), 3, "the count again at $next";
        $nginx->stop;
    };
}

subtest 'a clock that is set back over midnight opens no second day' => sub {
    my $clock = Test::Throttle::Clock->new('2030-06-12 00:00:01');
    my $nginx = start_nginx(clock => $clock, http => 'throttle_fixed_window daily rate=5r/d; throttle daily;');
    is $nginx->admitted(5), 5, 'five just after midnight';
    $clock->advance(-3);
    is $nginx->admitted(1), 0, 'none just before it';
    $clock->advance(4);
    is $nginx->admitted(9), 0, 'and none when it has passed again';
    $clock->set('2030-06-13 00:00:00');
    is $nginx->admitted(9), 5, 'five the next day';
    $nginx->stop;
};

for my $wrong ('2020-06-12 10:00:00', '2030-06-13 10:00:00', '2040-06-12 10:00:00') {
    subtest "a wall clock that reads $wrong for a while" => sub {
        local $ENV{FAKETIME_DONT_FAKE_MONOTONIC} = 1;
        my $clock = Test::Throttle::Clock->new('2030-06-12 10:00:00');
        my $nginx = start_nginx(clock => $clock, http => 'throttle_fixed_window daily rate=5r/d; throttle daily;');
        is $nginx->admitted(3), 3, 'three by the right time';
        $clock->set($wrong);
        is $nginx->admitted(1), 1, 'one by the wrong time';
        $nginx->restart('QUIT');
        $clock->set('2030-06-12 10:00:05');
        is $nginx->admitted(9), 1, 'and one after a restart and the correction';
        $nginx->stop;
    };
}

subtest 'tiers of different periods each follow the time zone' => sub {
    my $clock = Test::Throttle::Clock->new('2030-06-29 15:00:00');
    my $nginx = start_nginx(clock => $clock, http => <<'HTTP');
throttle_fixed_window plan key=$args rate=$arg_rate default_rate=2r/d timezone=Asia/Shanghai;
throttle plan;
HTTP
    my $admitted = sub {
        [ map { $nginx->admitted(9, $_) } '/?daily', '/?rate=5r/month' ]
    };
    is_deeply $admitted->(), [ 2, 5 ], 'both quotas';
    $clock->advance(3600);
    is_deeply $admitted->(), [ 2, 0 ], 'a new day';
    $clock->advance(86_400);
    is_deeply $admitted->(), [ 2, 5 ], 'a new month';
    $nginx->stop;
};

subtest "the machine's own time zone plays no part" => sub {
    local $ENV{TZ} = 'Asia/Kathmandu';
    my $nginx = start_nginx(http => <<'HTTP');
throttle_fixed_window hourly rate=1r/h;
throttle hourly;
throttle_headers hourly;
add_header X-Local-Time $time_iso8601;
HTTP
    my $before   = time;
    my $response = $nginx->get('/');
    my ($wait)   = $response->header('RateLimit') =~ /;t=(\d+)/;
    like $response->header('X-Local-Time'), qr/\+05:45$/, 'nginx runs at +05:45';

    # The slack is for the clock to tick between the two readings.
    my $past_the_hour = ($before + $wait + 60) % 3600 - 60;
    cmp_ok abs $past_the_hour, '<=', 60, 'the window ends on the hour of UTC';
    $nginx->stop;
};

done_testing;

//! Where fixed windows end.
#![cfg(test)]

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use throttle_limits::{Calendar, Period};

fn millis(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_millisecond() as u64
}

#[test]
fn windows_follow_the_local_calendar() {
    for (zone, period, now, end) in [
        ("UTC", "d", "2027-03-01T23:59:59.999Z", "2027-03-02T00:00Z"),
        ("UTC", "week", "2027-01-02T10:00Z", "2027-01-04T00:00Z"),
        ("UTC", "month", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("UTC", "3month", "2027-11-15T00:00Z", "2028-01-01T00:00Z"),
        ("UTC", "year", "2028-06-01T00:00Z", "2029-01-01T00:00Z"),
        ("asia/shanghai", "d", "2027-01-02T15:59Z", "2027-01-03T00:00+08"),
        ("Asia/Shanghai", "month", "2027-01-31T16:00Z", "2027-03-01T00:00+08"),
        ("Asia/Kolkata", "h", "2027-01-02T10:00Z", "2027-01-02T10:30Z"),
        // Days of 23 and 25 hours, a minute before the repeated hour, and a skipped midnight.
        ("Europe/Berlin", "d", "2025-03-30T00:00+01", "2025-03-31T00:00+02"),
        ("Europe/Berlin", "d", "2025-10-26T00:00+02", "2025-10-27T00:00+01"),
        ("Europe/Berlin", "m", "2025-10-26T02:59:30+02", "2025-10-26T02:00+01"),
        ("America/Santiago", "d", "2025-09-06T12:00-04", "2025-09-07T01:00-03"),
    ] {
        let period = Period::parse(period.as_bytes()).unwrap();
        let found = Calendar::named(zone).unwrap().window_end(period, millis(now));
        assert_eq!(found, millis(end), "{zone} at {now}");
    }
}

#[test]
fn unknown_zones_are_refused() {
    for name in ["", "Mars/Olympus", "../../etc/passwd", "Etc/Unknown"] {
        assert!(Calendar::named(name).is_none(), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_moment_of_a_window_agrees_on_its_end(
        zone in prop::sample::select(&["Europe/Berlin", "America/Havana", "America/Santiago"]),
        period in prop::sample::select(&["s", "10m", "h", "2h", "6h", "d", "week", "month"]),
        change in prop::sample::select(&["2025-10-26T01:00Z", "2025-11-02T05:00Z",
                                         "2025-09-07T04:00Z", "2025-03-30T01:00Z"]),
        shift in 0..14_400_000u64,
    ) {
        let period = Period::parse(period.as_bytes()).unwrap();
        let end_of = |time| Calendar::named(zone).unwrap().window_end(period, time);
        let now = millis(change) - 7_200_000 + shift;
        let end = end_of(now);
        prop_assert!(end > now && end - now <= period.millis() + 25 * 3_600_000);
        prop_assert_eq!(end_of(end - 1), end);
        prop_assert!(end_of(end) > end);
    }
}

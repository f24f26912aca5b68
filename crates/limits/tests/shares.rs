//! Responses that share one bucket, on virtual time.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use throttle_limits::*;

struct Response {
    share: Share,
    sent: u64,
    wakes: Millis,
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn responses_keep_to_the_rate_and_end_together(
        kibibytes in 100..200_000u64,
        count in 1..30u64,
        (length_known, strict) in any::<(bool, bool)>(),
        grain in prop::sample::select(&[1, 4096]),
    ) {
        let (per_second, burst) = (kibibytes << 10, (kibibytes as u32) << 7);
        let rate = Rate::parse_bytes(per_second.to_string().as_bytes()).unwrap();
        let (bucket, length) = (TokenBucket::new(rate, burst), per_second * 120 / count);
        let start = || Response { share: Share::new(rate, burst, strict, 0), sent: 0, wakes: 0 };
        let mut responses: Vec<_> = (0..count).map(|_| start()).collect();
        let (mut stored, mut all_sent, mut ends) = (None, 0, Vec::new());

        while let Some(next) = responses.iter_mut().filter(|it| it.sent < length).min_by_key(|it| it.wakes) {
            let (now, left) = (Now { steady: next.wakes, wall: 0 }, length - next.sent);
            let ready = left.min(2 << 20);
            let total = (length_known || ready == left).then_some(length);
            if let Some(amount) = next.share.due(Progress { sent: next.sent, ready, total, grain }, now.steady) {
                let mut deficit = bucket.settle(stored, now);
                deficit.charge(amount as u32, now);
                stored = Some(deficit.pack());
                let wait = deficit.wait(burst.into(), now);
                next.share.drew(amount, wait, now.steady);
                next.wakes += Share::gather(wait, now.steady);
                continue;
            }
            let size = ready.min(next.share.covered() - next.sent);
            (next.sent, all_sent) = (next.sent + size, all_sent + size);
            prop_assert!(all_sent <= u64::from(burst) + per_second * now.steady / 1000);
            ends.extend((next.sent == length).then_some(now.steady));
        }
        // A response of unknown length may have drawn part of a portion past its end.
        let (most_unused, latest) = if length_known { (0, 120_100) } else { ((per_second / 6).max(128 << 10), 124_000) };
        prop_assert!(responses.iter().all(|it| it.share.unused(it.sent) <= most_unused));
        // The one that found the bucket full has a head start.
        prop_assert!(ends[0] > 60_000, "{ends:?}");
        prop_assert!(ends[1..].iter().all(|end| *end > 90_000), "{ends:?}");
        prop_assert!(ends.iter().all(|end| *end <= latest), "{ends:?}");
    }

    #[test]
    fn a_response_draws_little_more_than_it_can_send(
        mebibytes in 2..1000u64,
        per_millisecond in 10..100_000u64,
    ) {
        let rate = Rate::parse_bytes((mebibytes << 20).to_string().as_bytes()).unwrap();
        let mut share = Share::new(rate, rate.count / 10, false, 0);
        let (mut sent, mut now, mut amount) = (0, 0, 0);
        for _ in 0..100 {
            amount = share.due(Progress { sent, ready: 1 << 40, total: None, grain: 1 }, now).unwrap();
            prop_assert!(amount <= (per_millisecond * 1000 / 6).max(128 << 10));
            share.drew(amount, 0, now);
            (sent, now) = (sent + amount, now + amount.div_ceil(per_millisecond));
        }
        prop_assert!(amount >= (per_millisecond * 1000).min(mebibytes << 20) / 12, "nor much less");
    }
}

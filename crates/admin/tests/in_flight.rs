//! The cap on calls: what counts against it, and which call makes room.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use throttle_admin::api::{Admitted, CallKind, InFlight};

/// A worker's scrapes, on a clock that the test moves. A request's handle is its call's id.
struct Worker {
    calls: InFlight<u64>,
    now: Instant,
    next: u64,
}

impl Worker {
    fn new() -> Self {
        Self { calls: InFlight::default(), now: Instant::now(), next: 1 }
    }

    fn admit(&mut self, client: &str) -> Option<Admitted<u64>> {
        let client = client.parse::<IpAddr>().ok();
        let admitted = self.calls.admit(self.next, CallKind::Scrape, client, self.now).ok()?;
        self.next += 1;
        Some(admitted)
    }

    /// Makes a scrape whose reply is never read. Returns what it evicted, or `None` for a 503.
    fn stall(&mut self, client: &str) -> Option<Option<u64>> {
        let Admitted { id, evicted } = self.admit(client)?;
        self.calls.submitted(id);
        self.calls.answered(id, self.now);
        Some(evicted)
    }

    fn stall_many(&mut self, client: &str, count: usize) {
        for _ in 0..count {
            assert_eq!(self.stall(client), Some(None));
        }
    }
}

#[test]
fn an_unsent_reply_counts_until_its_request_ends() {
    let mut worker = Worker::new();
    worker.stall_many("192.0.2.1", 32);
    assert_eq!(worker.stall("192.0.2.1"), None);
    worker.calls.ended(7);
    assert_eq!(worker.stall("192.0.2.1"), Some(None));
}

#[test]
fn the_same_address_gets_in_after_a_second() {
    let mut worker = Worker::new();
    worker.stall_many("192.0.2.1", 32);
    worker.now += Duration::from_millis(999);
    assert_eq!(worker.stall("192.0.2.1"), None);
    worker.now += Duration::from_millis(1);
    assert_eq!(worker.stall("192.0.2.1"), Some(Some(1)));
}

#[test]
fn another_address_gets_in_at_once_but_not_one_of_the_same_ipv6_subnet() {
    let mut worker = Worker::new();
    worker.stall_many("2001:db8::1", 32);
    assert_eq!(worker.stall("2001:db8::2"), None);
    assert_eq!(worker.stall("192.0.2.1"), Some(Some(1)));
}

#[test]
fn a_flood_evicts_its_own_calls_and_not_a_slow_readers() {
    let mut worker = Worker::new();
    worker.stall_many("192.0.2.1", 1);
    worker.stall_many("192.0.2.66", 31);
    for oldest in 2..200 {
        worker.now += Duration::from_secs(1);
        assert_eq!(worker.stall("192.0.2.66"), Some(Some(oldest)));
    }
}

#[test]
fn a_stalled_upload_makes_room_only_for_another_address() {
    let mut worker = Worker::new();
    assert!((0..32).all(|_| worker.admit("192.0.2.66").is_some()));
    worker.now += Duration::from_secs(30);
    assert_eq!(worker.stall("192.0.2.66"), None);
    assert_eq!(worker.stall("192.0.2.1"), Some(Some(1)));
}

#[test]
fn a_call_whose_client_left_counts_until_the_thread_has_answered() {
    let mut worker = Worker::new();
    for id in 1..=32 {
        assert!(worker.admit("192.0.2.66").is_some());
        worker.calls.submitted(id);
        worker.calls.ended(id);
    }
    assert_eq!(worker.stall("192.0.2.1"), None);
    assert_eq!(worker.calls.answered(1, worker.now), None);
    assert_eq!(worker.stall("192.0.2.1"), Some(None));
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Receiving,
    Working,
    Sending,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// A handle is a pointer in nginx, so one that is returned after its request ended is a crash.
    #[test]
    fn the_cap_holds_and_only_live_requests_are_returned(
        steps in prop::collection::vec((0..8u8, any::<usize>()), 0..600),
    ) {
        let mut worker = Worker::new();
        let (mut live, mut abandoned) = (BTreeMap::new(), Vec::new());
        for (action, pick) in steps {
            worker.now += Duration::from_millis(20);
            let chosen = live.iter().map(|(id, stage)| (*id, *stage)).nth(pick % 32);
            match (action, chosen) {
                (0..=2, _) => {
                    let Some(admitted) = worker.admit(&format!("192.0.2.{}", pick % 3)) else {
                        prop_assert_eq!(live.len() + abandoned.len(), 32);
                        continue;
                    };
                    if let Some(id) = admitted.evicted {
                        prop_assert!(live.remove(&id).is_some_and(|stage| stage != Stage::Working));
                        worker.calls.ended(id);
                    }
                    live.insert(admitted.id, Stage::Receiving);
                }
                (3..=5, Some((id, Stage::Receiving))) => {
                    worker.calls.submitted(id);
                    live.insert(id, Stage::Working);
                }
                (3..=5, Some((id, Stage::Working))) => {
                    prop_assert_eq!(worker.calls.answered(id, worker.now), Some(id));
                    live.insert(id, Stage::Sending);
                }
                (6, Some((id, stage))) => {
                    worker.calls.ended(id);
                    live.remove(&id);
                    if stage == Stage::Working {
                        abandoned.push(id);
                    }
                }
                _ => {
                    if let Some(id) = abandoned.pop() {
                        prop_assert_eq!(worker.calls.answered(id, worker.now), None);
                    }
                }
            }
            prop_assert!(live.len() + abandoned.len() <= 32);
        }
    }
}

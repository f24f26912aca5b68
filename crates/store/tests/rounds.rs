//! How a worker learns that a queue needs a look, and how much looking that takes.
#![cfg(test)]

mod support;

use std::collections::{BTreeMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::*;
use throttle_store::*;

#[test]
fn an_ordinary_round_visits_few_queues_and_comes_to_each_in_turn() {
    let mut visits: BTreeMap<u32, u32> = (0..30_000).map(|key| (key, 0)).collect();
    let mut rounds = Rounds::default();
    for _ in 0..30_000 / 16 {
        let mut count = 0;
        let delay = rounds.step(&mut visits, || false, |_, it| (*it, count) = (*it + 1, count + 1));
        assert_eq!((count, delay), (16, 250));
    }
    assert!(visits.values().all(|count| *count == 1));
}

#[test]
fn wakeups_that_find_a_socket_full_are_sent_again() {
    let first = zone(4 << 20);
    let [holder, waiter] = [(); 2].map(|()| first.handle().unwrap());
    for worker in [&holder, &waiter] {
        worker.open_wakeup_socket(|| ()).unwrap();
    }
    let space = first.key_space(b"slots", None);
    let keys: HashSet<_> = (0..5000u32).map(|key| space.fingerprint(&key.to_le_bytes())).collect();
    for key in &keys {
        let waiting = |since| Waiting { count: 1, first: since, last: since };
        assert!(holder.join_queue(*key, 2, (0, 1), waiting(1), at(0)));
        assert!(waiter.join_queue(*key, 2, (0, 2), waiting(2), at(0)));
        holder.leave_queue(*key, 0, Waiting::default(), at(0));
    }

    let mut woken = HashSet::new();
    waiter.receive_wakeups(|key| _ = woken.insert(key));
    assert!(woken.len() < keys.len());
    for _ in 0..5 {
        holder.retry_wakeups(0);
        waiter.receive_wakeups(|key| _ = woken.insert(key));
    }
    assert!(woken == keys);
    assert!(!holder.retry_wakeups(0));

    for key in &keys {
        holder.forget(*key);
    }
    assert!(holder.retry_wakeups(0) && holder.retry_wakeups(4999));
    assert!(!holder.retry_wakeups(5000), "a worker that reads no wakeups is given up");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 50,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_sweep_visits_every_queue_in_small_steps_while_others_come_and_go(
        count in 0..3000u32,
        rounds_before in 0..20,
        changes in prop::collection::vec(0..3000u32, 20),
    ) {
        let mut queues: BTreeMap<u32, bool> = (0..count).map(|key| (2 * key, false)).collect();
        let mut rounds = Rounds::default();
        for _ in 0..rounds_before {
            rounds.step(&mut queues, || false, |_, _| ());
        }
        for change in changes {
            let mut visited = 0;
            let delay = rounds.step(&mut queues, || true, |_, it| (*it, visited) = (true, visited + 1));
            prop_assert!(visited <= 256);
            if delay > 1 {
                break;
            }
            queues.remove(&(2 * change));
            queues.insert(2 * change + 1, true);
        }
        prop_assert!(queues.values().all(|is_visited| *is_visited));
    }
}

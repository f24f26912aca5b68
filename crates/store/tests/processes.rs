//! Real processes on one zone, some of them killed.
#![cfg(test)]
#![allow(unsafe_code)]

mod support;

use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use limits::RuleKind;
use support::*;
use throttle_store::*;

struct Worker(libc::pid_t);

impl Worker {
    fn fork(zone: &Zone, work: impl FnOnce()) -> Self {
        // SAFETY: the child runs only `work`, and glibc's allocator survives a fork.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(60);
                    let outcome = catch_unwind(AssertUnwindSafe(|| zone.join().map(|()| work())));
                    libc::_exit(i32::from(!matches!(outcome, Ok(Ok(())))))
                }
                pid => {
                    assert!(pid > 0);
                    Self(pid)
                }
            }
        }
    }

    fn kill(&self) {
        // SAFETY: the pid is our own child's, which has not been reaped.
        assert_eq!(unsafe { libc::kill(self.0, libc::SIGKILL) }, 0);
    }

    fn status(self) -> i32 {
        let mut status = 0;
        // SAFETY: the call only fills `status`.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        status
    }
}

#[test]
fn a_lock_waits_for_its_live_owner_and_passes_on_from_a_dead_one() {
    let zone = zone(1 << 20);
    let rule = Rule::new(&zone, "a", RuleKind::TokenBucket, "5r/h");
    rule.ask(1, 2, 0);
    let (mut locked, mut tell) = pipe().unwrap();
    let owner = Worker::fork(&zone, || {
        let hang = || {
            tell.write_all(b"!").unwrap();
            loop {
                thread::park();
            }
        };
        decide::<1>(&mut [rule.claim(1)], hang);
    });
    locked.read_exact(&mut [0]).unwrap();

    let (killing, killed) = channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(300));
            killing.send(()).unwrap();
            owner.kill();
        });
        // The owner is not reaped until afterwards, so its pid still answers.
        assert_eq!(rule.ask(1, 1, 0).remaining, 2);
        assert!(killed.try_recv().is_ok(), "took the lock from a live owner");
    });
    assert_eq!(owner.status(), libc::SIGKILL);
}

#[test]
fn counts_are_exact_while_workers_grow_the_table_in_opposite_orders() {
    let zone = zone(32 << 20);
    let rules = KINDS.map(|kind| Rule::new(&zone, "a", kind, "100r/h"));
    let workers = [[0, 1, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1]].map(|order| {
        Worker::fork(&zone, || {
            for key in (0..3).flat_map(|_| 0..30_000) {
                verdicts(&order.map(|rule| rules[rule].claim(key)), 0);
            }
        })
    });
    assert_eq!(workers.map(Worker::status), [0; 4]);
    assert!(rules.iter().all(|rule| (0..30_000).all(|key| rule.used(key, 0) == 12)));
}

#[test]
fn workers_killed_at_any_moment_harm_no_other_key() {
    let zone = zone(256 << 20);
    let rules = KINDS.map(|kind| Rule::new(&zone, "kept", kind, "100r/h"));
    let churn = KINDS.map(|kind| Rule::new(&zone, "churn", kind, "1r/s"));
    for round in 0..200 {
        let time = u64::from(round / 20) * 1000;
        for key in round * 20..(round + 1) * 20 {
            assert!(rules.iter().all(|rule| rule.ask(key, 7, time).fits()));
        }
        let (mut started, mut tell) = pipe().unwrap();
        let worker = Worker::fork(&zone, || {
            tell.write_all(b"!").unwrap();
            for key in round * 10_000..(round + 1) * 10_000 {
                verdicts(&churn.each_ref().map(|rule| rule.claim(key)), time);
            }
        });
        started.read_exact(&mut [0]).unwrap();
        thread::sleep(Duration::from_micros(u64::from(round) * 7));
        worker.kill();
        worker.status();
    }
    assert!(rules.iter().all(|rule| (0..4000).all(|key| rule.used(key, 9000) == 7)));
}

#[test]
fn workers_killed_while_they_evict_take_no_key_of_a_quiet_rule() {
    let zone = zone(1 << 20);
    let quiet = Rule::new(&zone, "quiet", RuleKind::TokenBucket, "100r/h");
    let floods = KINDS.map(|kind| Rule::new(&zone, "flood", kind, "1r/h"));
    let flood = |key| verdicts(&floods.each_ref().map(|rule| rule.claim(key)), 0);
    (0..10_000).for_each(|key| _ = flood(key));
    for round in 1..=100 {
        let (mut started, mut tell) = pipe().unwrap();
        let worker = Worker::fork(&zone, || {
            tell.write_all(b"!").unwrap();
            (round * 1_000_000..(round + 1) * 1_000_000).for_each(|key| _ = flood(key));
        });
        started.read_exact(&mut [0]).unwrap();
        assert!((round * 50..(round + 1) * 50).all(|key| quiet.ask(key, 7, 0).fits()));
        thread::sleep(Duration::from_micros(u64::from(round) * 13));
        worker.kill();
        worker.status();
    }
    assert!((50..5050).all(|key| quiet.used(key, 0) == 7));
}

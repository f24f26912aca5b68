//! A spinlock that records its owner, so that it outlives the owner's death.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, thread};

use zerocopy::FromBytes;

/// Identifies one thread of one process. A zone never gives the same ticket twice.
pub(crate) type Ticket = NonZeroU32;

/// Tells whether the process that holds a ticket is still running.
pub(crate) trait Liveness {
    fn is_alive(&self, ticket: Ticket) -> bool;
}

/// How many times a waiter spins before it yields. An owner that takes longer has lost its
/// processor.
const SPINS: u32 = if cfg!(loom) { 1 } else { 200 };

/// The round at which a waiter starts to sleep. An owner that takes so long has been stopped.
const YIELDS: u32 = 1000;

#[derive(Debug, Default, FromBytes)]
pub(crate) struct Lock(AtomicU32);

impl Lock {
    #[cfg(not(all(test, loom)))]
    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        &self.0
    }

    /// Takes the lock, or returns its owner's ticket.
    #[inline(always)]
    pub(crate) fn try_acquire(&self, me: Ticket) -> Result<(), u32> {
        self.word().compare_exchange(0, me.get(), Acquire, Relaxed).map(drop)
    }

    pub(crate) fn acquire(&self, me: Ticket, liveness: &impl Liveness) {
        while self.try_acquire(me).is_err() {
            self.await_release(liveness);
        }
    }

    #[inline(always)]
    pub(crate) fn release(&self) {
        self.word().store(0, Release);
    }

    /// Waits for a live owner to release the lock, or releases it for a dead one.
    #[cold]
    pub(crate) fn await_release(&self, liveness: &impl Liveness) {
        let mut round = 0;
        while let Some(owner) = Ticket::new(self.word().load(Relaxed)) {
            if round >= SPINS && !liveness.is_alive(owner) {
                // Fails if another waiter was first, whose lock it may be by now.
                let _ = self.word().compare_exchange(owner.get(), 0, Release, Relaxed);
            } else {
                pause(round);
            }
            round = round.saturating_add(1);
        }
    }
}

fn pause(round: u32) {
    #[cfg(all(test, loom))]
    loom::thread::yield_now();
    match round {
        ..SPINS => hint::spin_loop(),
        SPINS..YIELDS => thread::yield_now(),
        _ => thread::sleep(Duration::from_micros(200)),
    }
}

#[cfg(test)]
#[cfg(loom)]
mod loom_model {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicBool;

    use super::*;

    const DOOMED: u32 = 9;

    loom::lazy_static! {
        static ref WORD: loom::sync::atomic::AtomicU32 = loom::sync::atomic::AtomicU32::new(0);
    }

    impl Lock {
        /// loom's atomics are not plain bytes, so the model's one lock keeps its word apart.
        pub(super) fn word(&self) -> &loom::sync::atomic::AtomicU32 {
            let _unused = &self.0;
            &WORD
        }
    }

    /// loom fails a run in which two accesses to `guarded` are not ordered.
    #[derive(Default)]
    struct World {
        lock: Lock,
        guarded: UnsafeCell<()>,
        doomed_has_died: AtomicBool,
    }

    impl Liveness for World {
        fn is_alive(&self, ticket: Ticket) -> bool {
            ticket.get() != DOOMED || !self.doomed_has_died.load(Acquire)
        }
    }

    impl World {
        fn enter(&self, ticket: u32) {
            self.lock.acquire(Ticket::new(ticket).unwrap(), self);
            self.guarded.with_mut(|_| ());
            assert_eq!(self.lock.word().load(Relaxed), ticket);
        }

        fn visit(&self, ticket: u32) {
            self.enter(ticket);
            self.lock.release();
        }

        fn die_inside(&self) {
            self.enter(DOOMED);
            self.doomed_has_died.store(true, Release);
        }
    }

    fn race(before: fn(&World), first: fn(&World), second: fn(&World)) {
        loom::model(move || {
            let world = Arc::new(World::default());
            // The word is made before the threads start, so that making it orders nothing.
            world.lock.word();
            before(&world);
            let theirs = world.clone();
            let other = loom::thread::spawn(move || second(&theirs));
            first(&world);
            other.join().unwrap();
        });
    }

    #[test]
    fn live_owners_exclude_each_other() {
        race(|_| (), |world| world.visit(1), |world| world.visit(2));
    }

    #[test]
    fn an_owner_may_die_while_another_waits() {
        race(|_| (), World::die_inside, |world| world.visit(1));
    }

    #[test]
    fn two_waiters_do_not_both_inherit_from_a_dead_owner() {
        race(World::die_inside, |world| world.visit(1), |world| world.visit(2));
    }
}

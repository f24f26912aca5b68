//! How a worker checks its queues for what no wakeup tells it, at a cost that does not grow with
//! them.
//!
//! Two events can free any queue with no wakeup: a process exits, or a rule is changed. Each starts
//! a sweep of all the queues, in small steps. At other times a few are checked in each round, in
//! case a wakeup was lost.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::Ordering::Relaxed;

use limits::{Millis, Now};

use crate::table::zone::Zone;

/// The time between rounds, which bounds how late an exit or a change is noticed.
const BETWEEN_ROUNDS: Millis = 250;

/// Queues checked in an ordinary round.
const ROUND_STEP: usize = 16;

/// Queues checked in one turn of the event loop during a sweep. That takes well under a
/// millisecond.
const SWEEP_STEP: usize = 256;

/// The most new tickets that are looked up at once. Each lookup is a system call.
const TICKET_STEP: u32 = 256;

/// A position among a worker's queues, which are keyed by `K`.
pub struct Rounds<K> {
    /// Where the next step starts. `None` is the beginning.
    next: Option<K>,
    is_sweeping: bool,
}

impl<K> Default for Rounds<K> {
    fn default() -> Self {
        Self { next: None, is_sweeping: false }
    }
}

impl<K: Copy + Ord> Rounds<K> {
    /// The time from the first waiter's arrival to the first step.
    pub const FIRST_DELAY: Millis = BETWEEN_ROUNDS;

    /// Visits the next few queues, and returns the time until the next step.
    ///
    /// `needs_sweep` says whether anything has happened since it was last called. It is not called
    /// during a sweep, so an event in the middle of one gets a whole sweep of its own.
    pub fn step<V>(
        &mut self,
        queues: &mut BTreeMap<K, V>,
        needs_sweep: impl FnOnce() -> bool,
        mut visit: impl FnMut(K, &mut V),
    ) -> Millis {
        if !self.is_sweeping && needs_sweep() {
            *self = Self { next: None, is_sweeping: true };
        }
        let count = if self.is_sweeping { SWEEP_STEP } else { ROUND_STEP };
        let mut ahead = queues.range_mut((self.next.map_or(Unbounded, Included), Unbounded));
        for (key, queue) in ahead.by_ref().take(count) {
            visit(*key, queue);
        }
        self.next = ahead.next().map(|(key, _)| *key);
        self.is_sweeping &= self.next.is_some();
        if self.is_sweeping { 1 } else { BETWEEN_ROUNDS }
    }
}

/// Notices when a process that uses a zone has exited, by watching every ticket of the zone.
pub struct ExitWatch {
    living: Vec<u32>,
    /// Tickets up to this one are in `living`, or known to be gone.
    examined: u32,
    /// How many tickets there were at the last check. A newer one may not show as alive yet.
    issued: u32,
}

impl ExitWatch {
    pub fn new(zone: &Zone) -> Self {
        Self { living: Vec::new(), examined: 0, issued: zone.header().tickets.load(Relaxed) }
    }

    /// Whether it has found a process gone that it had not found before.
    pub fn finds_exit(&mut self, zone: &Zone, now: Now) -> bool {
        let last = self.issued.min(self.examined.saturating_add(TICKET_STEP));
        self.living.extend((self.examined..last).map(|ticket| ticket + 1));
        (self.examined, self.issued) = (last, zone.header().tickets.load(Relaxed));

        let before = self.living.len();
        self.living.retain(|ticket| zone.is_present(*ticket, zone.local(now)));
        self.living.len() < before
    }
}

//! Joining and leaving a key's queue, whose order is kept in [`WaiterCell`]s of the table.

use std::cmp::Reverse;

use limits::Now;

use crate::keys::fingerprint::Fingerprint;
use crate::table::bucket::Cell;
use crate::table::waiters::{PRIORITIES, QueueRank, WaiterCell, Waiting};
use crate::table::zone::Zone;

/// What other workers have left for this one, on one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSignals {
    /// Whether this worker's first waiter may be next.
    pub woken: bool,
    /// For each priority, how many of its newest waiters have lost their places.
    pub displaced: [u32; PRIORITIES],
}

impl Zone {
    /// Takes a place for one more of this worker's waiters, which are then as `waiting` says.
    /// A queue that has `limit` already gives up its newest waiter of a lower priority, if any.
    pub fn join_queue(
        &self,
        key: Fingerprint,
        limit: u32,
        (priority, since): (u8, u64),
        waiting: Waiting,
        now: Now,
    ) -> bool {
        let now = self.local(now);
        let joined = self.with_key(key, |chain, _| {
            let (mut length, mut victim) = (0u32, None::<(Cell, WaiterCell)>);
            let rank = |waiters: WaiterCell| (waiters.priority, Reverse(waiters.waiting.last));
            chain.for_each_waiter_cell(key, now, |cell, waiters, _| {
                length = length.saturating_add(waiters.staying());
                let yields = waiters.priority < priority
                    && waiters.staying() > 0
                    && waiters.displaced < u16::MAX;
                if yields && victim.is_none_or(|(_, victim)| rank(waiters) < rank(victim)) {
                    victim = Some((cell, waiters));
                }
            });
            let victim = if length < limit { None } else { Some(victim?) };
            if let Some((cell, waiters)) = victim {
                WaiterCell { displaced: waiters.displaced + 1, ..waiters }.write(cell);
            }
            // Room may have come since the request was turned down, with nobody yet to wake.
            let placed = chain.publish(key, priority, waiting, now);
            let is_first =
                chain.ahead_of(key, QueueRank { priority, since: Some(since) }, now) == 0;
            let first = is_first.then(|| chain.flag_first_waiter(key, now)).flatten();
            Some((placed, [victim.map(|(_, waiters)| waiters.owner), first]))
        });
        let Some((placed, woken)) = joined.flatten() else { return false };
        woken.into_iter().flatten().for_each(|worker| self.wake(worker, key));
        self.grow();
        placed
    }

    /// Says that fewer of this worker's waiters are left, and wakes whoever is next.
    pub fn leave_queue(&self, key: Fingerprint, priority: u8, waiting: Waiting, now: Now) {
        let next = self.with_key(key, |chain, _| {
            chain.publish(key, priority, waiting, self.local(now));
            chain.give_back_spares();
            chain.flag_first_waiter(key, self.local(now))
        });
        if let Some(worker) = next.flatten() {
            self.wake(worker, key);
        }
    }

    /// Takes the signals that other workers have left for this one on a key. It also frees the
    /// cells of workers that have died.
    pub fn take_queue_signals(&self, key: Fingerprint, now: Now) -> QueueSignals {
        let (now, mut signals) = (self.local(now), QueueSignals::default());
        self.with_key(key, |chain, _| {
            chain.for_each_living(key.of_slots(), || now, |_, _| ());
            // First, since finding a dead worker wakes the others.
            chain.for_each_waiter_cell(key, now, |_, _, _| ());
            chain.for_each_waiter_cell(key, now, |cell, waiters, is_mine| {
                if let Some(displaced) =
                    signals.displaced.get_mut(usize::from(waiters.priority)).filter(|_| is_mine)
                {
                    (signals.woken, *displaced) =
                        (signals.woken | waiters.woken, waiters.displaced.into());
                    WaiterCell {
                        woken: false,
                        displaced: 0,
                        waiting: Waiting { count: waiters.staying(), ..waiters.waiting },
                        ..waiters
                    }
                    .write(cell);
                }
            });
        });
        signals
    }
}

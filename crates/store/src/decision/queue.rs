//! Joining and leaving a key's queue, whose order is kept in [`Row`]s of the table.

use std::cmp::Reverse;

use limits::Now;

use crate::keys::fingerprint::Fingerprint;
use crate::table::bucket::Cell;
use crate::table::waiters::{PRIORITIES, QueueRank, Row, Waiting};
use crate::table::zone::Zone;

/// What other workers have left for this one, on one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSignals {
    /// Its first waiter may be next.
    pub called: bool,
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
            let (mut length, mut victim) = (0u32, None::<(Cell, Row)>);
            let rank = |row: Row| (row.priority, Reverse(row.waiting.last));
            chain.for_each_row(key, now, |cell, row, _| {
                length = length.saturating_add(row.staying());
                let yields =
                    row.priority < priority && row.staying() > 0 && row.displaced < u16::MAX;
                if yields && victim.is_none_or(|(_, victim)| rank(row) < rank(victim)) {
                    victim = Some((cell, row));
                }
            });
            let victim = if length < limit { None } else { Some(victim?) };
            victim.inspect(|(cell, row)| Row { displaced: row.displaced + 1, ..*row }.write(*cell));
            // Room may have come since the request was turned down, with nobody yet to call.
            let placed = chain.publish(key, priority, waiting, now);
            let is_first =
                chain.ahead_of(key, QueueRank { priority, since: Some(since) }, now) == 0;
            let first = is_first.then(|| chain.call_first(key, now)).flatten();
            Some((placed, [victim.map(|(_, row)| row.owner), first]))
        });
        let Some((placed, called)) = joined.flatten() else { return false };
        called.into_iter().flatten().for_each(|worker| self.wake(worker, key));
        self.grow();
        placed
    }

    /// Says that fewer of this worker's waiters are left, and calls whoever is next.
    pub fn leave_queue(&self, key: Fingerprint, priority: u8, waiting: Waiting, now: Now) {
        let next = self.with_key(key, |chain, _| {
            chain.publish(key, priority, waiting, self.local(now));
            chain.give_back_spares();
            chain.call_first(key, self.local(now))
        });
        next.flatten().inspect(|worker| self.wake(*worker, key));
    }

    /// Takes what has been left for this worker. Looking also finds workers that have died.
    pub fn take_queue_signals(&self, key: Fingerprint, now: Now) -> QueueSignals {
        let (now, mut summons) = (self.local(now), QueueSignals::default());
        self.with_key(key, |chain, _| {
            chain.for_each_living(key.of_slots(), || now, |_, _| ());
            // First, since finding a dead worker calls the others.
            chain.for_each_row(key, now, |_, _, _| ());
            chain.for_each_row(key, now, |cell, row, is_mine| {
                if let Some(displaced) =
                    summons.displaced.get_mut(usize::from(row.priority)).filter(|_| is_mine)
                {
                    (summons.called, *displaced) =
                        (summons.called | row.called, row.displaced.into());
                    Row {
                        called: false,
                        displaced: 0,
                        waiting: Waiting { count: row.staying(), ..row.waiting },
                        ..row
                    }
                    .write(cell);
                }
            });
        });
        summons
    }
}

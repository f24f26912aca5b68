//! The order of waiting requests, across workers.
//!
//! A worker keeps its own waiters. For each key and priority it publishes only how many it has,
//! and when the first and last of them came. That tells everyone who is next, and whom a full
//! queue should give up. To call a worker is to set a flag in its cell and ring its bell.

use std::cmp::Reverse;

use limits::Now;

use crate::table::bucket::{Cell, Entry};
use crate::table::chain::Chain;
use crate::table::placement::Placement;
use crate::{Fingerprint, Zone};

pub const PRIORITIES: usize = 4;

/// A request's claim to its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueRank {
    /// Higher goes first.
    pub priority: u8,
    /// When it began to wait, in microseconds on the system's steady clock. `None` for a newcomer.
    pub since: Option<u64>,
}

/// One worker's waiters of one key and priority.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiting {
    pub count: u32,
    pub first: u64,
    pub last: u64,
}

/// What other workers have left for this one, on one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSignals {
    /// Its first waiter may be next.
    pub called: bool,
    /// For each priority, how many of its newest waiters have lost their places.
    pub displaced: [u32; PRIORITIES],
}

/// Times keep their low 48 bits, which is nine years.
const TIME: u64 = (1 << 48) - 1;

/// A cell. It is a ticket of 32 bits, and 144 bits of the rest.
#[derive(Clone, Copy)]
struct Row {
    owner: u32,
    priority: u8,
    called: bool,
    displaced: u16,
    waiting: Waiting,
}

impl Row {
    fn read(cell: Cell<'_>) -> Self {
        let [head, middle, last, ..] = cell.read(false);
        Self {
            owner: head as u32,
            priority: (head >> 32) as u8 % PRIORITIES as u8,
            called: head >> 34 & 1 == 1,
            displaced: (middle >> 48) as u16,
            waiting: Waiting { count: (head >> 35) as u32, first: middle & TIME, last },
        }
    }

    fn entry(self, key: Fingerprint) -> Entry {
        let Waiting { count, first, last } = self.waiting;
        let head = u64::from(self.owner)
            | u64::from(self.priority) << 32
            | u64::from(self.called) << 34
            | u64::from(count) << 35;
        let middle = first & TIME | u64::from(self.displaced) << 48;
        Entry { fingerprint: key.of_waiters(), words: [head, middle, last & TIME, 0, 0, 0, 0] }
    }

    fn write(self, cell: Cell<'_>) {
        cell.update(self.entry(cell.fingerprint()).words, false);
    }

    fn staying(self) -> u32 {
        self.waiting.count.saturating_sub(self.displaced.into())
    }
}

impl<'a> Chain<'a> {
    fn for_each_row(self, key: Fingerprint, now: Now, mut visit: impl FnMut(Cell<'a>, Row, bool)) {
        self.for_each_living(
            key.of_waiters(),
            || now,
            |cell, is_mine| visit(cell, Row::read(cell), is_mine),
        );
    }

    /// How many wait ahead of a request: exactly for a newcomer, and at least for a waiter.
    pub(crate) fn ahead_of(self, key: Fingerprint, seniority: QueueRank, now: Now) -> u32 {
        let mut ahead = 0u32;
        self.for_each_row(key, now, |_, row, _| {
            ahead = ahead.saturating_add(match seniority.since {
                _ if row.priority < seniority.priority => 0,
                Some(since) if row.priority == seniority.priority => {
                    row.staying().min((row.waiting.first < since & TIME).into())
                }
                _ => row.staying(),
            });
        });
        ahead
    }

    /// Flags the worker whose waiter is next, and names it if its bell is yet to be rung.
    pub(crate) fn call_first(self, key: Fingerprint, now: Now) -> Option<u32> {
        let mut best = None::<(Cell, Row)>;
        let rank = |row: Row| (Reverse(row.priority), row.waiting.first);
        self.for_each_row(key, now, |cell, row, _| {
            if row.staying() > 0 && best.is_none_or(|(_, best)| rank(row) < rank(best)) {
                best = Some((cell, row));
            }
        });
        let (cell, row) = best.filter(|(_, row)| !row.called)?;
        Row { called: true, ..row }.write(cell);
        Some(row.owner)
    }

    /// Calls every worker that has waiters. This is rare, so it rings with the lock held.
    pub(crate) fn call_all(self, key: Fingerprint) {
        for cell in self.buckets().flat_map(|bucket| bucket.matching(key.of_waiters())) {
            let row = Row::read(cell);
            Row { called: true, ..row }.write(cell);
            self.zone.wake(row.owner, key);
        }
    }

    fn publish(self, key: Fingerprint, priority: u8, waiting: Waiting, now: Now) -> bool {
        let mut mine = None;
        self.for_each_row(key, now, |cell, row, is_mine| {
            mine = if is_mine && row.priority == priority { Some((cell, row)) } else { mine };
        });
        match mine {
            Some((cell, _)) if waiting.count == 0 => cell.clear_narrow(),
            Some((cell, row)) => Row { waiting, ..row }.write(cell),
            None if waiting.count == 0 => {}
            None => {
                let row = Row {
                    owner: self.zone.ticket().get(),
                    priority,
                    called: false,
                    displaced: 0,
                    waiting,
                };
                return self.insert(row.entry(key), now) != Placement::NoRoom;
            }
        }
        true
    }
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

//! The order of waiting requests, across workers.
//!
//! A worker keeps its own waiters. For each key and priority it publishes only how many it has,
//! and when the first and last of them came. That tells everyone who is next, and whom a full
//! queue should give up. To call a worker is to set a flag in its cell and ring its bell.

use std::cmp::Reverse;

use limits::Now;

use crate::keys::fingerprint::Fingerprint;
use crate::table::bucket::{Cell, Entry};
use crate::table::chain::Chain;
use crate::table::placement::Placement;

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

/// Times keep their low 48 bits, which is nine years.
const TIME: u64 = (1 << 48) - 1;

/// A cell. It is a ticket of 32 bits, and 144 bits of the rest.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) owner: u32,
    pub(crate) priority: u8,
    pub(crate) called: bool,
    pub(crate) displaced: u16,
    pub(crate) waiting: Waiting,
}

impl Row {
    pub(crate) fn read(cell: Cell<'_>) -> Self {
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

    pub(crate) fn write(self, cell: Cell<'_>) {
        cell.update(self.entry(cell.fingerprint()).words, false);
    }

    pub(crate) fn staying(self) -> u32 {
        self.waiting.count.saturating_sub(self.displaced.into())
    }
}

impl<'a> Chain<'a> {
    pub(crate) fn for_each_row(
        self,
        key: Fingerprint,
        now: Now,
        mut visit: impl FnMut(Cell<'a>, Row, bool),
    ) {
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

    pub(crate) fn publish(
        self,
        key: Fingerprint,
        priority: u8,
        waiting: Waiting,
        now: Now,
    ) -> bool {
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

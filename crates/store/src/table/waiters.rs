//! The order of waiting requests, across workers.
//!
//! A worker keeps its own waiters. For each key and priority it publishes only how many it has,
//! and when the first and last of them came. That tells everyone who is next, and whom a full
//! queue should give up. A worker is woken by a flag in its cell and a datagram to its socket.

use std::cmp::Reverse;

use limits::Now;

use crate::keys::fingerprint::Fingerprint;
use crate::table::bucket::{Cell, Entry};
use crate::table::chain::Chain;
use crate::table::placement::Placement;

pub const PRIORITIES: usize = 4;

/// A request's place in the order of a queue.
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

/// The mask of a stored time. Its 48 bits of microseconds last nine years.
const TIME: u64 = (1 << 48) - 1;

/// The cell in which one worker publishes its waiters of one key and priority. It holds a ticket of
/// 32 bits, and 144 bits of the rest.
#[derive(Clone, Copy)]
pub(crate) struct WaiterCell {
    pub(crate) owner: u32,
    pub(crate) priority: u8,
    pub(crate) woken: bool,
    pub(crate) displaced: u16,
    pub(crate) waiting: Waiting,
}

impl WaiterCell {
    pub(crate) fn read(cell: Cell<'_>) -> Self {
        let [head, middle, last, ..] = cell.read(false);
        Self {
            owner: head as u32,
            priority: (head >> 32) as u8 % PRIORITIES as u8,
            woken: head >> 34 & 1 == 1,
            displaced: (middle >> 48) as u16,
            waiting: Waiting { count: (head >> 35) as u32, first: middle & TIME, last },
        }
    }

    fn entry(self, key: Fingerprint) -> Entry {
        let Waiting { count, first, last } = self.waiting;
        let head = u64::from(self.owner)
            | u64::from(self.priority) << 32
            | u64::from(self.woken) << 34
            | u64::from(count) << 35;
        let middle = first & TIME | u64::from(self.displaced) << 48;
        Entry { fingerprint: key.of_waiters(), words: [head, middle, last & TIME, 0, 0, 0, 0] }
    }

    pub(crate) fn write(self, cell: Cell<'_>) {
        cell.update(self.entry(cell.fingerprint()).words, false);
    }

    /// How many of its waiters have not lost their places.
    pub(crate) fn staying(self) -> u32 {
        self.waiting.count.saturating_sub(self.displaced.into())
    }
}

impl<'a> Chain<'a> {
    pub(crate) fn for_each_waiter_cell(
        self,
        key: Fingerprint,
        now: Now,
        mut visit: impl FnMut(Cell<'a>, WaiterCell, bool),
    ) {
        self.for_each_living(
            key.of_waiters(),
            || now,
            |cell, is_mine| visit(cell, WaiterCell::read(cell), is_mine),
        );
    }

    /// How many wait ahead of a request: exactly for a newcomer, and at least for a waiter.
    pub(crate) fn ahead_of(self, key: Fingerprint, rank: QueueRank, now: Now) -> u32 {
        let mut ahead = 0u32;
        self.for_each_waiter_cell(key, now, |_, waiters, _| {
            ahead = ahead.saturating_add(match rank.since {
                _ if waiters.priority < rank.priority => 0,
                Some(since) if waiters.priority == rank.priority => {
                    waiters.staying().min((waiters.waiting.first < since & TIME).into())
                }
                _ => waiters.staying(),
            });
        });
        ahead
    }

    /// Flags the worker whose waiter is next. Returns that worker, unless it was flagged already,
    /// for the caller to wake once the lock is released.
    pub(crate) fn flag_first_waiter(self, key: Fingerprint, now: Now) -> Option<u32> {
        let mut best = None::<(Cell, WaiterCell)>;
        let rank = |waiters: WaiterCell| (Reverse(waiters.priority), waiters.waiting.first);
        self.for_each_waiter_cell(key, now, |cell, waiters, _| {
            if waiters.staying() > 0 && best.is_none_or(|(_, best)| rank(waiters) < rank(best)) {
                best = Some((cell, waiters));
            }
        });
        let (cell, waiters) = best.filter(|(_, waiters)| !waiters.woken)?;
        WaiterCell { woken: true, ..waiters }.write(cell);
        Some(waiters.owner)
    }

    /// Wakes every worker that has waiters for a key. This is rare, so it sends with the lock held.
    pub(crate) fn wake_all_waiters(self, key: Fingerprint) {
        for cell in self.buckets().flat_map(|bucket| bucket.matching(key.of_waiters())) {
            let waiters = WaiterCell::read(cell);
            WaiterCell { woken: true, ..waiters }.write(cell);
            self.zone.wake(waiters.owner, key);
        }
    }

    /// Records this worker's waiters of one priority. Returns false if the zone has no room.
    pub(crate) fn publish(
        self,
        key: Fingerprint,
        priority: u8,
        waiting: Waiting,
        now: Now,
    ) -> bool {
        let mut mine = None;
        self.for_each_waiter_cell(key, now, |cell, waiters, is_mine| {
            mine =
                if is_mine && waiters.priority == priority { Some((cell, waiters)) } else { mine };
        });
        match mine {
            Some((cell, _)) if waiting.count == 0 => cell.clear_narrow(),
            Some((cell, waiters)) => WaiterCell { waiting, ..waiters }.write(cell),
            None if waiting.count == 0 => {}
            None => {
                let waiters = WaiterCell {
                    owner: self.zone.ticket().get(),
                    priority,
                    woken: false,
                    displaced: 0,
                    waiting,
                };
                return self.insert(waiters.entry(key), now) != Placement::NoRoom;
            }
        }
        true
    }
}

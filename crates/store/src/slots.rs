//! Requests in flight.
//!
//! Each worker counts its own in a cell of its own, in the key's chain. So one word changes at
//! a time, and a dead worker's slots come back by dropping its cells.

use std::num::NonZeroU64;

use limits::{Millis, Now};

use crate::bucket::{Cell, Entry};
use crate::chain::Chain;
use crate::placement::Placement;
use crate::spares::Pool;
use crate::{Claim, Fingerprint, Verdict, Zone};

/// Nobody knows when a request will end.
pub(crate) const ESTIMATED_WAIT: Millis = 1000;

/// The first word is the owner's ticket, as in every cell that a worker owns.
fn held(cell: Cell<'_>) -> u64 {
    cell.word(1)
}

impl<'a> Chain<'a> {
    /// The slots that live workers hold of a key, and this worker's cell.
    #[inline(always)]
    pub(crate) fn slots(
        self,
        key: Fingerprint,
        clock: impl Fn() -> Now,
    ) -> (u64, Option<Cell<'a>>) {
        let (mut total, mut mine) = (0u64, None);
        self.for_each_living(key, clock, |cell, is_mine| {
            total = total.saturating_add(held(cell));
            mine = if is_mine { Some(cell) } else { mine };
        });
        (total, mine)
    }

    /// Whether there is a cell for a worker's slots. Only in a full zone does it change the chain.
    fn could_place_slots(self, key: Fingerprint, now: Now) -> bool {
        self.home.vacancy(false).is_some()
            || self.zone.has_spare(Pool::Ordinary)
            || self.make_room(&self.first_slots(key, 0), now).0.is_some()
    }

    #[inline(always)]
    fn first_slots(self, key: Fingerprint, count: u32) -> Entry {
        Entry {
            fingerprint: key,
            words: [self.zone.ticket().get().into(), count.into(), 0, 0, 0, 0, 0],
        }
    }
}

impl Claim<'_> {
    #[inline(always)]
    fn slots_left(self, max: u32, total: u64) -> Option<u32> {
        u64::from(max.checked_sub(self.terms.cost)?).checked_sub(total).map(|left| left as u32)
    }

    /// See [`Claim::pass`].
    #[inline(never)]
    pub(crate) fn pass_slots(
        self,
        max: u32,
        chain: Chain<'_>,
        clock: impl Fn() -> Now,
    ) -> Option<u32> {
        let ((total, mine), cost) = (chain.slots(self.key, clock), self.terms.cost);
        let remaining = self.slots_left(max, total)?;
        match mine {
            Some(cell) => cell.set_word(1, held(cell) + u64::from(cost)),
            None if cost > 0 => {
                chain.home.vacancy(false)?.write(chain.first_slots(self.key, cost), false)
            }
            None => {}
        }
        Some(remaining)
    }

    /// See [`Claim::apply`]. A slot that fits is sure of a cell.
    pub(crate) fn apply_slots(
        self,
        max: u32,
        chain: Chain<'_>,
        may_charge: bool,
        behind: bool,
        now: Now,
    ) -> Verdict {
        let ((total, mine), cost) = (chain.slots(self.key, || now), self.terms.cost);
        let left = self.slots_left(max, total);
        let charge = if may_charge && left.is_some() { cost } else { 0 };
        let placement = match mine {
            Some(cell) => {
                cell.set_word(1, held(cell) + u64::from(charge));
                Placement::Known
            }
            None if charge > 0 => chain.insert(chain.first_slots(self.key, charge), now),
            None if left.is_some() && !chain.could_place_slots(self.key, now) => Placement::NoRoom,
            None => Placement::Known,
        };
        let remaining = u64::from(max - charge).saturating_sub(total) as u32;
        let fits = left.is_some() && placement != Placement::NoRoom;
        let retry_in = NonZeroU64::new(ESTIMATED_WAIT).filter(|_| (behind || !fits) && cost <= max);
        Verdict { fits, placement, remaining, retry_in, ..Verdict::default() }
    }
}

impl Zone {
    /// Gives back slots that this worker holds, and calls whoever is next in the key's queue.
    pub fn release(&self, key: Fingerprint, count: u32, clock: impl Fn() -> Now) {
        let Some(chain) = self.lock_home(key) else { return };
        let (me, mut has_queue) = (self.ticket().get(), false);
        for bucket in chain.buckets() {
            if let Some(cell) = bucket.matching(key).find(|cell| cell.owner() == me) {
                match held(cell).saturating_sub(count.into()) {
                    0 => cell.clear_narrow(),
                    left => cell.set_word(1, left),
                }
            }
            has_queue |= bucket.matching(key.of_waiters()).next().is_some();
        }
        chain.give_back_spares();
        let next = has_queue.then(|| chain.call_first(key, self.local(clock()))).flatten();
        chain.home.lock.release();
        next.inspect(|worker| self.ring(*worker, key));
    }
}

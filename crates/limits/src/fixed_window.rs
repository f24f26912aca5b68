//! The fixed window: a count that ends with a window of the wall clock.

use std::rc::Rc;

use crate::algorithm::low;
use crate::{Algorithm, Calendar, Millis, Now, Packed, Rate, Usage};

/// Workers' clocks differ by a few milliseconds. One that reads further than this before
/// a count began has been set back.
const CLOCK_SKEW: Millis = 1000;

/// At most `rate.count` in each window that `calendar` cuts.
#[derive(Clone, Debug)]
pub struct FixedWindow {
    rate: Rate,
    calendar: Rc<Calendar>,
    /// Stands for the period and the time zone.
    schedule: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tally {
    used: u32,
    /// The schedule that gave `ends`.
    schedule: u32,
    began: Millis,
    ends: Millis,
}

impl FixedWindow {
    pub fn new(rate: Rate, calendar: Rc<Calendar>) -> Self {
        Self { rate, schedule: calendar.id() ^ rate.period.id(), calendar }
    }
}

impl Algorithm for FixedWindow {
    type Usage = Tally;

    #[inline(always)]
    fn capacity(&self) -> u32 {
        self.rate.count
    }

    #[inline(always)]
    fn fresh(&self, now: Now) -> Tally {
        let ends = self.calendar.window_end(self.rate.period, now.wall);
        Tally { used: 0, schedule: self.schedule, began: now.wall, ends }
    }

    #[inline(always)]
    fn is_current(&self, tally: &Tally, now: Now) -> bool {
        tally.schedule == self.schedule
            && now.wall < tally.ends
            && tally.began <= now.wall + CLOCK_SKEW
    }

    #[inline(always)]
    fn adopt(&self, old: Tally, now: Now) -> Tally {
        Tally { used: old.used, ..self.fresh(now) }
    }
}

impl Usage for Tally {
    const WIDE: bool = false;

    #[inline(always)]
    fn drain(&mut self, now: Now) {
        if now.wall >= self.ends {
            self.used = 0;
        }
    }

    #[inline(always)]
    fn used(&self) -> u64 {
        self.used.into()
    }

    #[inline(always)]
    fn charge(&mut self, cost: u32, _: Now) {
        self.used = self.used.saturating_add(cost);
    }

    fn wait(&self, target: u64, now: Now) -> Millis {
        if self.used() <= target { 0 } else { self.ends.saturating_sub(now.wall) }
    }

    fn span(&self) -> Millis {
        self.ends.saturating_sub(self.began)
    }

    #[inline(always)]
    fn pack(&self) -> Packed {
        [u64::from(self.used) | u64::from(self.schedule) << 32, self.ends, self.began, 0, 0, 0, 0]
    }

    #[inline(always)]
    fn unpack([first, ends, began, ..]: Packed) -> Self {
        Self { used: first as u32, schedule: (first >> 32) as u32, began: low(began, 48), ends }
    }
}

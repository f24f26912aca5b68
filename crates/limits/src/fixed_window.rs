//! The fixed window: a count that ends with a window of the wall clock.

use std::rc::Rc;

use crate::algorithm::{is_drained, low, standing_of};
use crate::{Algorithm, Calendar, Millis, Now, Packed, Rate, Standing, Stored, Usage};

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

    /// The length of the window that starts at `end`.
    pub fn length_after(&self, end: Millis) -> Millis {
        self.calendar.end_of(self.rate.period, end) - end
    }

    pub fn schedule(&self) -> u32 {
        self.schedule
    }

    #[inline(always)]
    pub fn window_end(&self, wall: Millis) -> Millis {
        self.calendar.window_end(self.rate.period, wall)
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
        Tally { used: 0, schedule: self.schedule, began: now.wall, ends: self.window_end(now.wall) }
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

    fn resume(&self, standing: Standing, now: Now) -> Tally {
        let fresh = self.fresh(now);
        let ends = if standing.empty_in > 0 { now.wall + standing.empty_in } else { fresh.ends };
        Tally { used: standing.units(), ends, ..fresh }
    }

    fn refund(&self, tally: &mut Tally, units: u32, paid: Now) {
        if self.window_end(paid.wall) == tally.ends {
            tally.used = tally.used.saturating_sub(units);
        }
    }
}

impl Tally {
    /// `began` and `ends` are on the wall clock.
    pub fn new(used: u32, schedule: u32, began: Millis, ends: Millis) -> Self {
        Self { used, schedule, began, ends }
    }
}

impl Usage for Tally {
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
}

impl Stored for Tally {
    const WIDE: bool = false;

    fn standing(self, now: Now) -> Standing {
        standing_of(self, now)
    }

    #[inline(always)]
    fn has_expired(self, now: Now) -> bool {
        is_drained(self, now)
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

//! The sliding window, kept as a count for each tenth of the period.
//!
//! A request is remembered until the whole tenth that holds it has left the window. So no
//! span of the period's length holds more than the count, and capacity returns at most a
//! tenth late. The time of the newest request is exact, and everything returns one period
//! after it.

use crate::algorithm::{COUNT_BITS, STEADY_BITS, low};
use crate::{Algorithm, Millis, Now, Packed, Period, Rate, Usage};

const SLICES: u64 = 10;

/// A window that starts inside one slice ends inside another.
const KEPT: u64 = SLICES + 1;

/// At most `rate.count` in any span of `rate.period`.
#[derive(Clone, Copy, Debug)]
pub struct SlidingWindow {
    pub rate: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slices {
    /// Newest first: `counts[0]` is the slice that holds `newest`.
    counts: [u32; KEPT as usize],
    /// When the key was last charged.
    newest: Millis,
    period: Period,
}

impl Algorithm for SlidingWindow {
    type Usage = Slices;

    #[inline(always)]
    fn capacity(&self) -> u32 {
        self.rate.count
    }

    #[inline(always)]
    fn fresh(&self, now: Now) -> Slices {
        Slices { counts: [0; _], newest: now.steady, period: self.rate.period }
    }

    #[inline(always)]
    fn adopt(&self, slices: &mut Slices, now: Now) {
        if !slices.period.same_length(self.rate.period) {
            let used = slices.used().try_into().unwrap_or(u32::MAX);
            *slices = self.fresh(now);
            slices.charge(used, now);
        }
    }
}

impl Slices {
    #[inline(always)]
    fn slice_of(&self, time: Millis) -> u64 {
        time * SLICES / self.period.millis()
    }

    /// How many slices have begun since the newest request.
    #[inline(always)]
    fn begun(&self, now: Now) -> usize {
        if now.steady <= self.newest {
            return 0;
        }
        (self.slice_of(now.steady) - self.slice_of(self.newest)).min(KEPT) as usize
    }

    #[inline(always)]
    fn empty_at(&self) -> Millis {
        self.newest + self.period.millis()
    }
}

impl Usage for Slices {
    const WIDE: bool = true;

    #[inline(always)]
    fn drain(&mut self, now: Now) {
        if now.steady >= self.empty_at() {
            self.counts = [0; _];
        } else {
            let gone = self.begun(now);
            self.counts.iter_mut().rev().take(gone).for_each(|count| *count = 0);
        }
    }

    #[inline(always)]
    fn used(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }

    #[inline(always)]
    fn charge(&mut self, cost: u32, now: Now) {
        if cost == 0 {
            return;
        }
        if let begun @ 1.. = self.begun(now) {
            // The slices that come round to the front are those that `drain` emptied.
            self.counts.rotate_right(begun);
        }
        self.counts[0] = self.counts[0].saturating_add(cost).min((1 << COUNT_BITS) - 1);
        self.newest = self.newest.max(now.steady);
    }

    fn wait(&self, target: u64, now: Now) -> Millis {
        let (mut used, mut until) = (self.used(), now.steady);
        for (count, slice) in self.counts.iter().rev().zip(self.slice_of(self.newest) + 1..) {
            if used <= target {
                break;
            }
            used -= u64::from(*count);
            until = (slice * self.period.millis()).div_ceil(SLICES).min(self.empty_at());
        }
        until.saturating_sub(now.steady)
    }

    #[inline(always)]
    fn pack(&self) -> Packed {
        let [head, a, b, c, d, e, f, g, h, i, j] = self.counts.map(u64::from);
        let rest = u128::from(self.newest)
            | u128::from(head) << STEADY_BITS
            | u128::from(self.period.pack()) << (STEADY_BITS + COUNT_BITS);
        let (rest_low, rest_high) = (low(rest as u64, 48), (rest >> 48) as u64);
        [a | b << 32, c | d << 32, rest_low, e | f << 32, g | h << 32, rest_high, i | j << 32]
    }

    #[inline(always)]
    fn unpack([ab, cd, rest_low, ef, gh, rest_high, ij]: Packed) -> Self {
        let rest = u128::from(low(rest_low, 48)) | u128::from(rest_high) << 48;
        let head = low((rest >> STEADY_BITS) as u64, COUNT_BITS);
        let counts = [head, ab, ab >> 32, cd, cd >> 32, ef, ef >> 32, gh, gh >> 32, ij, ij >> 32];
        Self {
            counts: counts.map(|count| count as u32),
            newest: low(rest_low, STEADY_BITS),
            period: Period::unpack((rest >> (STEADY_BITS + COUNT_BITS)) as u64),
        }
    }
}

//! The token bucket, kept as the amount that is missing from it.

use crate::algorithm::{COUNT_BITS, STEADY_BITS, low};
use crate::{Algorithm, Millis, Now, Packed, Period, Rate, Usage};

/// Starts with `burst` tokens and refills evenly at `rate`.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    pub rate: Rate,
    pub burst: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deficit {
    /// Missing tokens, times the period in milliseconds. In this unit a millisecond
    /// refills exactly `rate.count`, so nothing is ever rounded.
    level: u128,
    /// When `level` was true.
    at: Millis,
    rate: Rate,
}

impl Algorithm for TokenBucket {
    type Usage = Deficit;

    #[inline(always)]
    fn capacity(&self) -> u32 {
        self.burst
    }

    #[inline(always)]
    fn fresh(&self, now: Now) -> Deficit {
        Deficit { level: 0, at: now.steady, rate: self.rate }
    }

    #[inline(always)]
    fn adopt(&self, deficit: &mut Deficit, _: Now) {
        if !deficit.rate.period.same_length(self.rate.period) {
            let scaled = deficit.level * u128::from(self.rate.period.millis());
            deficit.level = scaled.div_ceil(deficit.token().into());
        }
        deficit.rate = self.rate;
    }
}

impl Deficit {
    /// One token, in the unit of `level`.
    #[inline(always)]
    fn token(&self) -> u64 {
        self.rate.period.millis()
    }
}

impl Usage for Deficit {
    const WIDE: bool = false;

    #[inline(always)]
    fn drain(&mut self, now: Now) {
        // Never moving `at` back keeps a lagging clock from refilling the same span twice.
        if now.steady > self.at {
            let refill = u128::from(now.steady - self.at) * u128::from(self.rate.count);
            self.level = self.level.saturating_sub(refill);
            self.at = now.steady;
        }
    }

    #[inline(always)]
    fn used(&self) -> u64 {
        div_ceil(self.level, self.token())
    }

    #[inline(always)]
    fn charge(&mut self, cost: u32, _: Now) {
        self.level += u128::from(cost) * u128::from(self.token());
    }

    fn wait(&self, target: u64, now: Now) -> Millis {
        match self.level.saturating_sub(u128::from(target) * u128::from(self.token())) {
            0 => 0,
            excess => div_ceil(excess, self.rate.count.max(1).into())
                .saturating_add(self.at.saturating_sub(now.steady)),
        }
    }

    #[inline(always)]
    fn pack(&self) -> Packed {
        let rate = u64::from(self.rate.count) | self.rate.period.pack() << 32;
        let level_high = (self.level >> 64) as u64;
        [self.level as u64, rate, self.at | level_high << STEADY_BITS, 0, 0, 0, 0]
    }

    #[inline(always)]
    fn unpack([level_low, rate, rest, ..]: Packed) -> Self {
        let level_high = low(rest >> STEADY_BITS, 8);
        Self {
            level: u128::from(level_low) | u128::from(level_high) << 64,
            at: low(rest, STEADY_BITS),
            rate: Rate { count: low(rate, COUNT_BITS) as u32, period: Period::unpack(rate >> 32) },
        }
    }
}

/// Saturates. Only a level near 10⁹ tokens a year needs the slow 128-bit division.
#[inline(always)]
fn div_ceil(dividend: u128, divisor: u64) -> u64 {
    match u64::try_from(dividend) {
        Ok(small) => small.div_ceil(divisor),
        Err(_) => dividend.div_ceil(divisor.into()).try_into().unwrap_or(u64::MAX),
    }
}

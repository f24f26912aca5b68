//! How much a response draws from its key's bandwidth, and when.
//!
//! It draws a portion, waits until that is paid for, and sends it. Responses draw in turn, so
//! equal portions are equal shares. Small ones are smooth, and large ones wake a worker less often.

use crate::{Millis, Rate};

/// Larger portions would save nothing more.
const LARGEST: u64 = 16 << 20;

/// The portions of a long response may grow to this...
const THRIFTY: u64 = 128 << 10;

/// ...or until it has this many a second. After a pause of 200 ms, TCP would start slowly again.
const FEWEST: u64 = 6;

/// Among many responses, portions shrink so that each has a turn about this often...
const TURN: Millis = 1000;

/// ...but not below this.
const SMALLEST: u64 = 4 << 10;

/// How far a response has come, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub sent: u64,
    pub ready: u64,
    /// All that it will have sent in the end, if that is known.
    pub total: Option<u64>,
    /// A send that stops short of what is ready may run on to a multiple of this.
    pub grain: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Share {
    free: u64,
    drawn: u64,
    first_portion: u64,
    last_portion: u64,
    /// What the last wait suggests would take one turn.
    turn_portion: u64,
}

impl Share {
    /// The first `free` bytes need no draw. Portions stay within a `burst` that is `strict`.
    pub fn new(rate: Rate, burst: u32, strict: bool, free: u64) -> Self {
        let second = rate.per_second().clamp(1, LARGEST);
        let first_portion = second.min(burst.max(1).into());
        let grown = second.min(THRIFTY).max(LARGEST.min(rate.per_second() / FEWEST));
        let last_portion = if strict { first_portion } else { first_portion.max(grown) };
        Self { free, drawn: 0, first_portion, last_portion, turn_portion: LARGEST }
    }

    /// The bytes from the response's start that may be sent.
    pub fn covered(&self) -> u64 {
        self.free + self.drawn
    }

    /// What to draw before the next send, if anything.
    pub fn due(&self, Progress { sent, ready, total, grain }: Progress) -> Option<u64> {
        let least = (sent + grain.min(ready)).checked_sub(self.covered()).filter(|it| *it > 0)?;
        // A response of unknown length that has come far is likely to go on.
        let expected = total.map_or(self.drawn, |total| total.saturating_sub(self.covered()));
        let wanted = expected.max(sent + ready - self.covered());
        let portion =
            (self.drawn / 8).clamp(self.first_portion, self.last_portion).min(self.turn_portion);
        Some(wanted.min(portion).max(least))
    }

    /// Notes a draw, and the wait that came with it.
    pub fn drew(&mut self, amount: u64, wait: Millis) {
        self.drawn += amount;
        // Scaling alone would keep unequal portions unequal. A fixed step evens them out.
        let step = self.first_portion / 32;
        self.turn_portion = (amount * TURN / wait.max(1) + step).max(SMALLEST);
    }

    /// A long wait from `now`, stretched a little to end together with other responses' waits.
    /// The bucket refills meanwhile, so the rate loses nothing.
    pub fn gather(wait: Millis, now: Millis) -> Millis {
        let grid = 1 << (wait / 8).clamp(1, 64).ilog2();
        (now + wait).next_multiple_of(grid) - now
    }

    /// What was drawn and not sent.
    pub fn unused(&self, sent: u64) -> u64 {
        self.covered().saturating_sub(sent).min(self.drawn)
    }
}

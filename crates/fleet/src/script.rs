//! The Lua scripts that Redis runs.

use limits::{Millis, Now};

/// Times in Redis are milliseconds since 2025, which fit a zone's steady clock.
const EPOCH: Millis = 1_735_689_600_000;

pub struct Script {
    pub source: String,
    pub(crate) hash: String,
}

impl Script {
    pub fn new(source: String) -> Self {
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }

    /// A script that starts by reading the clock, as each of ours does.
    pub(crate) fn timed(body: &str) -> Self {
        Self::new([include_str!("scripts/clock.lua"), body].concat())
    }
}

/// A time on Redis's clock, as the algorithms take it.
pub(crate) fn moment(time: Millis) -> Now {
    Now { steady: time, wall: time + EPOCH }
}

pub(crate) fn from_wall(wall: Millis) -> Millis {
    wall.saturating_sub(EPOCH)
}

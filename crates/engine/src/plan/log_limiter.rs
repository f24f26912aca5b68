//! Keeps a flood of refusals from becoming a flood of log lines.

use std::cell::Cell;

use limits::{Millis, Now};

/// Spaces out one kind of log line in one worker.
#[derive(Default)]
pub struct LogLimiter {
    silent_until: Cell<Millis>,
    left_out: Cell<u64>,
}

impl LogLimiter {
    /// Admits a line if none was admitted in the last `gap`, and says how many were left out since.
    pub fn admit(&self, now: Now, gap: Millis) -> Option<u64> {
        if now.steady < self.silent_until.get() {
            self.left_out.update(|count| count + 1);
            return None;
        }
        self.silent_until.set(now.steady + gap);
        Some(self.left_out.take())
    }
}

//! Periodic work that any worker may do, but only one should.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use limits::{Millis, Now};
use zerocopy::FromBytes;

/// When the work is next due, on the system's steady clock.
#[derive(FromBytes)]
pub(crate) struct Turn(AtomicU64);

impl Turn {
    pub(crate) fn put_off(&self, now: Now, gap: Millis) {
        self.0.store(now.steady + gap, Relaxed);
    }

    pub(crate) fn make_due(&self) {
        self.0.store(0, Relaxed);
    }

    /// Takes the turn if it is due. It returns true to one caller in each `gap`.
    pub(crate) fn take(&self, now: Now, gap: Millis) -> bool {
        let due = self.0.load(Relaxed);
        due <= now.steady
            && self.0.compare_exchange(due, now.steady + gap, Relaxed, Relaxed).is_ok()
    }
}

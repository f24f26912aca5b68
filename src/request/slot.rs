//! A request's concurrency slot, which it gives back however it ends.

use store::{Fingerprint, Metric};

use crate::config::Counts;
use crate::nginx::{OutOfMemory, Request, now};

struct Held<'r> {
    counts: &'r Counts,
    key: Fingerprint,
    count: u32,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.counts.panel.iter().for_each(|panel| panel.lower(Metric::InFlight));
        self.counts.terms.zone.release(self.key, self.count, now);
    }
}

/// On failure the slots are given back at once.
#[inline(never)]
pub fn hold<'r>(
    request: Request<'r>,
    counts: &'r Counts,
    key: Fingerprint,
    count: u32,
) -> Result<(), OutOfMemory> {
    counts.panel.iter().for_each(|panel| panel.count(Metric::InFlight));
    request.own(Held { counts, key, count }).map(drop)
}

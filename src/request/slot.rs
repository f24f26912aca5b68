//! A request's concurrency slot, which it gives back however it ends.

use store::{Fingerprint, Zone};

use crate::nginx::{OutOfMemory, Request, now};

struct Held<'r> {
    zone: &'r Zone,
    key: Fingerprint,
    count: u32,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.zone.release(self.key, self.count, now);
    }
}

/// On failure the slots are given back at once.
#[inline(never)]
pub fn hold<'r>(
    request: Request<'r>,
    zone: &'r Zone,
    key: Fingerprint,
    count: u32,
) -> Result<(), OutOfMemory> {
    request.own(Held { zone, key, count }).map(drop)
}

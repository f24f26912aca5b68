//! The buckets that lengthen chains: the upper half of a zone.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::Zone;
use crate::lock::Lock;

/// What a spare is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Ordinary,
    /// To keep a key that has been refused, or a slot. One spare in sixteen is held back for this,
    /// or a flood would free offenders wherever a few of them share a short chain.
    Offender,
}

/// The lock is taken last and held briefly. A death inside loses at most one bucket.
#[repr(C, align(128))]
pub(crate) struct Spares {
    lock: Lock,
    /// The first bucket that was given back, or zero. Its `next` leads to the others.
    returned: AtomicU32,
    /// How many have ever been handed out. The rest are untouched, and cost no memory.
    touched: AtomicU32,
    in_use: AtomicU32,
}

impl Spares {
    pub(crate) fn in_use(&self) -> u32 {
        self.in_use.load(Relaxed)
    }
}

impl Zone {
    /// The index of an empty, unlinked bucket.
    pub(crate) fn take_spare(&self, need: Need) -> Option<u32> {
        let (spares, all) = (&self.header().spares, self.most_homes());
        if spares.in_use() >= if need == Need::Offender { all } else { all - all / 16 } {
            return None;
        }

        self.holding(&spares.lock, || {
            let returned = spares.returned.load(Relaxed);
            let index = if returned == 0 { all + spares.touched.load(Relaxed) } else { returned };
            let bucket = self.bucket(index)?;
            if returned == 0 {
                spares.touched.fetch_add(1, Relaxed);
            } else {
                spares.returned.store(bucket.next.load(Relaxed), Release);
                bucket.next.store(0, Release);
            }
            spares.in_use.fetch_add(1, Relaxed);
            Some(index)
        })
    }

    /// Takes back an empty bucket that no chain links to any more.
    pub(crate) fn return_spare(&self, index: u32) {
        let (spares, Some(bucket)) = (&self.header().spares, self.bucket(index)) else { return };
        self.holding(&spares.lock, || {
            bucket.next.store(spares.returned.load(Relaxed), Release);
            spares.returned.store(index, Release);
            spares.in_use.store(spares.in_use().saturating_sub(1), Relaxed);
        });
    }
}

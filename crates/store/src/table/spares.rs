//! The buckets that lengthen chains: the upper part of a zone.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use zerocopy::FromBytes;

use crate::memory::lock::Lock;
use crate::table::zone::Zone;

/// One spare in this many is in the reserve.
const RESERVED: u32 = 32;

/// Which spares may be taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pool {
    Ordinary,
    /// Also those that are held back for a new key when no key near it may be evicted.
    Reserve,
}

/// The allocator of spare buckets. Its lock is taken last and held briefly. A process that dies
/// while holding it loses at most one bucket.
#[derive(FromBytes)]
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
    pub(crate) fn has_spare(&self, pool: Pool) -> bool {
        let all = self.bucket_count() - self.most_homes();
        let held_back = if pool == Pool::Reserve { 0 } else { all / RESERVED };
        self.header().spares.in_use() < all - held_back
    }

    /// Takes an empty bucket that is in no chain, and returns its index.
    pub(crate) fn take_spare(&self, pool: Pool) -> Option<u32> {
        let (spares, first) = (&self.header().spares, self.most_homes());
        if !self.has_spare(pool) {
            return None;
        }

        self.holding(&spares.lock, || {
            let returned = spares.returned.load(Relaxed);
            let index = if returned == 0 { first + spares.touched.load(Relaxed) } else { returned };
            let bucket = self.bucket(index).filter(|_| index < self.bucket_count())?;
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

    /// Takes back an empty bucket that is no longer in any chain.
    pub(crate) fn return_spare(&self, index: u32) {
        let (spares, Some(bucket)) = (&self.header().spares, self.bucket(index)) else { return };
        self.holding(&spares.lock, || {
            bucket.next.store(spares.returned.load(Relaxed), Release);
            spares.returned.store(index, Release);
            spares.in_use.store(spares.in_use().saturating_sub(1), Relaxed);
        });
    }
}

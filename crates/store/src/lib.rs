//! What each key has used, in memory that processes share.
//!
//! A [`Zone`] is a hash table of 128-byte buckets. A key's home bucket holds the lock for
//! it, and for the spare buckets chained behind it. The table starts small and splits one
//! home at a time, so live keys stay close together and no request pays for a rehash.
//!
//! A process may be killed at any instruction. Every change is ordered so that what it
//! leaves behind is usable as it is, and its locks pass to the next process that wants them.

mod bucket;
mod chain;
mod claim;
mod decide;
mod fingerprint;
mod lock;
mod placement;
mod region;
mod spares;
mod table;
mod zone;

pub use claim::{Claim, Terms, Verdict};
pub use decide::{decide, decide_alone};
pub use fingerprint::{Fingerprint, KeySpace};
pub use region::Region;
pub use zone::{Zone, ZoneError};

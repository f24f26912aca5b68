//! A zone's hash table: its buckets, how it grows, and what it evicts.

pub(crate) mod bucket;
pub(crate) mod chain;
pub(crate) mod eviction;
pub(crate) mod homes;
pub(crate) mod occupancy;
pub(crate) mod owners;
pub(crate) mod placement;
pub(crate) mod save_state;
pub(crate) mod spares;
pub(crate) mod tags;
pub(crate) mod waiters;
pub(crate) mod wakeups;
pub(crate) mod zone;

//! What a zone records about saving: which counts last, and which copy of the zone saves them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use limits::{Millis, Period};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use zerocopy::FromBytes;

use crate::keys::fingerprint::Fingerprint;
use crate::memory::lock::Lock;
use crate::memory::turn::Turn;
use crate::table::zone::Zone;

/// A count under a period this long outlives a restart. A shorter one soon ends anyway.
const LASTING_PERIOD: Millis = 3_600_000;

/// The zone has had a lasting count, so saves must scan it.
const HAS_LONG_COUNTS: u32 = 1;
/// The file has a key that it should not have, so the next save is a snapshot.
const NEEDS_SNAPSHOT: u32 = 2;
/// A worker that reads files with blocks has used the zone.
const READS_BLOCKS: u32 = 4;

/// The state of saving, in the zone's header.
///
/// Version 0.1.0 shares the first five fields in a binary upgrade, and leaves the rest zero.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Saving {
    pub(crate) turn: Turn,
    pub(crate) mark: AtomicU64,
    /// How many more bytes may be appended. With none, the next save is a snapshot.
    allowance: AtomicU64,
    pub(crate) lock: Lock,
    /// The pid of the master whose copy of the zone has taken over, if any.
    retired: AtomicU32,
    /// The number of the last save that this copy made or merged.
    pub(crate) generation: AtomicU64,
    /// The id of the folder that had the last turn.
    pub(crate) last_folder: AtomicU64,
    flags: AtomicU32,
    /// As `retired`, but it stays through a rollback, until that master has exited.
    pub(crate) successor: AtomicU32,
    /// The pid of a master of version 0.1.0 that shares the zone, and its workers' last ticket.
    pub(crate) version_1_master: AtomicU32,
    pub(crate) version_1_tickets: AtomicU32,
}

pub(crate) fn is_running(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

impl Saving {
    pub(crate) fn succeed(&self, old: &Self) {
        self.mark.store(old.mark.load(Relaxed), Relaxed);
        self.generation.store(old.generation.load(Relaxed), Relaxed);
        self.flags.store(old.flags.load(Relaxed) & HAS_LONG_COUNTS, Relaxed);
        self.version_1_master.store(old.version_1_master.load(Relaxed), Relaxed);
    }

    /// Whether another copy has taken over. A rollback ends that, by ending the new master.
    pub(crate) fn is_retired(&self) -> bool {
        is_running(self.retired.load(Relaxed))
    }

    /// A new worker means that the zone is in service, also after an upgrade is rolled back.
    pub(crate) fn resume(&self) {
        if self.retired.swap(0, Relaxed) != 0 {
            self.turn.make_due();
        }
        self.set(READS_BLOCKS);
    }

    /// Whether a worker that reads files with blocks has used the zone.
    pub(crate) fn reads_blocks(&self) -> bool {
        self.has(READS_BLOCKS)
    }

    pub(crate) fn has_long_counts(&self) -> bool {
        self.has(HAS_LONG_COUNTS)
    }

    /// How many bytes this save may append. None are left for the next until this one succeeds.
    pub(crate) fn take_allowance(&self) -> u64 {
        let needs_snapshot = self.flags.fetch_and(!NEEDS_SNAPSHOT, Relaxed) & NEEDS_SNAPSHOT != 0;
        let allowance = self.allowance.swap(0, Relaxed);
        if needs_snapshot { 0 } else { allowance }
    }

    pub(crate) fn next_generation(&self) -> u64 {
        self.generation.load(Relaxed).saturating_add(1)
    }

    /// Notes a save that succeeded. One that had nothing to write leaves the mark as it was.
    pub(crate) fn record_save(&self, mark: u64, allowance: u64) {
        if self.mark.swap(mark, Relaxed) != mark {
            self.generation.store(self.next_generation(), Relaxed);
        }
        self.allowance.store(allowance, Relaxed);
    }

    #[inline]
    fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    /// Reads first, since requests call it and a write would take the cache line from the others.
    #[inline]
    fn set(&self, flag: u32) {
        if !self.has(flag) {
            self.flags.fetch_or(flag, Relaxed);
        }
    }
}

impl Zone {
    /// Whether counts under that period outlive a restart.
    #[inline]
    pub fn saves_counts_of(period: Period) -> bool {
        period.millis() >= LASTING_PERIOD
    }

    /// Prepares the zone for counts under that period, and says whether they are to be saved.
    /// Until some are, the zone is never scanned and has no file.
    #[inline]
    pub fn expect_counts_of(&self, period: Period) -> bool {
        let is_saved = Self::saves_counts_of(period);
        if is_saved {
            self.expect_long_counts();
        }
        is_saved
    }

    /// The same key, marked to be saved or not by the period that it is about to be counted under.
    #[inline]
    pub fn key_under(&self, key: Fingerprint, period: Period) -> Fingerprint {
        key.with_lasting(self.expect_counts_of(period))
    }

    #[inline]
    pub(crate) fn expect_long_counts(&self) {
        self.header().saving.set(HAS_LONG_COUNTS);
    }

    /// Notes that a key's cell is being rewritten. If the key has moved to a short period, its
    /// last record must leave the file, or a restart would bring that count back.
    #[inline(always)]
    pub fn note_rewrite(&self, old: Fingerprint, new: Fingerprint) {
        if old.is_lasting() && !new.is_lasting() {
            self.mark_for_snapshot();
        }
    }

    /// Makes the next save a snapshot, which is the only kind that leaves a key out.
    pub fn mark_for_snapshot(&self) {
        self.header().saving.set(NEEDS_SNAPSHOT);
    }

    /// Notes that a copy of another size has taken over. This one then only adds to the file what
    /// its remaining workers count.
    pub fn retire(&self) {
        let saving = &self.header().saving;
        saving.retired.store(std::process::id(), Relaxed);
        saving.successor.store(std::process::id(), Relaxed);
    }
}

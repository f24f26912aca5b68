//! Which of a zone's counts are saved, when, and by which copy of the zone.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use limits::{Millis, Now, Period};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::memory::lock::{Lock, Ticket};
use crate::memory::region::is_any_alive;
use crate::memory::turn::Turn;
use crate::{Fingerprint, Folder, Inheritance, Zone};

/// A count under a period this long outlives a restart. A shorter one soon ends anyway.
const LASTING_PERIOD: Millis = 3_600_000;

const BETWEEN_SAVES: Millis = 5000;

/// More than the time between a thread's looks for chores.
const HEAD_START: Millis = 250;

/// The zone has had a lasting count, so saves must scan it.
const HAS_LONG_COUNTS: u32 = 1;
/// The file has a key that it should not have, so the next save is a snapshot.
const NEEDS_SNAPSHOT: u32 = 2;
/// A worker that reads files with blocks has used the zone.
const READS_BLOCKS: u32 = 4;

/// The state of saving, in the zone's header.
///
/// Version 0.1.0 shares the first five fields in a binary upgrade, and leaves the rest zero.
#[repr(C)]
pub(crate) struct Saving {
    turn: Turn,
    pub(super) mark: AtomicU64,
    /// How many more bytes may be appended. With none, the next save is a snapshot.
    allowance: AtomicU64,
    pub(super) lock: Lock,
    /// The pid of the master whose copy of the zone has taken over, if any.
    retired: AtomicU32,
    /// The number of the last save that this copy made or merged.
    pub(super) generation: AtomicU64,
    /// The id of the folder that had the last turn.
    last_folder: AtomicU64,
    flags: AtomicU32,
    /// As `retired`, but it stays through a rollback, until that master has exited.
    successor: AtomicU32,
    /// The pid of a master of version 0.1.0 that shares the zone, and its workers' last ticket.
    version_1_master: AtomicU32,
    version_1_tickets: AtomicU32,
}

fn is_running(pid: u32) -> bool {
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
    pub(super) fn is_retired(&self) -> bool {
        is_running(self.retired.load(Relaxed))
    }

    /// A new worker means that the zone is in service, also after an upgrade is rolled back.
    pub(crate) fn resume(&self) {
        if self.retired.swap(0, Relaxed) != 0 {
            self.turn.make_due();
        }
        self.set(READS_BLOCKS);
    }

    pub(super) fn has_long_counts(&self) -> bool {
        self.has(HAS_LONG_COUNTS)
    }

    /// How many bytes this save may append. None are left for the next until this one succeeds.
    pub(super) fn take_allowance(&self) -> u64 {
        let needs_snapshot = self.flags.fetch_and(!NEEDS_SNAPSHOT, Relaxed) & NEEDS_SNAPSHOT != 0;
        let allowance = self.allowance.swap(0, Relaxed);
        if needs_snapshot { 0 } else { allowance }
    }

    pub(super) fn next_generation(&self) -> u64 {
        self.generation.load(Relaxed).saturating_add(1)
    }

    /// Notes a save that succeeded. One that had nothing to write leaves the mark as it was.
    pub(super) fn record_save(&self, mark: u64, allowance: u64) {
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
    pub(super) fn expect_long_counts(&self) {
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

    /// True for one worker every few seconds, and as soon as an upgrade has been rolled back.
    pub fn is_due_for_saving(&self, folder: &Folder, now: Now) -> bool {
        let saving = &self.header().saving;
        let successor = saving.successor.load(Relaxed);
        if successor != 0 && !is_running(successor) {
            saving.successor.store(0, Relaxed);
            saving.turn.make_due();
        }
        self.take_turn_for(folder, &saving.turn, now, BETWEEN_SAVES)
    }

    /// [`Turn::take`] for a save. After a change of the state path, old and new workers have
    /// different folders. The folder that missed the last turn gets a head start, so they alternate.
    pub(crate) fn take_turn_for(
        &self,
        folder: &Folder,
        turn: &Turn,
        now: Now,
        gap: Millis,
    ) -> bool {
        let last = &self.header().saving.last_folder;
        let has_missed = ![0, folder.id].contains(&last.load(Relaxed));
        let head_start = if has_missed { HEAD_START } else { 0 };
        let is_taken = turn.take(Now { steady: now.steady + head_start, ..now }, gap);
        if is_taken {
            last.store(folder.id, Relaxed);
        }
        is_taken
    }

    /// Notes whether memory that has just been opened comes from version 0.1.0.
    pub fn note_inherited(&self, from: &Inheritance) {
        let saving = &self.header().saving;
        if saving.has(READS_BLOCKS) && !self.has_version_1_users() {
            return;
        }
        saving.version_1_master.store(from.old_master.unwrap_or(0), Relaxed);
        saving.version_1_tickets.store(self.ticket().get() - 1, Relaxed);
        if saving.mark.load(Relaxed) != 0 {
            self.expect_long_counts();
        }
    }

    /// Whether processes of version 0.1.0 share this memory. They would set a file with blocks
    /// aside, so the old formats are written until the last of them has gone.
    pub(crate) fn has_version_1_users(&self) -> bool {
        let saving = &self.header().saving;
        let (master, tickets) = (&saving.version_1_master, &saving.version_1_tickets);
        let any_alive = |last| is_any_alive(&self.region().file, Ticket::MIN, last);
        let remain = is_running(master.load(Relaxed))
            || Ticket::new(tickets.load(Relaxed)).is_some_and(any_alive);
        if !remain {
            master.store(0, Relaxed);
            tickets.store(0, Relaxed);
        }
        remain
    }
}

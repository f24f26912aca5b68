//! The lasting counts of a zone: a snapshot, and then the keys that changed.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use limits::{Millis, Now, Packed};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::{Folder, Format, Report, encode};
use crate::bucket::Entry;
use crate::fingerprint::Secret;
use crate::lock::Lock;
use crate::turn::Turn;
use crate::{Fingerprint, Region, Zone, ZoneError};

/// The version also covers the hash and the packing of each kind of usage.
const FORMAT: Format = Format { magic: *b"thrtlcnt", version: 1 };

const BETWEEN_SAVES: Millis = 5000;

/// Changes are appended until they are this much more than the snapshot.
const SLACK: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Record {
    Secret(Secret),
    /// The zone's clock beside the wall clock, which says how long nginx was down.
    Clock {
        steady: Millis,
        wall: Millis,
    },
    Key {
        fingerprint: u64,
        words: Packed,
    },
}

/// In the zone's header.
pub(crate) struct Saving {
    lock: Lock,
    /// The pid of the master whose zone has taken over the file, if any.
    retired: AtomicU32,
    turn: Turn,
    mark: AtomicU64,
    /// How many more bytes may be appended. With none, the next save is a snapshot.
    allowance: AtomicU64,
}

impl Saving {
    pub(crate) fn succeed(&self, old: &Self) {
        self.mark.store(old.mark.load(Relaxed), Relaxed);
    }

    /// A binary upgrade may be given up, which ends the new master.
    fn is_retired(&self) -> bool {
        Pid::from_raw(self.retired.load(Relaxed) as i32)
            .is_some_and(|master| test_kill_process(master) != Err(Errno::SRCH))
    }

    /// A new worker means that the zone is in service, also after an upgrade is rolled back.
    pub(crate) fn resume(&self) {
        self.retired.store(0, Relaxed);
    }
}

fn file_name(zone: &str) -> String {
    format!("{zone}.counts")
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = Option<Record>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| {
            let (record, rest) = postcard::take_from_bytes(std::mem::take(&mut bytes)).ok()?;
            bytes = rest;
            Some(record)
        })
    })
}

struct Summary {
    secret: Secret,
    clock: Now,
    keys: u64,
}

fn summarise(bytes: &[u8]) -> Option<Summary> {
    let (mut secret, mut clock, mut keys) = (None, None, 0);
    for record in records(bytes) {
        match record? {
            Record::Secret(words) => secret = Some(words),
            Record::Clock { steady, wall } => clock = Some(Now { steady, wall }),
            Record::Key { .. } => keys += 1,
        }
    }
    Some(Summary { secret: secret?, clock: clock?, keys })
}

impl Zone {
    /// Lays out a zone in fresh memory, with the counts that the folder has for it.
    pub fn load(
        region: Region,
        name: &str,
        folder: &Folder,
        now: Now,
        report: Report<'_>,
    ) -> Result<Self, ZoneError> {
        let parse = |bytes: Vec<u8>| Some((summarise(&bytes)?, bytes));
        let Some(((summary, bytes), mark)) =
            folder.load(&file_name(name), FORMAT, parse, report)?
        else {
            return Self::create(region, now);
        };

        // No period is longer than a year, so a wall clock that is far off need not age the zone's.
        let downtime = now.wall.saturating_sub(summary.clock.wall).min(400 * 86_400_000);
        let origin = now.steady.wrapping_sub(summary.clock.steady).wrapping_sub(downtime);
        let zone = Self::lay_out(region, summary.secret, origin)?;
        zone.header().saving.mark.store(mark, Relaxed);
        zone.expect_keys(summary.keys / 2);
        for record in records(&bytes).flatten() {
            if let Record::Key { fingerprint, words } = record {
                zone.restore(
                    Entry { fingerprint: Fingerprint::untagged(fingerprint), words },
                    zone.local(now),
                );
            }
        }
        Ok(zone)
    }

    /// Leaves the file to the zone that succeeds this one.
    pub fn retire(&self) {
        self.header().saving.retired.store(std::process::id(), Relaxed);
    }

    /// True for one worker every few seconds.
    pub fn is_due_for_saving(&self, now: Now) -> bool {
        self.header().saving.turn.take(now, BETWEEN_SAVES)
    }

    /// Makes the next save a snapshot, which is the only kind that leaves a key out.
    pub fn mark_for_snapshot(&self) {
        let saving = &self.header().saving;
        self.holding(&saving.lock, || saving.allowance.store(0, Relaxed));
    }

    /// Writes the lasting counts that have changed. It blocks.
    pub fn save(
        &self,
        name: &str,
        folder: &Folder,
        now: Now,
        report: Report<'_>,
    ) -> io::Result<()> {
        let (saving, name) = (&self.header().saving, file_name(name));
        self.holding(&saving.lock, || {
            if saving.is_retired() {
                return Ok(());
            }
            // Keys are marked as they are collected. If this save fails or dies, the next has
            // no allowance and collects them all.
            let (allowance, mark) = (saving.allowance.swap(0, Relaxed), saving.mark.load(Relaxed));
            let mut saved = None;
            if allowance > 0 {
                let changes = self.collect(false, now)?;
                let mark = folder.append(&name, FORMAT, mark, &changes)?;
                saved = mark.map(|mark| (mark, allowance.saturating_sub(changes.len() as u64)));
            }
            let (mark, allowance) = match saved {
                Some(saved) => saved,
                None => {
                    let all = self.collect(true, now)?;
                    (folder.replace(&name, FORMAT, mark, &all, report)?, all.len() as u64 + SLACK)
                }
            };
            saving.mark.store(mark, Relaxed);
            saving.allowance.store(allowance, Relaxed);
            Ok(())
        })
    }

    /// The records of all lasting keys, or of those that changed. With no change there are none.
    fn collect(&self, all: bool, now: Now) -> io::Result<Vec<u8>> {
        let (now, mut entries) = (self.local(now), Vec::new());
        self.for_each_cell(|cell| {
            if cell.fingerprint().is_lasting() && (all || !cell.fingerprint().is_saved()) {
                cell.mark_saved();
                entries.push(self.export(cell));
            }
        });
        // A change to nothing, as by a refund, must still replace the record before it.
        entries.retain(|entry| !all || !entry.has_expired(now));

        if entries.is_empty() && !all {
            return Ok(Vec::new());
        }

        let secret = all.then(|| Record::Secret(self.secret()));
        let clock = Record::Clock { steady: now.steady, wall: now.wall };
        let keys =
            entries.iter().map(|it| Record::Key { fingerprint: it.fingerprint.0, words: it.words });
        encode(secret.into_iter().chain([clock]).chain(keys))
    }
}

//! Which rule each cell belongs to, and whether its key has used half its limit.
//!
//! A bucket has no bits to spare, so these tags are in an array behind the buckets, one word
//! for each bucket. The lock of the bucket's chain guards that word. A request that passes
//! with over half its limit left never touches it.

use std::sync::atomic::Ordering::Relaxed;

use crate::keys::fingerprint::Fingerprint;
use crate::keys::tag::Tag;
use crate::table::bucket::{Cell, Entry};
use crate::table::chain::Chain;
use crate::table::zone::Zone;

/// Outside a table, a tag travels in the top bits of an entry's third word, which no usage has.
const PACKED_SHIFT: u32 = 48;

impl Zone {
    pub(crate) fn tag(&self, cell: Cell<'_>) -> Tag {
        let word = self.tags_of(cell.bucket()).map_or(0, |word| word.load(Relaxed));
        Tag((word >> (cell.index() * u16::BITS)) as u16)
    }

    pub(crate) fn set_tag(&self, cell: Cell<'_>, tag: Tag) {
        let Some(word) = self.tags_of(cell.bucket()) else { return };
        let (old, shift) = (word.load(Relaxed), cell.index() * u16::BITS);
        let new = old & !(u64::from(u16::MAX) << shift) | u64::from(tag.0) << shift;
        // Sixteen buckets share a pair of cache lines here, so a needless write slows other
        // workers.
        if new != old {
            word.store(new, Relaxed);
        }
    }

    /// A cell's entry, with the tag in its fingerprint.
    pub(crate) fn tagged(&self, cell: Cell<'_>) -> Entry {
        let entry = cell.entry();
        Entry { fingerprint: Fingerprint(entry.fingerprint.0, self.tag(cell)), ..entry }
    }

    /// A cell's entry for a state file or another zone, with the tag packed into its words.
    pub(crate) fn export(&self, cell: Cell<'_>) -> Entry {
        let mut entry = cell.entry();
        entry.words[2] |= u64::from(self.tag(cell).0) << PACKED_SHIFT;
        entry
    }
}

impl Entry {
    /// Undoes [`Zone::export`].
    pub(crate) fn import(mut self) -> Self {
        self.fingerprint.1 = Tag((self.words[2] >> PACKED_SHIFT) as u16);
        self.words[2] &= (1 << PACKED_SHIFT) - 1;
        if self.fingerprint.1.rule().is_none() {
            // The flag makes the key's next request rewrite the whole cell, which tags it.
            // No save misses the key, since a new zone's first save is a snapshot.
            self.fingerprint = self.fingerprint.saved();
        }
        self
    }
}

impl Chain<'_> {
    /// Records whether a key is heavy, if it has a cell.
    pub(crate) fn set_heavy(self, key: Fingerprint, heavy: bool) {
        if let Some(cell) = self.find(key) {
            self.zone.set_tag(cell, key.1.with_heavy(heavy));
        }
    }

    /// Writes an entry and its tag to a cell. The tag goes first, so no entry is seen with
    /// another's.
    pub(crate) fn occupy(self, cell: Cell<'_>, entry: Entry) {
        self.zone.set_tag(cell, entry.fingerprint.1);
        cell.write(entry, entry.fingerprint.is_wide());
    }

    /// Copies before it clears: a death in between leaves a duplicate, which expires unread.
    pub(crate) fn relocate(self, cell: Cell<'_>, vacancy: Cell<'_>) {
        self.occupy(vacancy, self.zone.tagged(cell));
        cell.clear();
    }
}

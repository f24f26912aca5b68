//! Keeping a copy of a list's entries and notes, without its lock.

use std::sync::atomic::AtomicU64;

use super::journal::{Position, Put, Record};
use super::{Header, List, Until};
use crate::keys::entry::Entry;
use crate::memory::region::View;

/// A number that changes whenever the list does.
#[derive(Clone)]
pub struct Revision(View<Header, AtomicU64>);

impl Revision {
    #[inline(always)]
    pub fn read(&self) -> u64 {
        self.0.header().journal.end().0
    }
}

/// A change to apply to a copy of a list.
pub enum ListEvent {
    /// Drop the copy: everything follows.
    Reset,
    /// An entry with its end and note. It may have ended already.
    Put(Entry, Until, String),
    Removed(Entry),
}

impl List {
    pub fn revision(&self) -> Revision {
        Revision(self.view.clone())
    }

    /// Passes each change since the revision `seen` to `tell`, and returns the revision that this
    /// brings the copy up to.
    pub fn follow(&self, seen: u64, mut tell: impl FnMut(ListEvent)) -> u64 {
        let mut position = Position(seen);
        loop {
            if position.generation() != self.end().generation() {
                position = self.end().start();
                tell(ListEvent::Reset);
            }
            for (record, next) in self.records(position) {
                position = next;
                tell(match record {
                    Record::Put(Put { entry, until, note, .. })
                    | Record::Stamped(Put { entry, until, note, .. }, _) => {
                        ListEvent::Put(entry, until, note)
                    }
                    Record::Remove { entry } => ListEvent::Removed(entry),
                });
            }
            // A compaction may have freed the records as they were read.
            if position.generation() == self.end().generation() {
                return position.0;
            }
        }
    }
}

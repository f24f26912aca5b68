//! The charge of a claim, from when it is worked out until it is written.

use limits::{Now, Packed};

use super::claim::Claim;
use crate::table::bucket::{Cell, Entry};
use crate::table::chain::Chain;
use crate::table::placement::Placement;

/// A charge that has been worked out under its chain's lock, and is not yet written.
#[derive(Clone, Copy)]
pub(crate) enum PendingWrite<'a> {
    None,
    /// Only the usage in the key's cell changes. `wide` says whether it takes two cells.
    Update {
        cell: Cell<'a>,
        words: Packed,
        wide: bool,
    },
    /// The key's flags or tag change too.
    Replace(Entry),
    /// The key has no cell yet.
    Insert(Entry),
    /// A shared key's count and debt while Redis is out of reach. No claim is refused for want
    /// of room for these.
    Fallback,
}

impl<'a> PendingWrite<'a> {
    /// Whether it may take a new cell, which can move the other keys of its chain.
    #[inline(always)]
    pub(crate) fn may_add_a_key(&self) -> bool {
        matches!(self, Self::Insert(_) | Self::Fallback)
    }

    /// Reserves a cell for a new key, which is the only part of a charge that can fail. The entry
    /// is written at once, since an empty cell would go to the next key that needs one.
    #[inline(always)]
    pub(crate) fn reserve(&self, chain: Chain<'a>, now: Now) -> Placement {
        match *self {
            // Slots come and go with each request, and need no tag, since they are never evicted.
            Self::Insert(entry) => match chain.home.vacancy(false).filter(|_| entry.fingerprint.is_owned()) {
                Some(cell) => {
                    cell.write(entry, false);
                    Placement::Known
                }
                None => chain.insert(entry, now),
            },
            _ => Placement::Known,
        }
    }

    /// Frees the cell that [`PendingWrite::reserve`] took.
    #[cold]
    pub(crate) fn cancel(self, chain: Chain<'a>) {
        if let Self::Insert(entry) = self
            && let Some(cell) = chain.find_own(entry.fingerprint)
        {
            cell.clear();
            chain.give_back_spares();
        }
    }

    /// Writes the charge of `claim`. With `may_have_moved`, another claim may have changed the
    /// chain since this one was prepared, so its cell is looked up again.
    #[inline(always)]
    pub(crate) fn commit(
        &self,
        claim: &Claim<'a>,
        chain: Chain<'a>,
        may_have_moved: bool,
        now: Now,
    ) {
        match *self {
            Self::Update { cell, words, wide } if !may_have_moved => cell.update(words, wide),
            Self::None | Self::Insert(_) => {}
            Self::Update { words, wide, .. } => match chain.find_own(claim.key) {
                Some(cell) => cell.update(words, wide),
                None => _ = chain.insert(Entry { fingerprint: claim.key, words }, claim.zone.local(now)),
            },
            Self::Replace(entry) => _ = chain.store(entry, claim.zone.local(now)),
            Self::Fallback => claim.commit_fallback(chain, claim.zone.local(now)),
        }
    }
}

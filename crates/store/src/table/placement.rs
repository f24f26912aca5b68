//! Where a new key goes.

use limits::{Now, Stored};

use crate::keys::fingerprint::Fingerprint;
use crate::table::bucket::{Bucket, Cell, Entry};
use crate::table::chain::Chain;
use crate::table::spares::Pool;
use crate::table::zone::Zone;

/// What it took to store a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    /// It had a cell, or needed none.
    #[default]
    Known,
    Added,
    /// The zone was full, and forgot a key: another one, or at worst this one.
    Displacing,
    /// Slots and waiters, which are never dropped, have taken all the room that they may.
    NoRoom,
}

impl Zone {
    /// Changes one value under its lock. `change` is given the time on the zone's clock.
    pub(crate) fn edit<T: Stored + Default, R: Default>(
        &self,
        key: Fingerprint,
        now: Now,
        change: impl FnOnce(&mut T, Now) -> R,
    ) -> R {
        let now = self.local(now);
        self.changing(key, |chain, cell| {
            let mut value = chain.get(key);
            let is_heavy = cell.is_some_and(|cell| self.tag(cell).is_heavy());
            (change(&mut value, now), chain.put(key.with_heavy(is_heavy), value, now))
        })
    }

    /// [`Zone::with_key`] for a change that may add a key, and says if it did.
    #[inline(always)]
    pub(crate) fn changing<R: Default>(
        &self,
        key: Fingerprint,
        change: impl FnOnce(Chain<'_>, Option<Cell<'_>>) -> (R, Placement),
    ) -> R {
        let (result, placement) = self.with_key(key, change).unwrap_or_default();
        if placement != Placement::Known {
            self.grow();
        }
        result
    }
}

impl<'a> Chain<'a> {
    /// Adds an entry that the chain does not hold.
    #[inline(never)]
    pub(crate) fn insert(self, entry: Entry, now: Now) -> Placement {
        let (vacancy, placement) = self.make_room(&entry, now);
        if let Some(vacancy) = vacancy {
            self.occupy(vacancy, entry);
        }
        placement
    }

    /// The key's cell. Of slots, where each worker has a cell, it is this worker's.
    #[inline(never)]
    pub(crate) fn find_own(self, key: Fingerprint) -> Option<Cell<'a>> {
        if !key.is_owned() {
            return self.find(key);
        }
        let mut cells = self.buckets().flat_map(|bucket| bucket.matching(key));
        cells.find(|cell| cell.owner() == self.zone.ticket().get())
    }

    /// Frees the cell that [`Chain::find_own`] finds.
    pub(crate) fn remove_own(self, key: Fingerprint) {
        if let Some(cell) = self.find_own(key) {
            cell.clear();
            self.give_back_spares();
        }
    }

    /// Replaces or adds an entry.
    #[inline(never)]
    pub(crate) fn store(self, entry: Entry, now: Now) -> Placement {
        let Some(cell) = self.find_own(entry.fingerprint) else { return self.insert(entry, now) };
        self.overwrite(cell, entry);
        Placement::Known
    }

    /// Replaces the entry that a key has in `cell`, with its flags and its tag.
    #[inline(always)]
    pub(crate) fn overwrite(self, cell: Cell<'a>, entry: Entry) {
        self.zone.note_rewrite(cell.fingerprint(), entry.fingerprint);
        self.occupy(cell, entry);
    }

    /// What is kept under that fingerprint, or else the default.
    #[inline(always)]
    pub(crate) fn get<T: Stored + Default>(self, key: Fingerprint) -> T {
        self.find(key).map_or_else(T::default, |cell| T::unpack(cell.read(T::WIDE)))
    }

    pub(crate) fn get_live<T: Stored + Default>(self, key: Fingerprint, now: Now) -> T {
        Some(self.get::<T>(key)).filter(|value| !value.has_expired(now)).unwrap_or_default()
    }

    /// Replaces or adds a key's value. An expired value takes no new cell.
    #[inline(always)]
    pub(crate) fn put<T: Stored>(self, key: Fingerprint, value: T, now: Now) -> Placement {
        if value.has_expired(now) && self.find(key).is_none() {
            return Placement::Known;
        }
        self.store(Entry::of(key, value), now)
    }

    /// Finds a vacant cell for an entry. Expired keys make way first, then the chain grows, and
    /// only a zone with no spare left forgets a live key.
    #[inline(always)]
    pub(crate) fn make_room(self, entry: &Entry, now: Now) -> (Option<Cell<'a>>, Placement) {
        let wide = entry.fingerprint.is_wide();
        if let Some(vacancy) = self.home.vacancy(wide) {
            return (Some(vacancy), Placement::Added);
        }
        self.drop_expired(now);
        match self.free_vacancy(wide) {
            Some(vacancy) => (Some(vacancy), Placement::Added),
            None => self.evict_for(entry, now),
        }
    }

    /// Drops the keys that have expired, and the cells of dead workers.
    pub(crate) fn drop_expired(self, now: Now) {
        self.retain(|cell| match cell.fingerprint().is_owned() {
            true => self.keep_if_living(cell, now),
            false => !cell.entry().has_expired(now),
        });
    }

    /// Adds an entry if that needs no eviction, and returns whether it did.
    pub(crate) fn place(self, entry: Entry) -> bool {
        let Some(vacancy) = self.free_vacancy(entry.fingerprint.is_wide()) else { return false };
        self.occupy(vacancy, entry);
        true
    }

    /// A vacant cell in the chain, or in an ordinary spare that is added to it.
    pub(crate) fn free_vacancy(self, wide: bool) -> Option<Cell<'a>> {
        (self.buckets().find_map(|bucket| bucket.vacancy(wide)))
            .or_else(|| self.join_two_vacancies())
            .or_else(|| self.lengthen(Pool::Ordinary)?.vacancy(wide))
    }

    /// A narrow cell in the spare behind the home, which is added if there is none. It moves no key.
    /// Slots come and go with each request, and so skip the search for expired keys.
    #[inline(never)]
    pub(crate) fn vacancy_in_first_spare(self) -> Option<Cell<'a>> {
        self.buckets().nth(1).or_else(|| self.lengthen(Pool::Ordinary))?.vacancy(false)
    }

    /// Frees a pair of cells, where each vacant cell has a narrow entry beside it.
    pub(crate) fn join_two_vacancies(self) -> Option<Cell<'a>> {
        let mut vacancies = self.buckets().flat_map(Bucket::vacant);
        let (first, second) = (vacancies.next()?, vacancies.next()?);
        self.relocate(second.partner(), first);
        self.buckets().find_map(|bucket| bucket.vacancy(true))
    }
}

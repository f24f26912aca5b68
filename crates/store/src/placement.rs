//! Where a new key goes, and what a full zone forgets for it.

use std::sync::atomic::Ordering::Relaxed;

use limits::{Now, Stored};

use crate::bucket::{Bucket, Cell, Entry};
use crate::chain::Chain;
use crate::spares::Need;
use crate::{Fingerprint, Zone};

/// What it took to store a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// It had a cell, or needed none.
    #[default]
    Known,
    Added,
    /// The zone was full, and forgot another key for it.
    Displacing,
    /// The zone is full of slots and waiters, which are never dropped.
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
        self.changing(key, |chain, _| {
            let mut value = chain.get(key);
            (change(&mut value, now), chain.put(key, value, now))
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
        let (vacancy, placement) = self.make_room(entry.fingerprint, now);
        vacancy.inspect(|cell| cell.write(entry, entry.fingerprint.is_wide()));
        placement
    }

    /// What is kept under that fingerprint, or else the default.
    #[inline(always)]
    pub(crate) fn get<T: Stored + Default>(self, key: Fingerprint) -> T {
        self.find(key).map_or_else(T::default, |cell| T::unpack(cell.read(T::WIDE)))
    }

    pub(crate) fn get_live<T: Stored + Default>(self, key: Fingerprint, now: Now) -> T {
        Some(self.get::<T>(key)).filter(|value| !value.has_expired(now)).unwrap_or_default()
    }

    /// Replaces or adds a key's value. One that is as good as none takes no new cell.
    #[inline(always)]
    pub(crate) fn put<T: Stored>(self, key: Fingerprint, value: T, now: Now) -> Placement {
        let entry = Entry { fingerprint: key, words: value.pack() };
        match self.find(key) {
            Some(cell) => cell.write(entry, T::WIDE),
            None if value.has_expired(now) => {}
            None => return self.insert(entry, now),
        }
        Placement::Known
    }

    /// Expired keys make way first, then the chain grows, and only a zone with no spare left
    /// forgets a live key.
    #[inline(always)]
    pub(crate) fn make_room(self, key: Fingerprint, now: Now) -> (Option<Cell<'a>>, Placement) {
        let (wide, mut placement) = (key.is_wide(), Placement::Added);
        if let Some(vacancy) = self.home.vacancy(wide) {
            return (Some(vacancy), placement);
        }

        self.retain(|cell| match cell.fingerprint().is_owned() {
            true => self.keep_if_living(cell, now),
            false => !cell.entry().has_expired(now),
        });
        loop {
            if let Some(vacancy) = self.free_vacancy(wide) {
                return (Some(vacancy), placement);
            }
            let victim = self.least_needed(key, now);
            if victim.is_some_and(|it| !it.fingerprint().was_refused())
                || self.lengthen(Need::Offender).is_none()
            {
                let Some(victim) = victim else { return (None, Placement::NoRoom) };
                victim.clear();
                self.zone.header().forgotten.fetch_add(1, Relaxed);
                placement = Placement::Displacing;
            }
        }
    }

    /// Adds an entry, if that costs no other its place.
    pub(crate) fn place(self, entry: Entry) -> bool {
        let wide = entry.fingerprint.is_wide();
        self.free_vacancy(wide).map(|cell| cell.write(entry, wide)).is_some()
    }

    fn free_vacancy(self, wide: bool) -> Option<Cell<'a>> {
        (self.buckets().find_map(|bucket| bucket.vacancy(wide)))
            .or_else(|| self.join_two_vacancies())
            .or_else(|| self.lengthen(Need::Ordinary)?.vacancy(wide))
    }

    /// Frees a pair of cells, where each vacant cell has a narrow entry beside it.
    fn join_two_vacancies(self) -> Option<Cell<'a>> {
        let mut vacancies = self.buckets().flat_map(Bucket::vacant);
        let (first, second) = (vacancies.next()?, vacancies.next()?);
        second.partner().move_to(first);
        self.buckets().find_map(|bucket| bucket.vacancy(true))
    }

    /// Keys never refused go first, the least used first. Among equals the choice varies
    /// with the newcomer, or a flood would always take the place of the key that came last.
    fn least_needed(self, newcomer: Fingerprint, now: Now) -> Option<Cell<'a>> {
        self.occupied().filter(|cell| !cell.fingerprint().is_owned()).min_by_key(|cell| {
            let Entry { fingerprint, words } = cell.entry();
            let standing = fingerprint.kind().map(|kind| kind.standing(words, now));
            (fingerprint.was_refused(), standing, fingerprint.0 ^ newcomer.0)
        })
    }
}

//! Where a new key goes, and what a full zone forgets for it.

use std::sync::atomic::Ordering::Relaxed;

use limits::{Kind, Now};

use crate::Fingerprint;
use crate::bucket::{Bucket, Cell, Entry};
use crate::chain::Chain;
use crate::spares::Need;

impl<'a> Chain<'a> {
    /// Adds a key that the chain does not hold. Expired keys make way first, then the chain
    /// grows, and only a zone with no spare left forgets a live key. Says whether it did.
    #[inline(never)]
    pub(crate) fn insert(self, entry: Entry, now: Now) -> bool {
        let wide = entry.fingerprint.kind().is_some_and(Kind::is_wide);
        if let Some(vacancy) = self.home.vacancy(wide) {
            vacancy.write(entry, wide);
            return false;
        }

        self.retain(|entry| !entry.has_expired(now));
        let mut forgot = false;
        while !self.place(entry)
            && let Some(victim) = self.least_needed(entry.fingerprint, now)
        {
            if !victim.fingerprint().was_refused() || self.lengthen(Need::Offender).is_none() {
                victim.clear();
                self.zone.header().forgotten.fetch_add(1, Relaxed);
                forgot = true;
            }
        }
        forgot
    }

    /// Adds a key, if that costs no other its place.
    pub(crate) fn place(self, entry: Entry) -> bool {
        let wide = entry.fingerprint.kind().is_some_and(Kind::is_wide);
        let vacancy = (self.buckets().find_map(|bucket| bucket.vacancy(wide)))
            .or_else(|| self.join_two_vacancies())
            .or_else(|| self.lengthen(Need::Ordinary)?.vacancy(wide));
        vacancy.map(|cell| cell.write(entry, wide)).is_some()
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
        self.occupied().min_by_key(|cell| {
            let Entry { fingerprint, words } = cell.entry();
            let standing = fingerprint.kind().map(|kind| kind.standing(words, now));
            (fingerprint.was_refused(), standing, fingerprint.0 ^ newcomer.0)
        })
    }
}

//! What a full zone forgets for a new key.
//!
//! [`Occupancy`] says which keys may go. If the new key's chain has none of them, they are
//! evicted from other chains until one of those gives back a spare bucket. A reserve of spares
//! covers a search that finds nothing, so each search can be short.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use limits::Now;

use crate::keys::fingerprint::Fingerprint;
use crate::table::bucket::{Bucket, Cell, Entry};
use crate::table::chain::Chain;
use crate::table::occupancy::{Group, Occupancy, Rank};
use crate::table::placement::Placement;
use crate::table::spares::Pool;

/// How many other chains a new key searches. One of the first few nearly always gives a spare.
const SHORT_SEARCH: u32 = 32;

/// The same once the reserve is empty, for a key whose rule is within its share.
const LONG_SEARCH: u32 = 512;

/// The search for room for one new key, in a zone that has no ordinary spare left.
struct Eviction<'a, 'o> {
    /// The new key's chain, which is locked and has no expired key.
    chain: Chain<'a>,
    key: Fingerprint,
    group: Group,
    occupancy: &'o Occupancy,
    now: Now,
    /// Whether the largest groups give up even the keys that they need most.
    ignores_rank: bool,
    placement: Placement,
}

impl<'a> Chain<'a> {
    /// See [`Chain::make_room`].
    #[cold]
    pub(crate) fn evict_for(self, entry: &Entry, now: Now) -> (Option<Cell<'a>>, Placement) {
        let key = entry.fingerprint;
        let seed = crc32fast::hash(&(key.0 ^ self.zone.forgotten()).to_le_bytes());
        let mut occupancy = self.zone.occupancy.take();
        occupancy.refresh(self.zone, seed, now);
        let (group, placement) = (Group::of(entry), Placement::Added);
        let mut eviction = Eviction {
            chain: self,
            key,
            group,
            occupancy: &occupancy,
            now,
            ignores_rank: false,
            placement,
        };
        let room = (eviction.make_room(seed), eviction.placement);
        self.zone.occupancy.set(occupancy);
        room
    }
}

impl<'a> Eviction<'a, '_> {
    fn make_room(&mut self, seed: u32) -> Option<Cell<'a>> {
        let (chain, wide) = (self.chain, self.key.is_wide());
        while let Some(victim) = self.least_needed(chain) {
            self.evict(victim);
            if let Some(vacancy) = chain.free_vacancy(wide) {
                return Some(vacancy);
            }
        }

        let is_dominant = self.occupancy.is_dominant(self.group);
        let is_urgent = !is_dominant && !chain.zone.has_spare(Pool::Reserve);
        self.reclaim_spares(seed, if is_urgent { LONG_SEARCH } else { SHORT_SEARCH });
        if is_urgent && !chain.zone.has_spare(Pool::Reserve) {
            self.ignores_rank = true;
            self.reclaim_spares(seed, LONG_SEARCH);
        }

        // Slots cannot be evicted later, so past their share they get nothing that others need.
        let is_over_share = is_dominant && self.group == Group::InFlight;
        let pool = if is_over_share { Pool::Ordinary } else { Pool::Reserve };
        if let Some(spare) = chain.lengthen(pool) {
            return spare.vacancy(wide);
        }
        while !is_over_share && let Some(victim) = self.last_resort() {
            self.evict(victim);
            if let Some(vacancy) = chain.free_vacancy(wide) {
                return Some(vacancy);
            }
        }

        if self.key.is_owned() || chain.occupied().all(|cell| cell.fingerprint().is_owned()) {
            self.placement = Placement::NoRoom;
        } else {
            // The new key is the one that is least needed. It tries again at its next request.
            self.count_forgotten();
        }
        None
    }

    fn evict(&mut self, victim: Cell<'_>) {
        victim.clear();
        self.count_forgotten();
    }

    fn count_forgotten(&mut self) {
        self.chain.zone.header().forgotten.fetch_add(1, Relaxed);
        self.placement = Placement::Displacing;
    }

    /// A chain's keys, with the group and rank of each.
    fn ranked(&self, chain: Chain<'a>) -> impl Iterator<Item = (Cell<'a>, Group, Rank)> {
        chain.occupied().filter(|cell| !cell.fingerprint().is_owned()).map(move |cell| {
            let entry = chain.zone.tagged(cell);
            (cell, Group::of(&entry), Rank::of(&entry, self.now))
        })
    }

    fn evictable(&self, chain: Chain<'a>) -> impl Iterator<Item = (Cell<'a>, Group, Rank)> {
        self.ranked(chain).filter(|&(_, group, rank)| {
            let rank = if self.ignores_rank { Rank::default() } else { rank };
            self.occupancy.may_evict(group, rank, self.group)
        })
    }

    /// The chain's evictable key of the lowest rank. Among equals the choice varies with the new
    /// key, or a flood would always take the place of the key that came last.
    fn least_needed(&self, chain: Chain<'a>) -> Option<Cell<'a>> {
        let order =
            |&(cell, _, rank): &(Cell<'_>, Group, Rank)| (rank, cell.fingerprint().0 ^ self.key.0);
        Some(self.evictable(chain).min_by_key(order)?.0)
    }

    /// The victim when even the reserve is empty. It is never from a smaller group than the
    /// new key's, and is not heavy while the new key's group has light keys elsewhere.
    fn last_resort(&self) -> Option<Cell<'a>> {
        let size = |group| self.occupancy.cells(group);
        let keeps_heavy = self.occupancy.keeps_heavy(self.group);
        let candidates = self.ranked(self.chain).filter(|&(_, group, rank)| {
            size(group) >= size(self.group) && !(rank.heavy && keeps_heavy)
        });
        Some(candidates.min_by_key(|&(_, group, rank)| (Reverse(size(group)), rank))?.0)
    }

    /// Shortens other chains until the zone has an ordinary spare, which also refills the reserve.
    fn reclaim_spares(&mut self, seed: u32, most_chains: u32) {
        let zone = self.chain.zone;
        let homes = zone.homes().count().max(1);
        let indexes = (0..most_chains.min(homes)).map(|step| seed.wrapping_add(step) % homes);
        // One spare is for the new key, and one for the reserve.
        let mut wanted = 2;
        for other in indexes.filter_map(|index| zone.chain(index)) {
            if wanted == 0 || zone.has_spare(Pool::Ordinary) {
                return;
            }
            // Waiting for a lock while holding one could deadlock. This also skips the chains
            // that the same request has locked.
            if other.home.next.load(Relaxed) != 0
                && other.home.lock.try_acquire(zone.ticket()).is_ok()
            {
                let length = other.buckets().count();
                other.drop_expired(self.now);
                if other.buckets().count() == length {
                    self.evict_a_bucket(other, length);
                }
                wanted -= u32::from(other.buckets().count() < length);
                other.home.lock.release();
            }
        }
    }

    /// Evicts just enough keys for a chain of `length` buckets to do with one less. If it has
    /// too few that may go, it keeps them all.
    fn evict_a_bucket(&mut self, chain: Chain<'a>, length: usize) {
        let width = |cell: Cell<'_>| 1 + usize::from(cell.is_wide());
        let mut vacant = chain.buckets().flat_map(Bucket::vacant).count();
        if vacant + self.evictable(chain).map(|(cell, ..)| width(cell)).sum::<usize>()
            < Bucket::CELLS
        {
            return;
        }
        while vacant < Bucket::CELLS
            && let Some(victim) = self.least_needed(chain)
        {
            vacant += width(victim);
            self.evict(victim);
        }
        chain.shorten();
        // A wide entry may be left in the last bucket, for want of two vacant cells side by side.
        if chain.buckets().count() == length {
            chain.join_two_vacancies();
            chain.shorten();
        }
    }
}

//! Which rules hold the most of a full zone, and so which keys may be evicted.
//!
//! Each process estimates this from a sample of the table. Nothing is counted as keys come and
//! go, so requests pay nothing for it, and a worker's death leaves no counter wrong.

use std::cmp::Reverse;

use limits::{Millis, Now};

use crate::table::bucket::Entry;
use crate::table::zone::Zone;

/// The homes in a sample. They have about 2,000 cells, which gives a rule's share to within a few
/// percent of the zone.
const SAMPLED_HOMES: u32 = 256;

/// The most cells sampled from one chain, so that a key which many workers hold cannot stand for
/// the whole zone.
const SAMPLED_PER_CHAIN: usize = 32;

/// A sample is taken again after this long, since keys expire.
const SAMPLE_LIFE: Millis = 100;

/// It is also taken again after one eviction for this many homes, which is 3% of the keys.
const HOMES_PER_EVICTION: u32 = 4;

/// A search for keys to evict is short only if one cell in this many is a candidate.
const ENOUGH_CELLS: usize = 8;

/// A rule keeps its heavy keys while one of its keys in this many is not heavy. Below that,
/// a new key would not stay long enough to be limited.
const FEWEST_LIGHT: usize = 16;

/// Likewise for refused keys. They give way sooner, since a refusal is cheap to come by.
const FEWEST_UNREFUSED: usize = 4;

/// The keys that share one part of a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    Rule(u16),
    /// Keys without a tag are grouped by their kind and the rate that they record.
    Untagged(u16),
    /// The slots and waiters of all rules. They are never evicted.
    InFlight,
}

/// How much a key is worth keeping within its group. Less orders first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) heavy: bool,
    refused: bool,
    /// The number of bits in the count of units that it has in use.
    magnitude: u8,
}

impl Group {
    pub(crate) fn of(entry: &Entry) -> Self {
        match (entry.fingerprint.kind(), entry.fingerprint.1.rule()) {
            (None, _) => Self::InFlight,
            (_, Some(rule)) => Self::Rule(rule),
            (Some(kind), None) => {
                let settings = kind.settings(entry.words) ^ kind as u64;
                Self::Untagged(crc32fast::hash(&settings.to_le_bytes()) as u16)
            }
        }
    }
}

impl Rank {
    pub(crate) fn of(entry: &Entry, now: Now) -> Self {
        let key = entry.fingerprint;
        let used = key.kind().map_or(0, |kind| kind.standing(entry.words, now).used);
        Self {
            // An open circuit, and an adaptive limit in force, report the most that there is.
            heavy: key.1.is_heavy() || used >= u32::MAX.into(),
            refused: key.was_refused(),
            magnitude: (u64::BITS - used.leading_zeros()) as u8,
        }
    }
}

/// One group's part of a sample.
#[derive(Clone, Copy)]
struct Share {
    group: Group,
    cells: usize,
    /// The highest rank that it gives up. `None` unless it is among the largest groups.
    evictable: Option<Rank>,
}

/// A sample of a full zone.
#[derive(Default)]
pub(crate) struct Occupancy {
    /// In the order of their groups.
    shares: Vec<Share>,
    cells: usize,
    stale_at: Millis,
    /// It is also stale once [`Zone::forgotten`] and `uses` add up to this.
    stale_after: u64,
    uses: u64,
}

impl Occupancy {
    /// Takes a new sample if this one is stale. `seed` picks the homes.
    pub(crate) fn refresh(&mut self, zone: &Zone, seed: u32, now: Now) {
        self.uses += 1;
        if now.steady < self.stale_at && zone.forgotten() + self.uses < self.stale_after {
            return;
        }
        let homes = zone.homes().count();
        let step = homes.div_ceil(SAMPLED_HOMES).max(1);
        let (mut live, mut expired) = (Vec::new(), 0);
        // It takes no locks. A cell that is being written may be misread, which is one wrong
        // sample.
        let chains = (seed % step..homes).step_by(step as usize).filter_map(|at| zone.chain(at));
        for cell in chains.flat_map(|chain| chain.occupied().take(SAMPLED_PER_CHAIN)) {
            let entry = zone.tagged(cell);
            let width = 1 + usize::from(entry.fingerprint.is_wide());
            if !entry.fingerprint.is_owned() && entry.has_expired(now) {
                expired += width;
            } else {
                live.extend(std::iter::repeat_n((Group::of(&entry), Rank::of(&entry, now)), width));
            }
        }
        *self = Self {
            cells: live.len() + expired,
            shares: shares(live, expired),
            stale_at: now.steady.saturating_add(SAMPLE_LIFE),
            stale_after: zone.forgotten() + u64::from(homes / HOMES_PER_EVICTION),
            uses: 0,
        };
    }

    fn share(&self, group: Group) -> Option<&Share> {
        self.shares.get(self.shares.binary_search_by_key(&group, |share| share.group).ok()?)
    }

    /// How many of the sampled cells a group holds.
    pub(crate) fn cells(&self, group: Group) -> usize {
        self.share(group).map_or(0, |share| share.cells)
    }

    /// Whether a group is among the largest, and large enough to make its own room.
    pub(crate) fn is_dominant(&self, group: Group) -> bool {
        self.share(group)
            .is_some_and(|it| it.evictable.is_some() && it.cells * ENOUGH_CELLS >= self.cells)
    }

    /// Whether a group gives up keys, and has enough light ones to keep all that are heavy.
    pub(crate) fn keeps_heavy(&self, group: Group) -> bool {
        self.share(group).and_then(|share| share.evictable).is_some_and(|highest| !highest.heavy)
    }

    /// Whether a key of that `group` and `rank` may be evicted for a key of the `newcomer` group.
    pub(crate) fn may_evict(&self, group: Group, rank: Rank, newcomer: Group) -> bool {
        let evictable = self.share(group).and_then(|share| share.evictable);
        group != Group::InFlight
            && evictable.is_some_and(|highest| rank <= highest)
            && (group == newcomer || !self.is_dominant(newcomer))
    }
}

/// Sums up a sample, and picks the groups that give up keys: the largest, those that are
/// nearly as large, and as many of the next as it takes to have enough candidates.
fn shares(mut live: Vec<(Group, Rank)>, expired: usize) -> Vec<Share> {
    live.sort_unstable();
    let mut groups: Vec<_> = live.chunk_by(|a, b| a.0 == b.0).collect();
    groups.sort_unstable_by_key(|cells| Reverse(cells.len()));
    let largest = groups.first().map_or(0, |cells| cells.len());
    let enough = (live.len() + expired).div_ceil(ENOUGH_CELLS);

    let (mut shares, mut candidates) = (Vec::new(), expired);
    for cells in groups {
        let Some(&(group, _)) = cells.first() else { continue };
        let is_near_largest = cells.len() >= largest - largest / 8;
        let gives = expired < enough && (is_near_largest || candidates < enough);
        let evictable = gives.then(|| highest_evictable(cells));
        shares.push(Share { group, cells: cells.len(), evictable });
        candidates += cells.len();
    }
    shares.sort_unstable_by_key(|share| share.group);
    shares
}

/// A group gives up its lower half, but no heavy or refused key while it has enough others.
fn highest_evictable(sorted: &[(Group, Rank)]) -> Rank {
    let rank_at =
        |part: usize| sorted.get(sorted.len() / part).map_or_else(Rank::default, |it| it.1);
    let sparing_refused = Rank { magnitude: u8::MAX, ..rank_at(FEWEST_UNREFUSED) };
    let sparing_heavy = Rank { magnitude: u8::MAX, refused: true, ..rank_at(FEWEST_LIGHT) };
    rank_at(2).min(sparing_refused).min(sparing_heavy)
}

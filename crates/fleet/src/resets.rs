//! Keys that have been reset through the API. Every node must learn of a reset, or it would restore
//! the count to a Redis that has lost it. Resets travel in the list of overrides.

use ahash::AHashMap;
use limits::{Kind, Lease, Millis, Now};
use store::{Entry, List, ListEvent, Listing, Source, Until, Zone};

use crate::{Client, Failure, Order, Step, Target};

/// The start of a reset's entry. No rule has this name.
const PREFIX: &str = "-/";

/// How long a node may be cut off, and still learn of a reset.
const RESET_LIFE: Millis = 86_400_000;

impl Client {
    /// Empties a key's counters, and gives the entry that tells the other nodes.
    pub fn reset(&mut self, name: u64, now: Now) -> Result<Listing, Failure> {
        let orders = Target::names_of(name).map(|name| Order { name, steps: vec![Step::Reset] });
        let at = self
            .count(&orders)
            .into_iter()
            .try_fold(0, |at, reply| reply.map(|it| it.now.steady.max(at)))?;
        let entry = Entry::Text(format!("{PREFIX}{name:016x}"));
        Ok(Listing {
            entry,
            until: Until(now.wall + RESET_LIFE),
            source: Source::Api,
            note: at.to_string(),
        })
    }
}

/// Drops what the node knew of the keys reset since that `revision`, and returns the new revision.
pub(crate) fn apply_resets(
    overrides: &List,
    revision: u64,
    zones: &[Zone],
    clock: fn() -> Now,
) -> u64 {
    let mut resets = AHashMap::<u64, Millis>::new();
    let revision = overrides.follow(revision, |event| {
        if let ListEvent::Put(Entry::Text(text), _, note) = event
            && let Some(Ok(name)) = text.strip_prefix(PREFIX).map(|it| u64::from_str_radix(it, 16))
        {
            resets.extend(Target::names_of(name).map(|name| (name, note.parse().unwrap_or(0))));
        }
    });
    for zone in zones.iter().filter(|_| !resets.is_empty()) {
        for key in zone.keys_with(Kind::Lease, clock()) {
            zone.with_lease(key, clock(), |lease, _| {
                if resets.get(&lease.address.name).is_some_and(|at| lease.report().at <= *at) {
                    *lease = Lease::default();
                }
            });
        }
    }
    revision
}

//! Keys that have been forgiven. Every node must hear of that, or it would restore their counts
//! to a Redis that has lost them. The word goes round among the live changes.

use ahash::AHashMap;
use limits::{Kind, Lease, Millis, Now};
use store::{Entry, List, ListEvent, Listing, Source, Until, Zone};

use crate::{Client, Failure, Order, Step, Target};

/// No rule has this name.
const PREFIX: &str = "-/";

/// How long a node may be cut off, and still hear.
const NOTICE: Millis = 86_400_000;

impl Client {
    /// Empties a key's counters, and gives the entry that tells the other nodes.
    pub fn forgive(&mut self, name: u64, now: Now) -> Result<Listing, Failure> {
        let orders = Target::names_of(name).map(|name| Order { name, steps: vec![Step::Forgive] });
        let at = self
            .count(&orders)
            .into_iter()
            .try_fold(0, |at, reply| reply.map(|it| it.now.steady.max(at)))?;
        let entry = Entry::Text(format!("{PREFIX}{name:016x}"));
        Ok(Listing {
            entry,
            until: Until(now.wall + NOTICE),
            source: Source::Api,
            note: at.to_string(),
        })
    }
}

/// Drops what the node knew of the keys forgiven since that `pulse`, and gives the new one.
pub(crate) fn heed_pardons(changes: &List, pulse: u64, zones: &[Zone], clock: fn() -> Now) -> u64 {
    let mut pardons = AHashMap::<u64, Millis>::new();
    let pulse = changes.follow(pulse, |news| {
        if let ListEvent::Put(Entry::Text(text), _, note) = news
            && let Some(Ok(name)) = text.strip_prefix(PREFIX).map(|it| u64::from_str_radix(it, 16))
        {
            pardons.extend(Target::names_of(name).map(|name| (name, note.parse().unwrap_or(0))));
        }
    });
    for zone in zones.iter().filter(|_| !pardons.is_empty()) {
        for key in zone.keys_with(Kind::Lease, clock()) {
            zone.with_lease(key, clock(), |lease, _| {
                if pardons.get(&lease.address.name).is_some_and(|at| lease.report().at <= *at) {
                    *lease = Lease::default();
                }
            });
        }
    }
    pulse
}

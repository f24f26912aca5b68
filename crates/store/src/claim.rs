//! One rule's part in a decision, on a chain that is locked.

use std::num::NonZeroU64;
use std::rc::Rc;

use limits::{Algorithm, Kind, Lease, Millis, Now, with_algorithm};

use crate::chain::Chain;
use crate::region::prefetch;
use crate::{Fingerprint, Measure, Placement, QueueRank, Shared, Zone, rates};

/// What a rule allows, and what a request costs.
#[derive(Clone)]
pub struct Terms {
    pub zone: Rc<Zone>,
    pub measure: Measure,
    pub cost: u32,
    /// What each request ahead in the queue costs at least.
    pub usual_cost: u32,
    /// Set if the rule has a queue, in which others may come first. It needs `detailed`.
    pub seniority: Option<QueueRank>,
    /// A dry claim is judged as if all were enforced, and holds back no enforced claim.
    pub dry: bool,
    /// Whether to work out [`Verdict::more_in`] for a claim that fits.
    pub detailed: bool,
    /// Set if the rule is shared. It needs `detailed`.
    pub shared: Option<Shared>,
}

impl Terms {
    /// For a local rule that is enforced and has no queue.
    pub fn plain(zone: Rc<Zone>, measure: Measure, cost: u32) -> Self {
        let (usual_cost, seniority, shared) = (cost, None, None);
        Self { zone, measure, cost, usual_cost, seniority, dry: false, detailed: false, shared }
    }
}

/// What one request asks of one rule.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub terms: &'a Terms,
    pub key: Fingerprint,
}

/// How one rule sees a request, after any charge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub fits: bool,
    /// It fits, and so do the claims that it was decided with.
    pub charged: bool,
    /// It does not fit because others wait ahead of it, whether or not there is room.
    pub behind: bool,
    /// It does not fit yet, because only Redis can say.
    pub pending: bool,
    /// It does not fit, because Redis cannot say.
    pub unreachable: bool,
    /// It is a breaker's one probe.
    pub probe: bool,
    pub placement: Placement,
    pub remaining: u32,
    /// The limit that an adaptive rule had, and otherwise zero.
    pub adapted: u32,
    /// Milliseconds until a claim that does not fit would. `None` if it fits, or never will.
    pub retry_in: Option<NonZeroU64>,
    /// Until `remaining` rises. Zero if it cannot.
    pub more_in: Millis,
}

impl Verdict {
    #[inline(always)]
    pub fn passed(remaining: u32) -> Self {
        Self { fits: true, charged: true, remaining, ..Self::default() }
    }
}

impl Claim<'_> {
    /// Starts to fetch the key's bucket, so that several claims wait for memory together.
    #[inline(always)]
    pub fn prefetch(self) {
        let zone = &*self.terms.zone;
        if let Some(chain) = zone.home_of(self.key, zone.homes()) {
            prefetch(chain.home);
        }
    }

    /// How long until a claim on a rate would fit, if ever. It charges nothing.
    pub fn wait(self, now: Now) -> Option<Millis> {
        let Terms { zone, measure: Measure::Rate(limit), cost, .. } = self.terms else {
            return None;
        };
        let now = zone.local(now);
        zone.with_key(self.key, |_, cell| {
            with_algorithm!(limit, |rule| rule.wait_for(
                &rates::settle(rule, cell, now),
                *cost,
                now
            ))
        })?
    }

    /// Whether the key has use under a longer period that would outlast this `period`.
    pub fn outlasts(self, period: Millis, now: Now) -> bool {
        let Terms { zone, measure: Measure::Rate(limit), .. } = self.terms else { return false };
        let now = zone.local(now);
        let found = zone.with_key(self.key, |chain, cell| {
            let heard = || chain.get::<Lease>(self.key.companion(Kind::Lease)).known(now).empty_in;
            cell.is_some_and(|cell| {
                with_algorithm!(limit, |rule| rates::outlasts(rule, cell, period, now))
            }) || self.terms.shared.is_some() && heard() > period
        });
        found == Some(true)
    }

    /// `now` is on the zone's clock, here and below.
    #[inline(always)]
    fn ahead(self, chain: Chain<'_>, now: Now) -> u32 {
        self.terms.seniority.map_or(0, |seniority| chain.ahead_of(self.key, seniority, now))
    }

    /// What [`Claim::apply`] would say of `fits` and `pending`.
    #[inline(always)]
    pub(crate) fn foresee(self, chain: Chain<'_>, now: Now) -> Verdict {
        let fits = match (&self.terms.measure, &self.terms.shared) {
            (Measure::Rate(limit), None) => {
                let cell = chain.find(self.key);
                with_algorithm!(limit, |rule| rule
                    .remaining_after(&rates::settle(rule, cell, now), self.terms.cost)
                    .is_some())
            }
            _ => return self.apply(chain, false, now),
        };
        Verdict { fits: fits && self.ahead(chain, now) == 0, ..Verdict::default() }
    }

    /// A short cut through [`Claim::apply`] for a key that has room, has not been refused, and
    /// needs no new bucket. It gives what remains, or changes nothing. `clock` is the system's.
    #[inline(always)]
    pub(crate) fn pass(self, chain: Chain<'_>, clock: impl Fn() -> Now) -> Option<u32> {
        match &self.terms.measure {
            _ if self.terms.detailed => None,
            Measure::Adaptive(_) | Measure::Breaker(_) => None,
            Measure::Rate(limit) => {
                with_algorithm!(limit, |rule| self.pass_rate(rule, chain, clock))
            }
            Measure::Slots(max) => self.pass_slots(*max, chain, move || chain.zone.local(clock())),
        }
    }

    /// Judges the claim, and charges it if it fits and the `others_fit`.
    #[inline(never)]
    pub(crate) fn apply(self, chain: Chain<'_>, others_fit: bool, now: Now) -> Verdict {
        let ahead = self.ahead(chain, now);
        let (behind, may_charge) = (ahead > 0, others_fit && ahead == 0);
        let verdict = match (&self.terms.measure, self.terms.shared) {
            (Measure::Rate(limit), None) => {
                with_algorithm!(limit, |rule| self.apply_rate(rule, chain, may_charge, ahead, now))
            }
            (Measure::Rate(limit), Some(shared)) => with_algorithm!(limit, |rule| self
                .apply_shared_rate(rule, shared, chain, may_charge, ahead, now)),
            (Measure::Breaker(breaker), _) => self.apply_breaker(breaker, chain, may_charge, now),
            (Measure::Adaptive(adaptive), _) => {
                let adapted = self.adapted(*adaptive, chain, now);
                Verdict { adapted, ..self.apply_slots(adapted, chain, may_charge, behind, now) }
            }
            (Measure::Slots(max), None) => self.apply_slots(*max, chain, may_charge, behind, now),
            (Measure::Slots(max), Some(shared)) => {
                self.apply_shared_slots(*max, shared, chain, may_charge, behind, now)
            }
        };
        let (fits, remaining) =
            (verdict.fits && !behind, if behind { 0 } else { verdict.remaining });
        Verdict { fits, charged: fits && others_fit, behind, remaining, ..verdict }
    }
}

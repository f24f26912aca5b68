//! One rule's part in a decision, on a chain that is locked.

use std::num::NonZeroU64;
use std::rc::Rc;

use limits::{Algorithm, Limit, Millis, Now, Usage, with_algorithm};

use crate::bucket::{Cell, Entry};
use crate::chain::Chain;
use crate::region::prefetch;
use crate::{Fingerprint, Zone};

/// What a rule allows, and what a request costs.
#[derive(Clone)]
pub struct Terms {
    pub zone: Rc<Zone>,
    pub limit: Limit,
    pub cost: u32,
    /// A dry claim is judged as if all were enforced, and holds back no enforced claim.
    pub dry: bool,
    /// Whether to work out [`Verdict::more_in`] for a claim that fits.
    pub detailed: bool,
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
    /// The key was new to its zone.
    pub added: bool,
    /// The zone was full, and forgot another key for this one.
    pub displaced: bool,
    pub remaining: u32,
    /// Milliseconds until a claim that does not fit would. `None` if it fits, or never will.
    pub retry_in: Option<NonZeroU64>,
    /// Until `remaining` rises. Zero if it cannot.
    pub more_in: Millis,
}

impl Verdict {
    #[inline(always)]
    pub fn passed(remaining: u32) -> Self {
        Self { fits: true, remaining, ..Self::default() }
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

    /// How long until the claim would fit, if ever. It charges nothing.
    pub fn wait(self, now: Now) -> Option<Millis> {
        fn wait<A: Algorithm>(
            rule: &A,
            cell: Option<Cell<'_>>,
            cost: u32,
            now: Now,
        ) -> Option<Millis> {
            rule.wait_for(&rule.settle(cell.map(|cell| cell.read(A::Usage::WIDE)), now), cost, now)
        }
        let Terms { zone, limit, cost, .. } = self.terms;
        zone.with_key(self.key, |_, cell| {
            with_algorithm!(limit, |rule| wait(rule, cell, *cost, zone.local(now)))
        })?
    }

    /// Whether the key has use under other settings that would last longer than `period`.
    pub fn outlasts(self, period: Millis, now: Now) -> bool {
        fn outlasts<A: Algorithm>(rule: &A, cell: Cell<'_>, period: Millis, now: Now) -> bool {
            let mut usage = A::Usage::unpack(cell.read(A::Usage::WIDE));
            usage.drain(now);
            !rule.is_current(&usage, now) && usage.wait(0, now) > period
        }
        let Terms { zone, limit, .. } = self.terms;
        zone.with_key(self.key, |_, cell| {
            cell.is_some_and(|cell| {
                with_algorithm!(limit, |rule| outlasts(rule, cell, period, zone.local(now)))
            })
        }) == Some(true)
    }

    /// `now` is on the zone's clock, here and below.
    #[inline(always)]
    pub(crate) fn fits(self, chain: Chain<'_>, now: Now) -> bool {
        #[inline(always)]
        fn fits<A: Algorithm>(rule: &A, cell: Option<Cell<'_>>, cost: u32, now: Now) -> bool {
            let stored = cell.map(|cell| cell.read(A::Usage::WIDE));
            rule.remaining_after(rule.settle(stored, now).used(), cost).is_some()
        }
        let cell = chain.find(self.key);
        with_algorithm!(&self.terms.limit, |rule| fits(rule, cell, self.terms.cost, now))
    }

    /// A short cut through [`Claim::apply`] for a key that is known, has not been refused,
    /// and has room. It gives what remains, or changes nothing.
    #[inline(always)]
    pub(crate) fn pass(self, chain: Chain<'_>, clock: impl Fn() -> Now) -> Option<u32> {
        #[inline(always)]
        fn pass<A: Algorithm>(rule: &A, cell: Cell<'_>, cost: u32, now: Now) -> Option<u32> {
            let mut usage = A::Usage::unpack(cell.read(A::Usage::WIDE));
            rule.is_current(&usage, now).then_some(())?;
            usage.drain(now);
            let remaining = rule.remaining_after(usage.used(), cost)?;
            usage.charge(cost, now);
            cell.update(usage.pack(), A::Usage::WIDE);
            Some(remaining)
        }
        let cell = (!self.terms.detailed).then(|| chain.find_exactly(self.key))??;
        with_algorithm!(&self.terms.limit, |rule| pass(rule, cell, self.terms.cost, clock()))
    }

    /// Judges the claim, and charges it if it fits and the `others_fit`.
    #[inline(never)]
    pub(crate) fn apply(self, chain: Chain<'_>, others_fit: bool, now: Now) -> Verdict {
        with_algorithm!(&self.terms.limit, |rule| self.apply_as(rule, chain, others_fit, now))
    }

    #[inline(always)]
    fn apply_as<A: Algorithm>(self, rule: &A, chain: Chain, others_fit: bool, now: Now) -> Verdict {
        let (cell, cost) = (chain.find(self.key), self.terms.cost);
        let mut usage = rule.settle(cell.map(|cell| cell.read(A::Usage::WIDE)), now);
        let before = usage.used();
        let fits = rule.remaining_after(before, cost).is_some();
        let charge = if fits && others_fit { cost } else { 0 };
        usage.charge(charge, now);

        // A key is an offender until all that it used has come back.
        let offender = !fits || before > 0 && cell.is_some_and(|it| it.fingerprint().was_refused());
        let entry = Entry { fingerprint: self.key.with_refused(offender), words: usage.pack() };
        let mut displaced = false;
        match cell {
            // Written even when nothing is charged: use under a new period counts from now.
            Some(cell) => cell.write(entry, A::Usage::WIDE),
            None if charge > 0 => displaced = chain.insert(entry, now),
            None => {}
        }

        let remaining = rule.remaining_after(before, charge).unwrap_or(0);
        let wait_for = |cost, wanted: bool| wanted.then(|| rule.wait_for(&usage, cost, now))?;
        Verdict {
            fits,
            added: cell.is_none() && charge > 0,
            displaced,
            remaining,
            retry_in: wait_for(cost, !fits).and_then(NonZeroU64::new),
            more_in: wait_for(remaining + 1, self.terms.detailed).unwrap_or(0),
        }
    }
}

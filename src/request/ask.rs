//! What a request asks of one rule.

use std::borrow::Cow;
use std::cell::Cell;

use fleet::{Manner, Target};
use keeper::Values;
use limits::{Rate, RuleKind, parse_cost};
use store::{Claim, Fingerprint, Key, Seniority, Shared, Terms, Verdict};

use super::asking::Share;
use super::record::{Judgement, Record};
use super::{key, slot};
use crate::config::{Counts, Queue, Stage, Step, Tier};
use crate::nginx::{OutOfMemory, Request, now};

pub struct Ask<'r> {
    pub step: &'r Step,
    key: Fingerprint,
    terms: Cow<'r, Terms>,
    pub shared: Option<Share<'r>>,
    pub rate: Rate,
    pub provisional: bool,
    pub key_was_empty: bool,
    pub tier_was_missing: bool,
    pub verdict: Cell<Verdict>,
}

impl<'r> Ask<'r> {
    /// `None` if the rule does not apply to this request.
    #[inline(always)]
    pub fn of(record: Record<'r>, step: &'r Step, unauthenticated: bool) -> Option<Self> {
        let counts = step.counts.get()?;
        if counts.varies || !counts.is_calm() {
            return Self::on_own_terms(record, step, counts, unauthenticated);
        }
        Some(Self::usual(
            step,
            counts,
            key::fingerprint(record.request, &counts.key, &counts.spaces)?,
        ))
    }

    #[inline(always)]
    pub fn usual(
        step: &'r Step,
        counts: &'r Counts,
        (key, key_was_empty): (Fingerprint, bool),
    ) -> Self {
        Self {
            step,
            key,
            terms: Cow::Borrowed(&counts.terms),
            shared: None,
            rate: step.rule.rate.default,
            provisional: false,
            key_was_empty,
            tier_was_missing: false,
            verdict: Cell::default(),
        }
    }

    #[inline(never)]
    fn on_own_terms(
        record: Record<'r>,
        mut step: &'r Step,
        mut counts: &'r Counts,
        unauthenticated: bool,
    ) -> Option<Self> {
        let (request, rule, scope) = (record.request, &*step.rule, &step.rule.scope);
        let mut key =
            scope.applies_to(request).then(|| key::of(request, scope, unauthenticated))??;
        let key_was_empty = scope.key.value.is_some() && matches!(key, Key::Client(_));
        let name = || scope.naming.get().map_or(0, |naming| naming.name(key));

        // A key's own limit beats its tier, and that beats a live change to the rule.
        let (mut own, mut live) = (Values::default(), Values::default());
        if let Some(changes) =
            counts.watch.as_ref().filter(|it| !it.is_calm()).and_then(|it| it.look())
        {
            live = changes.values(now());
            own = changes
                .has_keys(now())
                .then(|| changes.key_values(name(), now()))
                .flatten()
                .unwrap_or(own);
        }
        if let Some(twin) = step.twin.as_deref().filter(|twin| Some(twin.dry) == live.dry_run) {
            (step, counts) = (twin, twin.counts.get()?);
        }
        let tier = match own.rate {
            _ if own.unlimited => return None,
            Some(rate) => Some(Tier::Rate(rate)),
            None => rule
                .rate
                .variable
                .as_ref()
                .map(|it| rule.tiers.read(it.evaluate(request), rule.kind)),
        };
        let mut rate = match tier {
            Some(Tier::Unlimited) => return None,
            Some(Tier::Rate(rate)) => rate,
            Some(Tier::Missing) | None => live.rate.unwrap_or(rule.rate.default),
        };
        let brought = || rule.kind.parse_burst(rule.burst.variable.as_ref()?.evaluate(request));
        let mut burst = own.burst.or_else(brought).or(live.burst).or(rule.burst.default);
        let mut cost = rule.cost.for_request(request, parse_cost);
        let seniority = rule.queue.as_ref().filter(|_| !step.dry).map(|queue| Seniority {
            priority: queue.priority.for_request(request, Queue::parse_priority),
            since: record.waiter().map(|waiter| waiter.since),
        });

        let mut sharing = rule.sharing.as_ref().map(|sharing| (sharing, name()));
        if rate.count == 0 || burst == Some(0) || matches!(key, Key::Barred) {
            // A claim that cannot fit, so that the other rules see it as any other refusal.
            (key, rate.count, burst, cost, sharing) = (Key::Barred, 0, None, 1, None);
        }
        let (quota, mut key) = (rule.quota(rate, burst, step.dry), counts.spaces.fingerprint(key));
        let tier_was_missing = matches!(tier, Some(Tier::Missing));
        let shared = sharing.and_then(|(sharing, name)| {
            let name = if step.dry { Target::dry(name) } else { name };
            let target = Target { zone: counts.zone_config.index, key, name };
            let manner = if tier_was_missing { Manner::Humble } else { Manner::Plain };
            let (calendar, leases) = (rule.index as u16, sharing.leases);
            Share::new(
                sharing,
                fleet::Ask { target, quota, calendar, cost, leases, manner },
                step.dry,
            )
        });
        let terms = Terms {
            zone: counts.terms.zone.clone(),
            measure: rule.measure(quota),
            cost,
            usual_cost: counts.terms.usual_cost,
            seniority,
            dry: step.dry,
            detailed: step.shown || seniority.is_some() || shared.is_some(),
            shared: shared.as_ref().map(|share| share.source(record, rule)),
        };
        // Under the default's shorter period a long quota would drain at once. One request whose
        // tier went missing must not do that, so it counts apart.
        if tier_was_missing
            && shared.is_none()
            && (Claim { terms: &terms, key }).outlasts(rate.period.millis(), now())
        {
            key = key.beside();
        }
        Some(Self {
            step,
            key,
            terms: Cow::Owned(terms),
            shared,
            rate,
            provisional: key_was_empty && scope.stage == Stage::AfterAuth,
            key_was_empty,
            tier_was_missing,
            verdict: Cell::default(),
        })
    }

    pub fn priority(&self) -> u8 {
        self.terms.seniority.map_or(0, |seniority| seniority.priority)
    }

    /// False where its rule surely has nothing to do later.
    #[inline(always)]
    pub fn may_follow_up(&self) -> bool {
        matches!(self.terms, Cow::Owned(_)) && self.verdict.get().charged
    }

    /// Whether it paces the response, and leaves the request alone.
    pub fn only_paces(&self) -> bool {
        self.step.rule.kind == RuleKind::Bandwidth
            && self.rate.count > 0
            && !matches!(self.terms.shared, Some(Shared::Answer(Verdict { unreachable: true, .. })))
    }

    /// Ties the slots that it was charged, if any, to the request.
    #[inline(always)]
    pub fn hold_slots(&self, request: Request<'r>) -> Result<(), OutOfMemory> {
        match self.step.counts.get() {
            Some(counts) if self.terms.measure.holds_slots() && self.verdict.get().charged => {
                slot::hold(request, counts, self.key, self.terms.cost)
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn claim(&self) -> Claim<'_> {
        Claim { terms: &self.terms, key: self.key }
    }

    #[inline(always)]
    pub fn judgement(&self) -> Judgement<'r> {
        Judgement {
            step: self.step,
            rate: self.rate,
            verdict: self.verdict.get(),
            provisional: self.provisional,
        }
    }
}

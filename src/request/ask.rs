//! What a request asks of one rule.

use std::cell::Cell;
use std::rc::Rc;

use fleet::{Manner, Target};
use keeper::Values;
use limits::{Rate, RuleKind, parse_cost};
use store::{Claim, Fingerprint, Key, Seniority, Shared, Terms, Verdict};

use super::asking::Sharer;
use super::record::{Judgement, Record};
use super::{key, slot};
use crate::config::{Counts, Queue, Stage, Step, Tier};
use crate::nginx::{OutOfMemory, Request, now};

pub struct Ask<'r> {
    pub step: &'r Step,
    pub counts: &'r Counts,
    key: Fingerprint,
    /// Set unless it is on the rule's usual terms.
    pub own: Option<Rc<Own<'r>>>,
    pub key_was_empty: bool,
    pub verdict: Cell<Verdict>,
}

/// Terms that were worked out for one request. Whatever follows it up keeps them.
pub struct Own<'r> {
    pub terms: Terms,
    pub key: Fingerprint,
    pub shared: Option<Sharer<'r>>,
    pub rate: Rate,
    pub provisional: bool,
    pub tier_was_missing: bool,
}

impl Own<'_> {
    pub fn claim(&self) -> Claim<'_> {
        Claim { terms: &self.terms, key: self.key }
    }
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
        Self { step, counts, key, own: None, key_was_empty, verdict: Cell::default() }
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
            Sharer::new(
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
        let provisional = key_was_empty && scope.stage == Stage::AfterAuth;
        let own = Own { terms, key, shared, rate, provisional, tier_was_missing };
        Some(Self { own: Some(own.into()), ..Self::usual(step, counts, (key, key_was_empty)) })
    }

    pub fn priority(&self) -> u8 {
        self.claim().terms.seniority.map_or(0, |seniority| seniority.priority)
    }

    pub fn shared(&self) -> Option<Sharer<'r>> {
        self.own.as_ref()?.shared
    }

    #[inline(always)]
    pub fn is_provisional(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.provisional)
    }

    /// Whether it paces the response, and leaves the request alone.
    #[inline(always)]
    pub fn only_paces(&self) -> bool {
        self.own.as_ref().is_some_and(|own| {
            self.step.rule.kind == RuleKind::Bandwidth
                && own.rate.count > 0
                && !matches!(
                    own.terms.shared,
                    Some(Shared::Answer(Verdict { unreachable: true, .. }))
                )
        })
    }

    /// Ties the slots that it was charged, if any, to the request.
    #[inline(always)]
    pub fn hold_slots(&self, request: Request<'r>) -> Result<(), OutOfMemory> {
        match self.counts.terms.measure.holds_slots() && self.verdict.get().charged {
            true => slot::hold(request, self.counts, self.key, self.claim().terms.cost),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub fn claim(&self) -> Claim<'_> {
        Claim {
            terms: self.own.as_ref().map_or(&self.counts.terms, |own| &own.terms),
            key: self.key,
        }
    }

    #[inline(always)]
    pub fn judgement(&self) -> Judgement<'r> {
        let usual = Judgement::usual(self.step, self.verdict.get());
        self.own.as_ref().map_or(usual, |own| Judgement {
            rate: own.rate,
            provisional: own.provisional,
            ..usual
        })
    }
}

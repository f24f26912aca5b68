//! What a request asks of one rule.

use std::borrow::Cow;
use std::cell::Cell;

use limits::{Rate, parse_cost};
use store::{Claim, Fingerprint, Measure, Seniority, Terms, Verdict};

use super::key::Key;
use super::record::{Judgement, Record};
use super::slot;
use crate::config::{Counts, Queue, RuleKind, Stage, Step, Tier};
use crate::nginx::{OutOfMemory, Request, now};

pub struct Ask<'r> {
    pub step: &'r Step,
    key: Fingerprint,
    terms: Cow<'r, Terms>,
    pub rate: Rate,
    pub provisional: bool,
    pub verdict: Cell<Verdict>,
}

impl<'r> Ask<'r> {
    /// `None` if the rule does not apply to this request.
    #[inline(always)]
    pub fn of(request: Request<'r>, step: &'r Step, unauthenticated: bool) -> Option<Self> {
        let counts = step.counts.get()?;
        if counts.varies {
            return Self::on_own_terms(request, step, counts, unauthenticated);
        }
        Some(Self::usual(step, counts, Key::fingerprint_of(request, &counts.key, &counts.spaces)?))
    }

    #[inline(always)]
    pub fn usual(step: &'r Step, counts: &'r Counts, key: Fingerprint) -> Self {
        let (terms, rate) = (Cow::Borrowed(&counts.terms), step.rule.rate.default);
        Self { step, key, terms, rate, provisional: false, verdict: Cell::default() }
    }

    #[inline(never)]
    fn on_own_terms(
        request: Request<'r>,
        step: &'r Step,
        counts: &Counts,
        unauthenticated: bool,
    ) -> Option<Self> {
        let (rule, scope) = (&*step.rule, &step.rule.scope);
        let mut key =
            scope.applies_to(request).then(|| Key::of(request, scope, unauthenticated))??;
        let provisional = scope.stage == Stage::AfterAuth
            && scope.key.value.is_some()
            && matches!(key, Key::Client(_));

        let tier =
            rule.rate.variable.as_ref().map(|it| rule.tiers.read(it.evaluate(request), rule.kind));
        let mut rate = match tier {
            Some(Tier::Unlimited) => return None,
            Some(Tier::Rate(rate)) => rate,
            Some(Tier::Missing) | None => rule.rate.default,
        };
        let mut burst =
            rule.burst.for_request(request, |text| rule.kind.parse_burst(text).map(Some));
        let mut cost = rule.cost.for_request(request, parse_cost);
        let seniority = rule.queue.as_ref().filter(|_| !step.dry).map(|queue| Seniority {
            priority: queue.priority.for_request(request, Queue::parse_priority),
            since: Record::of(request, request.plan()).waiter().map(|waiter| waiter.since),
        });

        if rate.count == 0 || burst == Some(0) || matches!(key, Key::Barred) {
            // A claim that cannot fit, so that the other rules see it as any other refusal.
            (key, rate.count, burst, cost) = (Key::Barred, 0, None, 1);
        }
        let terms = Terms {
            zone: counts.terms.zone.clone(),
            measure: rule.measure(rate, burst, step.dry),
            cost,
            usual_cost: counts.terms.usual_cost,
            seniority,
            dry: step.dry,
            detailed: step.shown || seniority.is_some(),
        };
        let mut key = key.fingerprint(&counts.spaces);
        // Under the default's shorter period a long quota would drain at once. One request whose
        // tier went missing must not do that, so it counts apart.
        if matches!(tier, Some(Tier::Missing))
            && (Claim { terms: &terms, key }).outlasts(rate.period.millis(), now())
        {
            key = key.beside();
        }
        Some(Self {
            step,
            key,
            terms: Cow::Owned(terms),
            rate,
            provisional,
            verdict: Cell::default(),
        })
    }

    pub fn priority(&self) -> u8 {
        self.terms.seniority.map_or(0, |seniority| seniority.priority)
    }

    /// Whether it paces the response, and leaves the request alone.
    pub fn only_paces(&self) -> bool {
        self.step.rule.kind == RuleKind::Bandwidth && self.rate.count > 0
    }

    /// Ties the slots that it was charged, if any, to the request.
    #[inline(always)]
    pub fn hold_slots(&self, request: Request<'r>) -> Result<(), OutOfMemory> {
        match (&self.terms.measure, self.step.counts.get()) {
            (Measure::Slots(_), Some(counts)) if self.verdict.get().charged => {
                slot::hold(request, &counts.terms.zone, self.key, self.terms.cost)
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

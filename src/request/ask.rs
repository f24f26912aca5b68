//! What a request asks of one rule.

use std::cell::Cell;
use std::rc::Rc;

use limits::RuleKind;
use store::{Claim, Fingerprint, Key, Shared, Verdict};

use super::asking::Sharer;
use super::own::{Changed, Own, plain_terms, priority};
use super::record::{Judgement, Record};
use super::{key, slot};
use crate::config::{Counts, Step};
use crate::nginx::{OutOfMemory, Request};

#[derive(Clone)]
pub struct Ask<'r> {
    pub step: &'r Step,
    pub counts: &'r Counts,
    key: Fingerprint,
    /// Set unless `counts` has its terms.
    pub own: Option<Rc<Own<'r>>>,
    pub key_was_empty: bool,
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
        Self { step, counts, key, own: None, key_was_empty, verdict: Cell::default() }
    }

    #[inline(never)]
    fn on_own_terms(
        record: Record<'r>,
        mut step: &'r Step,
        mut counts: &'r Counts,
        unauthenticated: bool,
    ) -> Option<Self> {
        let (request, rule) = (record.request, &*step.rule);
        let key = rule
            .scope
            .applies_to(request)
            .then(|| key::of(request, &rule.scope, unauthenticated))??;
        if !rule.needs_own_terms()
            && counts.is_calm()
            && let Some(ask) = Self::on_known_terms(record, step, key)
        {
            return Some(ask);
        }
        let changed = Changed::of(rule, counts, key);
        if let Some(twin) =
            step.twin.as_deref().filter(|it| Some(it.dry) == changed.for_rule.dry_run)
        {
            (step, counts) = (twin, twin.counts.get()?);
        }
        let mut own = Own::new(record, step, counts, key, &changed)?;
        own.step_aside_if_need_be();
        let usual = Self::usual(step, counts, (own.key, rule.scope.key.was_empty(key)));
        Some(Self { own: Some(own.into()), ..usual })
    }

    /// Most requests bring one of a few terms, which need no memory of their own.
    #[inline(always)]
    fn on_known_terms(record: Record<'r>, step: &'r Step, key: Key<'_>) -> Option<Self> {
        let (request, rule) = (record.request, &*step.rule);
        let has_key = !matches!(key, Key::Barred) && !rule.scope.key.was_empty(key);
        (has_key && record.waiter().is_none()).then_some(())?;
        let (quota, cost) = plain_terms(request, step)?;
        let counts = step.variant(quota, cost, priority(request, step))?;
        Some(Self::usual(step, counts, (counts.spaces.fingerprint(key), false)))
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
        let (rate, provisional) = match &self.own {
            Some(own) => (own.rate, own.provisional),
            None => (self.counts.quota.rate, false),
        };
        Judgement { step: self.step, rate, verdict: self.verdict.get(), provisional }
    }
}

//! What a request asks of one rule.

use std::borrow::Cow;
use std::cell::Cell;

use limits::{Rate, parse_cost, parse_count};
use store::{Claim, Fingerprint, Terms, Verdict};

use super::key::Key;
use super::record::Judgement;
use crate::config::{Counts, Stage, Step, Tier};
use crate::nginx::{Request, now};

pub struct Ask<'r> {
    step: &'r Step,
    key: Fingerprint,
    terms: Cow<'r, Terms>,
    rate: Rate,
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
        let key = Key::fingerprint_of(request, &counts.key, &counts.spaces)?;
        let (terms, rate) = (Cow::Borrowed(&counts.terms), step.rule.rate.default);
        Some(Self { step, key, terms, rate, provisional: false, verdict: Cell::default() })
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

        let tier = rule.rate.variable.as_ref().map(|it| rule.tiers.read(it.evaluate(request)));
        let mut rate = match tier {
            Some(Tier::Unlimited) => return None,
            Some(Tier::Rate(rate)) => rate,
            Some(Tier::Missing) | None => rule.rate.default,
        };
        let burst = rule.burst.variable.as_ref().and_then(|it| parse_count(it.evaluate(request)));
        let cost = rule.cost.variable.as_ref().and_then(|it| parse_cost(it.evaluate(request)));
        let (mut burst, mut cost) =
            (burst.or(rule.burst.default), cost.unwrap_or(rule.cost.default));

        if rate.count == 0 || burst == Some(0) || matches!(key, Key::Barred) {
            // A claim that cannot fit, so that the other rules see it as any other refusal.
            (key, rate.count, burst, cost) = (Key::Barred, 0, None, 1);
        }
        let Terms { ref zone, dry, detailed, .. } = counts.terms;
        let terms =
            Terms { zone: zone.clone(), limit: rule.limit(rate, burst), cost, dry, detailed };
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

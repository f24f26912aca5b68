//! A short cut for a block whose first rule is alone. It comes to what [`enforce`] would, in a
//! third of the instructions.
//!
//! Each kind of rule has its own copy, and unless that is `WATCHED` it knows of no totals and no
//! live changes. All that is rare is kept out of line, so that the rest stays in registers.

use std::cell::Cell;
use std::rc::Rc;

use limits::{InLimit, with_algorithm};
use store::{
    Claim, Fingerprint, Measure, Metric, Terms, Verdict, decide_alone, decide_rate_alone,
    pass_alone,
};

use super::ask::Ask;
use super::own::plain_terms;
use super::record::{Newest, Record};
use super::{conclude, enforce, key, lists, slot};
use crate::config::{Counts, Plan, Stage, Step};
use crate::nginx::{Outcome, Request, Slot, now};

type Decide = for<'r> fn(Request<'r>, &'r Lone) -> Outcome;

/// It has a copy of all that it needs: each pointer that a request follows is a cache miss, since
/// the kernel ran just before it.
pub struct Lone {
    decide: Decide,
    slot: Slot,
    has_lists: bool,
    step: Rc<Step>,
    counts: Counts,
}

impl Lone {
    pub fn of(plan: &Plan) -> Option<Self> {
        fn for_rate<A: InLimit>(_: &A, is_watched: bool) -> Decide {
            if is_watched { decide_rate::<A, true> } else { decide_rate::<A, false> }
        }

        let checks = plan.checks_at(Stage::Early);
        let [step] = &*checks.steps else { return None };
        let (counts, is_followed_up) = (step.counts.get()?.clone(), step.rule.is_followed_up());
        let decide = match (&counts.terms.measure, counts.panel.is_some()) {
            // A breaker holds against a whitelist too.
            _ if checks.has_breaker && !checks.lists.is_empty() => return None,
            _ if counts.varies && (step.shown || is_followed_up || step.rule.needs_long_way()) => {
                return None;
            }
            _ if counts.varies => decide_varying,
            _ if is_followed_up => decide_followed_up,
            (Measure::Rate(limit), is_watched) if !counts.terms.detailed => {
                with_algorithm!(limit, |rule| for_rate(rule, is_watched))
            }
            (_, true) => decide_any::<true>,
            (_, false) => decide_any::<false>,
        };
        Some(Self {
            decide,
            slot: plan.slot,
            has_lists: !checks.lists.is_empty(),
            step: step.clone(),
            counts,
        })
    }

    #[inline(always)]
    pub fn enforce<'r>(&'r self, request: Request<'r>) -> Outcome {
        if request.has_captures() {
            self.enforce_keeping_captures(request)
        } else {
            (self.decide)(request, self)
        }
    }

    #[inline(never)]
    fn enforce_keeping_captures<'r>(&'r self, request: Request<'r>) -> Outcome {
        request.keeping_captures(|| (self.decide)(request, self))
    }

    /// `decide` gives `None` if it cannot.
    #[inline(always)]
    fn run<'r, const WATCHED: bool>(
        &'r self,
        request: Request<'r>,
        applies: impl FnOnce() -> bool,
        decide: impl FnOnce(Claim<'r>) -> Option<Result<u32, Verdict>>,
        passed: impl FnOnce(Fingerprint) -> Outcome,
    ) -> Outcome {
        let (record, counts) = (Record::at(request, self.slot), &self.counts);
        if !record.is_empty() || request.is_subrequest() || WATCHED && !counts.is_calm() {
            return take_the_long_way(request);
        }
        if self.has_lists
            && let Some(outcome) = screen(record)
        {
            return outcome;
        }
        if !applies() {
            return Outcome::PASS;
        }
        let Some((key, was_empty)) = key::fingerprint(request, &counts.key, &counts.spaces) else {
            return Outcome::PASS;
        };
        match decide(Claim { terms: &counts.terms, key }) {
            Some(Ok(remaining)) if record.is_empty() => {
                record.begin(Newest::Passed(remaining, &self.step));
                if let Some(panel) = counts.panel.as_ref().filter(|_| WATCHED) {
                    panel.count(Metric::Passed);
                    if was_empty {
                        panel.count(Metric::EmptyKey);
                    }
                }
                passed(key)
            }
            Some(Ok(remaining)) => {
                self.conclude(request, (key, WATCHED && was_empty), &Verdict::passed(remaining))
            }
            Some(Err(verdict)) => self.conclude(request, (key, WATCHED && was_empty), &verdict),
            None => take_the_long_way(request),
        }
    }

    #[inline(always)]
    fn hold_slots<'r>(&'r self, request: Request<'r>, key: Fingerprint, cost: u32) -> Outcome {
        let counts = &self.counts;
        match counts.terms.measure.holds_slots() {
            true => slot::hold(request, counts, key, cost).map(|()| Outcome::PASS).into(),
            false => Outcome::PASS,
        }
    }

    #[inline(never)]
    fn conclude<'r>(
        &'r self,
        request: Request<'r>,
        key: (Fingerprint, bool),
        verdict: &Verdict,
    ) -> Outcome {
        let (ask, record) =
            (Ask::usual(&self.step, &self.counts, key), Record::at(request, self.slot));
        ask.verdict.set(*verdict);
        ask.hold_slots(request).and_then(|()| conclude(record, request.plan(), &[ask])).into()
    }
}

#[expect(clippy::redundant_closure, reason = "a function passed by name is not inlined")]
fn decide_rate<'r, A: InLimit, const WATCHED: bool>(
    request: Request<'r>,
    lone: &'r Lone,
) -> Outcome {
    lone.run::<WATCHED>(
        request,
        || true,
        #[inline(always)]
        |claim| {
            let Measure::Rate(limit) = &claim.terms.measure else { return None };
            Some(decide_rate_alone(
                claim,
                A::within(limit)?,
                #[inline(always)]
                || now(),
            ))
        },
        |_| Outcome::PASS,
    )
}

#[expect(clippy::redundant_closure, reason = "a function passed by name is not inlined")]
fn decide_any<'r, const WATCHED: bool>(request: Request<'r>, lone: &'r Lone) -> Outcome {
    lone.run::<WATCHED>(
        request,
        || true,
        #[inline(always)]
        |claim| {
            Some(decide_alone(
                claim,
                #[inline(always)]
                || now(),
            ))
        },
        |key| lone.hold_slots(request, key, lone.counts.terms.cost),
    )
}

/// No pass is a plain one, since [`conclude`] must open the request's bill or trial.
fn decide_followed_up<'r>(request: Request<'r>, lone: &'r Lone) -> Outcome {
    let decide = |claim| Some(decide_alone(claim, now).and_then(|left| Err(Verdict::passed(left))));
    lone.run::<true>(request, || true, decide, |_| Outcome::PASS)
}

/// For terms that the request brings. Only a plain pass can be recorded without them.
fn decide_varying<'r>(request: Request<'r>, lone: &'r Lone) -> Outcome {
    let (rule, cost) = (&*lone.step.rule, Cell::new(0));
    let pass = |Claim { terms: usual, key }| {
        let (quota, units) = plain_terms(request, &lone.step)?;
        Record::at(request, lone.slot).is_empty().then(|| cost.set(units))?;
        let terms = Terms::plain(usual.zone.clone(), rule.measure(quota), units);
        let terms = Terms { dry: usual.dry, ..terms };
        pass_alone(Claim { terms: &terms, key }, rule.queue.is_some(), now).map(Ok)
    };
    let applies = || rule.scope.applies_to(request);
    lone.run::<true>(request, applies, pass, |key| lone.hold_slots(request, key, cost.get()))
}

#[cold]
#[inline(never)]
fn take_the_long_way(request: Request<'_>) -> Outcome {
    enforce(request, request.plan(), request.plan().checks_at(Stage::Early), false)
}

#[inline(never)]
fn screen(record: Record<'_>) -> Option<Outcome> {
    let plan = record.request.plan();
    lists::screen(record, plan, &plan.checks_at(Stage::Early).lists, false)
        .transpose()
        .map(Outcome::from)
}

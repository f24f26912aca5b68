//! A request meets its block's rules.

mod ask;
mod headers;
mod key;
mod log;
mod record;
mod variables;

use std::num::NonZeroU64;
use std::rc::Rc;
use std::slice;

use arrayvec::ArrayVec;
use store::{Claim, decide, decide_alone};

use ask::Ask;
pub use key::Key;
pub use log::LogPace;
pub use record::Newest;
pub use variables::VARIABLES;

use crate::config::{Counts, MOST_RULES, Plan, Stage, Step};
use crate::nginx::{OutOfMemory, Outcome, Request, now};
use record::{Judgement, Record};

/// Decides the rules of one stage.
#[inline(always)]
pub fn enforce_stage(request: Request<'_>, stage: Stage) -> Outcome {
    let plan = request.plan();
    match (&plan.lone, plan.steps_at(stage)) {
        (Some((step, counts)), _) if stage == Stage::Early => {
            enforce_alone(request, plan, step, counts)
        }
        (_, []) => Outcome::PASS,
        (_, steps) => enforce_together(request, plan, steps).into(),
    }
}

/// Decides all of a block's rules at once, for a request that will not reach their stages.
pub fn enforce_all(request: Request<'_>) -> Outcome {
    enforce_together(request, request.plan(), &request.plan().steps).into()
}

/// What [`enforce_together`] comes to for a request's first rule, alone, on its usual terms.
#[inline(never)]
fn enforce_alone<'r>(
    request: Request<'r>,
    plan: &'r Plan,
    step: &'r Rc<Step>,
    counts: &Counts,
) -> Outcome {
    let record = Record::of(request, plan);
    if request.is_subrequest() || !record.is_empty() {
        return enforce_together(request, plan, slice::from_ref(step)).into();
    }
    let Some(key) = Key::fingerprint_of(request, &counts.key, &counts.spaces) else {
        return Outcome::PASS;
    };
    match decide_alone(Claim { terms: &counts.terms, key }, now) {
        Ok(remaining) => {
            record.begin_with_pass(step, remaining);
            Outcome::PASS
        }
        Err(verdict) => {
            conclude(request, plan, [Judgement::usual(step, verdict)].into_iter()).into()
        }
    }
}

#[inline(never)]
fn enforce_together<'r>(
    request: Request<'r>,
    plan: &'r Plan,
    steps: &'r [Rc<Step>],
) -> Result<Outcome, OutOfMemory> {
    if request.is_subrequest() {
        return Ok(Outcome::PASS);
    }
    let record = Record::of(request, plan);
    let mut asks = ArrayVec::<_, MOST_RULES>::new();
    for step in steps {
        if !record.excuses(step)
            && let Some(ask) = Ask::of(request, step)
        {
            ask.claim().prefetch();
            let _ = asks.try_push(ask);
        }
    }

    decide::<MOST_RULES>(asks.iter().map(Ask::claim), now, |index, verdict| {
        asks.get(index).inspect(|ask| ask.verdict.set(verdict));
    });

    conclude(request, plan, asks.iter().map(Ask::judgement))
}

#[inline(always)]
fn conclude<'r>(
    request: Request<'r>,
    plan: &'r Plan,
    judgements: impl ExactSizeIterator<Item = Judgement<'r>>,
) -> Result<Outcome, OutOfMemory> {
    let (record, count, mut routine) = (Record::of(request, plan), judgements.len(), true);
    for judgement in judgements {
        record.add(judgement, None)?;
        routine &= judgement.is_routine();
    }
    if routine { Ok(Outcome::PASS) } else { respond(request, plan, count) }
}

/// Tells the client and the log of the newest `count` judgements.
#[inline(never)]
fn respond<'r>(request: Request<'r>, plan: &'r Plan, count: usize) -> Result<Outcome, OutOfMemory> {
    let record = Record::of(request, plan);
    let decided = || record.judgements().take(count);
    if decided().any(|judgement| judgement.step.shown) {
        headers::set_rate_limit(record)?;
    }
    for judgement in decided() {
        log::report(request, plan, &judgement);
    }

    // The longest wait is the only honest one, and a rule that no wait satisfies outranks all.
    let refusing = decided().filter(|judgement| judgement.refuses());
    let Some(refusal) = refusing.max_by_key(|it| it.verdict.retry_in.unwrap_or(NonZeroU64::MAX))
    else {
        return Ok(Outcome::PASS);
    };
    headers::set_retry_after(request, &refusal)?;
    if record.refusal().is_none() {
        request.allow_error_page();
    }
    record.add(refusal, Some(plan))?;
    Ok(Outcome::end(refusal.step.rule.status))
}

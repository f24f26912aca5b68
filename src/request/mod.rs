//! A request meets its block's rules.

mod claim;
mod headers;
mod key;
mod log;
mod record;
mod variables;

use arrayvec::ArrayVec;
use store::decide;

pub use log::LogPace;
pub use record::Entry;
pub use variables::VARIABLES;

use crate::config::{MOST_RULES, Plan, Step};
use crate::nginx::{OutOfMemory, Request, now};
use record::{Judgement, Record};

/// The HTTP status that ends a request.
#[derive(Clone, Copy, Debug)]
pub struct Status(pub u16);

impl From<OutOfMemory> for Status {
    fn from(_: OutOfMemory) -> Self {
        Self(500)
    }
}

/// Decides `steps`, which are all or part of `plan`, together.
#[inline(always)]
pub fn enforce<'r>(request: Request<'r>, plan: &'r Plan, steps: &'r [Step]) -> Result<(), Status> {
    // The same code twice over: with room for one rule, the compiler drops the loops.
    match steps.len() {
        0 => Ok(()),
        1 => enforce_up_to::<1>(request, plan, steps),
        _ => enforce_up_to::<MOST_RULES>(request, plan, steps),
    }
}

#[inline(never)]
fn enforce_up_to<'r, const N: usize>(
    request: Request<'r>,
    plan: &'r Plan,
    steps: &'r [Step],
) -> Result<(), Status> {
    if request.is_subrequest() {
        return Ok(());
    }
    let mut record = Record::of(request, plan);
    let before = record;

    let mut claims = ArrayVec::<_, N>::new();
    let mut judgements = ArrayVec::<_, N>::new();
    for step in steps.iter().take(N).filter(|step| !before.excuses(step)) {
        if let Some((claim, rate)) = claim::of(request, step) {
            claim.prefetch();
            let _ = claims.try_push(claim);
            let _ = judgements.try_push(Judgement { step, rate, verdict: Default::default() });
        }
    }

    decide::<N>(&claims, now, |index, verdict| {
        if let Some(judgement) = judgements.get_mut(index) {
            judgement.verdict = verdict;
        }
    });

    let mut quiet = true;
    for judgement in &judgements {
        record.add(*judgement, None)?;
        quiet &= judgement.verdict.fits && !judgement.verdict.added && !judgement.step.shown;
    }
    if quiet { Ok(()) } else { respond(request, plan, before) }
}

/// Tells the client and the log what was decided since `before`.
#[inline(never)]
fn respond<'r>(request: Request<'r>, plan: &'r Plan, before: Record<'r>) -> Result<(), Status> {
    let mut record = Record::of(request, plan);
    let decided = || record.judgements_since(before);
    if decided().any(|judgement| judgement.step.shown) {
        headers::set_rate_limit(record)?;
    }
    for judgement in decided() {
        log::report(request, plan, judgement);
    }

    // The longest wait is the only honest one, and a rule that no wait satisfies outranks all.
    let refusing = decided().filter(|judgement| judgement.refuses());
    let Some(&refusal) = refusing.max_by_key(|it| it.verdict.retry_in.unwrap_or(u64::MAX)) else {
        return Ok(());
    };
    headers::set_retry_after(request, &refusal)?;
    if before.refusal().is_none() {
        request.allow_error_page();
    }
    record.add(refusal, Some(plan))?;
    Err(refusal.step.rule.status)
}

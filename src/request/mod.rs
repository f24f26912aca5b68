//! A request meets its block's lists, and then its rules.

mod ask;
mod asking;
mod ban;
mod bandwidth;
mod billing;
mod headers;
mod key;
mod lines;
mod lists;
mod log;
mod lone;
mod own;
mod pledge;
mod record;
mod respond;
mod slot;
mod ticket;
mod totals;
mod trial;
mod variables;
mod waiting;

use std::slice;

use arrayvec::ArrayVec;
use limits::RuleKind;
use store::decide;

pub use bandwidth::{Flows, Pending};
pub use headers::{keep_refusal_uncached, tidy_retry_after};
pub use lines::listen_for_turns;
pub use log::LogPace;
pub use lone::Lone;
pub use record::Newest;
pub use ticket::deliver_answers;
pub use variables::{VARIABLES, is_in_list};

use crate::config::{Checks, MOST_RULES, Plan, Stage};
use crate::nginx::{OutOfMemory, Outcome, Request, now};
use ask::Ask;
use billing::Bill;
use record::{Event, Record};
use trial::Trial;

/// Decides the lists and rules of one stage.
#[inline(always)]
pub fn enforce_stage(request: Request<'_>, stage: Stage) -> Outcome {
    let plan = request.plan();
    if let (Stage::Early, Some(lone)) = (stage, &plan.lone) {
        return lone.enforce(request);
    }
    match plan.checks_at(stage) {
        checks if checks.is_empty() => Outcome::PASS,
        checks => enforce(request, plan, checks, false),
    }
}

/// Decides all of a block's at once, for a request that it answers by itself.
/// `status` is that of the `return`, or `None` for a `rewrite` that redirects.
pub fn enforce_before_return(request: Request<'_>, status: Option<usize>) -> Outcome {
    let plan = request.plan();
    // A browser cannot read why a preflight was refused, and will be counted for what follows it.
    if status.is_some_and(|status| request.is_free_preflight(status)) {
        request.forbid_error_page();
        return enforce(request, plan, &plan.lists_only, true);
    }
    let is_all_early = plan.checks_at(Stage::AfterAuth).is_empty();
    match plan.lone.as_ref().filter(|_| is_all_early && Record::of(request, plan).is_empty()) {
        Some(lone) => lone.enforce(request),
        None => enforce(request, plan, &plan.all, true),
    }
}

#[inline(never)]
fn enforce<'r>(
    request: Request<'r>,
    plan: &'r Plan,
    checks: &'r Checks,
    returning: bool,
) -> Outcome {
    let record = Record::of(request, plan);
    let has_past = !record.is_empty();
    if request.is_subrequest() || has_past && is_exempt(record, returning) {
        return Outcome::PASS;
    }
    // Neither a `return` nor an error page comes by way of authentication.
    let unauthenticated = returning || request.is_showing_error();
    let decided = request.keeping_captures(|| {
        // A whitelist holds for the rest of a request, against all but a breaker.
        let screened = match has_past && record.whitelist().is_some() {
            true => Some(Outcome::PASS),
            false => lists::screen(record, plan, &checks.lists, unauthenticated)?,
        };
        match screened {
            Some(Outcome::PASS) if checks.has_breaker => {
                enforce_rules(record, plan, checks, unauthenticated, true)
            }
            Some(outcome) => Ok(outcome),
            None if checks.steps.is_empty() => Ok(Outcome::PASS),
            None => enforce_rules(record, plan, checks, unauthenticated, false),
        }
    });
    let outcome = Outcome::from(decided);
    if has_past && outcome != Outcome::WAIT {
        record.waiter().inspect(|waiter| waiter.stop());
        record.parked().inspect(|parking| parking.stop());
    }
    outcome
}

/// A point in a request's life after its rules are decided.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// The last of a body that is streamed has come.
    Uploaded,
    /// It has entered another block.
    Redirected,
    /// The response begins.
    Answered,
    Ended,
}

/// Does what the rules have left for later.
pub fn follow_up(request: Request<'_>, moment: Moment) {
    for event in Record::of(request, request.plan()).kept().filter(|_| !request.is_subrequest()) {
        match event {
            Event::Tried(trial) => trial.follow(request, moment),
            Event::Billed(bill) if moment == Moment::Ended => bill.settle(request),
            _ => {}
        }
    }
}

/// After a refusal, so that the error page is served and spends nothing, only a block that takes
/// the request over applies its own.
fn is_exempt(record: Record<'_>, returning: bool) -> bool {
    record.refusal().is_some() && (returning || record.request.is_showing_error())
}

#[inline(never)]
fn enforce_rules<'r>(
    record: Record<'r>,
    plan: &'r Plan,
    checks: &'r Checks,
    unauthenticated: bool,
    only_breakers: bool,
) -> Result<Outcome, OutOfMemory> {
    let (first, mut asks, mut paced) =
        (record.is_empty(), ArrayVec::<_, MOST_RULES>::new(), Vec::new());
    for step in checks.steps.iter().filter(|it| !only_breakers || it.rule.kind == RuleKind::Breaker)
    {
        if (first || !record.has_met(step, false))
            && let Some(ask) = Ask::of(record, step, unauthenticated)
            && (first || !record.has_met(ask.step, ask.is_provisional()))
        {
            // The plan has no list for a rule that only a live change enforces.
            if let Some(list) =
                ask.step.bans_on.as_ref().filter(|_| ask.own.is_some() && step.bans_on.is_none())
                && let Some(outcome) =
                    lists::screen(record, plan, slice::from_ref(list), unauthenticated)?
            {
                return Ok(outcome);
            }
            if ask.only_paces() {
                paced.extend((!ask.step.dry).then_some(ask));
            } else {
                ask.claim().prefetch();
                let _ = asks.try_push(ask);
            }
        }
    }

    let mut all_fit = true;
    decide::<MOST_RULES>(asks.iter().map(Ask::claim), now, |index, verdict| {
        all_fit &= verdict.fits;
        asks.get(index).inspect(|ask| ask.verdict.set(verdict));
    });
    // Each is tied, or released, even if another fails.
    asks.iter().map(|ask| ask.hold_slots(record.request)).fold(Ok(()), Result::and)?;
    if checks.has_shared {
        if !all_fit && let Some(parked) = asking::try_ask(record, &asks)? {
            return Ok(parked);
        }
        asking::close(record, &asks)?;
    }
    if !all_fit && let Some(parked) = waiting::try_wait(record, &asks)? {
        return Ok(parked);
    }

    let outcome = conclude(record, plan, &asks)?;
    if outcome == Outcome::PASS {
        paced.iter().try_for_each(|ask| Flows::add(record, ask))?;
    }
    Ok(outcome)
}

#[inline(always)]
fn conclude<'r>(
    record: Record<'r>,
    plan: &'r Plan,
    asks: &[Ask<'r>],
) -> Result<Outcome, OutOfMemory> {
    let mut routine = true;
    for ask in asks {
        routine &= ask.judgement().is_routine();
        record.add(Event::Judged(ask.judgement()))?;
        totals::count(record, ask);
        let rule = &*ask.step.rule;
        if rule.is_followed_up() && ask.verdict.get().charged {
            rule.final_cost
                .iter()
                .try_for_each(|final_cost| Bill::open(record, ask, final_cost))?;
            rule.care.learns().then(|| Trial::open(record, ask)).transpose()?;
        }
    }
    if routine { Ok(Outcome::PASS) } else { respond::to_judgements(record, plan, asks.len()) }
}

//! What follows from a decision that is more than a plain pass.

use super::ask::Ask;
use super::record::{Event, Judgement, Record, Refusal, Wait};
use super::{ban, headers, log};
use crate::config::Plan;
use crate::nginx::{OutOfMemory, Outcome, now};

/// Acts on the record's newest `count` judgements.
#[inline(never)]
pub fn to_judgements<'r>(
    record: Record<'r>,
    plan: &'r Plan,
    count: usize,
) -> Result<Outcome, OutOfMemory> {
    let (mut shown, mut longest) = (false, None::<Judgement>);
    for judgement in record.judgements().take(count) {
        shown |= judgement.step.shown;
        log::judgement(record.request, plan, &judgement);
        if judgement.refuses() {
            if !judgement.is_our_failure() {
                ban::strike(record, plan, judgement.step)?;
            }
            // The longest wait is the only honest one. Of equals, the first rule applied.
            longest = longest.filter(|it| it.wait() > judgement.wait()).or(Some(judgement));
        }
    }
    if shown {
        headers::set_rate_limit(record)?;
    }

    let Some(longest) = longest else { return Ok(Outcome::PASS) };
    let earlier = record.judgements().skip(count).filter_map(|it| wait_since_charged(record, &it));
    let (wait, remaining) =
        (earlier.fold(longest.wait(), Wait::max), Some(longest.verdict.remaining));
    let by = &longest.step.rule.scope;
    let status = if longest.is_our_failure() { 503 } else { by.status };
    refuse(record, Refusal { by, status, wait, remaining })
}

/// A rule of an earlier stage or block may have given this request the last that it had.
fn wait_since_charged<'r>(record: Record<'r>, judgement: &Judgement<'r>) -> Option<Wait> {
    (judgement.verdict.fits && !judgement.step.dry).then_some(())?;
    Ask::of(record, judgement.step, true)?.claim().wait(now()).map(Wait::For)
}

pub fn refuse<'r>(record: Record<'r>, refusal: Refusal<'r>) -> Result<Outcome, OutOfMemory> {
    headers::set_for_refusal(record.request, refusal.wait)?;
    if record.refusal().is_none() {
        record.request.allow_error_page();
    }
    record.add(Event::Refused(refusal))?;
    Ok(Outcome::end(refusal.status))
}

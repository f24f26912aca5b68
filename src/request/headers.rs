//! `Retry-After`, and the headers of draft-ietf-httpapi-ratelimit-headers.

use std::rc::Rc;

use arrayvec::{ArrayString, ArrayVec};
use itoa::Buffer;
use limits::RuleKind;

use super::record::{Judgement, Record, Wait};
use crate::config::{LONGEST_NAME, MOST_RULES};
use crate::nginx::{OutOfMemory, Request};

/// A comma, a quoted name, and two parameters of at most 25 characters.
const LONGEST_ITEM: usize = 3 + LONGEST_NAME + 2 * 25;

/// A structured-field list, with an item for each rule.
type List = ArrayString<{ MOST_RULES * LONGEST_ITEM }>;

// Statics, because a header is known as ours by the address of its name.
static RETRY_AFTER: &str = "Retry-After";
static POLICY: &str = "RateLimit-Policy";
static STANDING: &str = "RateLimit";

pub fn set_retry_after(request: Request<'_>, wait: Wait) -> Result<(), OutOfMemory> {
    let mut digits = Buffer::new();
    request.set_header(RETRY_AFTER, wait.seconds().map(|wait| digits.format(wait).as_bytes()))
}

/// After an `error_page`, our `Retry-After` is the only one, or goes with the error.
pub fn tidy_retry_after(request: Request<'_>, is_error: bool) {
    match Record::of(request, request.plan()).refusal() {
        Some(refusal) if is_error && refusal.wait != Wait::Forever => {
            request.remove_other_headers(RETRY_AFTER)
        }
        Some(_) => drop(request.set_header(RETRY_AFTER, None)),
        None => {}
    }
}

pub fn set_rate_limit(record: Record<'_>) -> Result<(), OutOfMemory> {
    // A rule that judged twice, as after a refusal that was taken over, is shown as it last did.
    let mut shown = ArrayVec::<Judgement, MOST_RULES>::new();
    for judgement in record.judgements().filter(|it| it.step.shown) {
        if !shown.iter().any(|later| Rc::ptr_eq(&later.step.rule, &judgement.step.rule)) {
            let _ = shown.try_push(judgement);
        }
    }

    let (mut policy, mut standing) = (List::new(), List::new());
    for Judgement { step, rate, verdict, .. } in shown.iter().rev() {
        let (name, window) = (&step.rule.scope.name.text, rate.period.millis().div_ceil(1000));
        let (quota, remaining) = (
            (";q=", Some(if verdict.adapted > 0 { verdict.adapted } else { rate.count }.into())),
            (";r=", Some(verdict.remaining.into())),
        );
        if step.rule.kind == RuleKind::Concurrency {
            add_item(&mut policy, name, &[quota, (";qu=\"concurrent-requests\"", None)]);
            add_item(&mut standing, name, &[remaining]);
        } else {
            add_item(&mut policy, name, &[quota, (";w=", Some(window))]);
            add_item(
                &mut standing,
                name,
                &[remaining, (";t=", Some(verdict.more_in.div_ceil(1000)))],
            );
        }
    }
    record.request.set_header(POLICY, Some(policy.as_bytes()))?;
    record.request.set_header(STANDING, Some(standing.as_bytes()))
}

/// A rule's name needs no escaping. An item that does not fit is left out whole.
#[inline(always)]
fn add_item(list: &mut List, name: &str, parameters: &[(&str, Option<u64>)]) {
    if list.remaining_capacity() >= LONGEST_ITEM {
        list.push_str(if list.is_empty() { "\"" } else { ",\"" });
        list.push_str(name);
        list.push('"');
        for (key, value) in parameters {
            list.push_str(key);
            value.inspect(|value| list.push_str(Buffer::new().format(*value)));
        }
    }
}

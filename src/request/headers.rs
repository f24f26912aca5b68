//! `Retry-After`, and the headers of draft-ietf-httpapi-ratelimit-headers.

use itoa::Buffer;

use super::record::{Judgement, Record};
use crate::nginx::{OutOfMemory, Request};

// Statics, because a header is known as ours by the address of its name.
static RETRY_AFTER: &str = "Retry-After";
static POLICY: &str = "RateLimit-Policy";
static STANDING: &str = "RateLimit";

pub fn set_retry_after(request: Request<'_>, refusal: &Judgement<'_>) -> Result<(), OutOfMemory> {
    let mut digits = Buffer::new();
    request
        .set_header(RETRY_AFTER, refusal.retry_after().map(|wait| digits.format(wait).as_bytes()))
}

pub fn set_rate_limit(record: Record<'_>) -> Result<(), OutOfMemory> {
    let mut shown: Vec<_> = record.judgements().filter(|it| it.step.shown).collect();
    shown.reverse();
    set_list(record.request, POLICY, &shown, |Judgement { rate, .. }| {
        [(";q=", rate.count.into()), (";w=", rate.period.millis().div_ceil(1000))]
    })?;
    set_list(record.request, STANDING, &shown, |Judgement { verdict, .. }| {
        [(";r=", verdict.remaining.into()), (";t=", verdict.more_in.div_ceil(1000))]
    })
}

/// A structured-field list, with an item for each rule. A rule's name needs no escaping.
fn set_list(
    request: Request<'_>,
    header: &'static str,
    judgements: &[Judgement<'_>],
    parameters: impl Fn(&Judgement<'_>) -> [(&'static str, u64); 2],
) -> Result<(), OutOfMemory> {
    let mut list = String::with_capacity(128);
    for judgement in judgements {
        list.extend([
            if list.is_empty() { "\"" } else { ",\"" },
            &judgement.step.rule.name.text,
            "\"",
        ]);
        for (key, value) in parameters(judgement) {
            list.extend([key, Buffer::new().format(value)]);
        }
    }
    request.set_header(header, Some(list.as_bytes()))
}

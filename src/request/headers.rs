//! `Retry-After`, and the headers of draft-ietf-httpapi-ratelimit-headers.

use arrayvec::ArrayString;
use itoa::Buffer;

use super::record::{Judgement, Record};
use crate::config::{LONGEST_NAME, MOST_RULES};
use crate::nginx::{OutOfMemory, Request};

/// A comma, a quoted name, and two parameters of at most twenty digits.
const LONGEST_ITEM: usize = 3 + LONGEST_NAME + 2 * (3 + 20);

/// A structured-field list, with an item for each rule.
type List = ArrayString<{ MOST_RULES * LONGEST_ITEM }>;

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
    let (mut policy, mut standing) = (List::new(), List::new());
    record.for_each_in_order(&mut |Judgement { step, rate, verdict }| {
        if step.shown {
            let name = &step.rule.name.text;
            add_item(
                &mut policy,
                name,
                [(";q=", rate.count.into()), (";w=", rate.period.millis().div_ceil(1000))],
            );
            add_item(
                &mut standing,
                name,
                [(";r=", verdict.remaining.into()), (";t=", verdict.more_in.div_ceil(1000))],
            );
        }
    });
    record.request.set_header(POLICY, Some(policy.as_bytes()))?;
    record.request.set_header(STANDING, Some(standing.as_bytes()))
}

/// A rule's name needs no escaping. An item that does not fit is left out whole.
#[inline(always)]
fn add_item(list: &mut List, name: &str, parameters: [(&str, u64); 2]) {
    if list.remaining_capacity() >= LONGEST_ITEM {
        list.push_str(if list.is_empty() { "\"" } else { ",\"" });
        list.push_str(name);
        list.push('"');
        for (key, value) in parameters {
            list.push_str(key);
            list.push_str(Buffer::new().format(value));
        }
    }
}

//! The `$throttle_*` variables.

use super::record::{Judgement, Record};
use crate::config::Subnet;
use crate::nginx::Request;

/// `None` is an empty value.
type Read = fn(Request<'_>) -> Option<String>;

pub const VARIABLES: [(&str, Read); 7] = [
    ("throttle_client", |request| Some(Subnet::default().describe(request.client()))),
    ("throttle_status", status),
    ("throttle_would_refuse", would_refuse),
    ("throttle_rule", |request| Some(deciding(request)?.step.rule.name.text.clone())),
    ("throttle_remaining", |request| Some(deciding(request)?.verdict.remaining.to_string())),
    ("throttle_retry_after", |request| Some(record(request).refusal()?.retry_after()?.to_string())),
    ("throttle_delay", |request| record(request).judgements().next().map(|_| "0".into())),
];

fn record(request: Request<'_>) -> Record<'_> {
    Record::of(request, request.plan())
}

fn status(request: Request<'_>) -> Option<String> {
    let record = record(request);
    record.judgements().next()?;
    Some(if record.refusal().is_some() { "REJECTED" } else { "PASSED" }.into())
}

fn would_refuse(request: Request<'_>) -> Option<String> {
    let mut names = Vec::new();
    record(request).for_each_in_order(&mut |Judgement { step, verdict, .. }| {
        names.extend((step.dry && !verdict.fits).then_some(step.rule.name.text.as_str()));
    });
    Some(names.join(","))
}

/// The rule that refused, else the enforced one with least left. Of equals, the first applied.
fn deciding(request: Request<'_>) -> Option<Judgement<'_>> {
    let record = record(request);
    let enforced = record.judgements().filter(|it| !it.step.dry);
    record.refusal().or_else(|| enforced.max_by_key(|it| u32::MAX - it.verdict.remaining))
}

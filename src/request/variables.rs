//! The `$throttle_*` variables.

use std::hash::{BuildHasher, BuildHasherDefault};
use std::ptr;

use ahash::AHasher;
use limits::RuleKind;
use store::Subnet;

use super::record::{Event, Judgement, Record};
use super::waiting::Waiter;
use super::{key, lists};
use crate::config::ListConfig;
use crate::nginx::Request;

/// `None` is an empty value.
type Read = fn(Request<'_>) -> Option<String>;

pub const VARIABLES: [(&str, Read); 7] = [
    ("throttle_client", |request| Some(Subnet::default().describe(request.client()))),
    ("throttle_status", |request| from_record(request, status)),
    ("throttle_would_refuse", |request| from_record(request, would_refuse)),
    ("throttle_rule", |request| from_record(request, rule)),
    ("throttle_remaining", |request| from_record(request, remaining)),
    ("throttle_retry_after", |request| {
        from_record(request, |it| Some(it.refusal()?.wait.seconds()?.to_string()))
    }),
    ("throttle_delay", |request| {
        from_record(request, |it| {
            (!it.is_blank()).then(|| it.waiter().map_or(0, Waiter::delay).to_string())
        })
    }),
];

/// `$throttle_in_LIST`. nginx reads a variable once for its length and again for its text, so a
/// change by another worker must not show in between.
pub fn is_in_list(request: Request<'_>, list: &ListConfig) -> Option<String> {
    (!list.evaluating.replace(true)).then_some(())?;
    let key = key::of(request, &list.scope, true);
    list.evaluating.set(false);
    let occasion =
        BuildHasherDefault::<AHasher>::new().hash_one((request.instant(), key?, request.client()));
    if list.last_read.get().0 != occasion {
        list.last_read.set((occasion, lists::time_listed(request, list, key?).is_some()));
    }
    list.last_read.get().1.then(|| "1".into())
}

fn from_record(request: Request<'_>, read: fn(Record<'_>) -> Option<String>) -> Option<String> {
    read(Record::of(request, request.plan()))
}

fn status(record: Record<'_>) -> Option<String> {
    let status = match record.refusal() {
        Some(refusal) if refusal.remaining.is_some() => "REJECTED",
        Some(_) => "BANNED",
        None if record.whitelist().is_some() => "WHITELISTED",
        None if record.waiter().is_some() => "DELAYED",
        None if record.is_blank() => return None,
        None => "PASSED",
    };
    Some(status.into())
}

fn would_refuse(record: Record<'_>) -> Option<String> {
    let mut names = Vec::new();
    record.for_each_in_order(|event| match event {
        Event::Judged(Judgement { step, verdict, .. }) if step.dry && !verdict.fits => {
            names.push(step.rule.scope.name.text.as_str());
        }
        Event::Listed(list) if list.scope.dry_run => names.push(&list.scope.name.text),
        _ => {}
    });
    Some(names.join(","))
}

fn rule(record: Record<'_>) -> Option<String> {
    let scope = record.refusal().map(|refusal| refusal.by);
    let scope = scope.or_else(|| Some(&record.whitelist()?.scope));
    let scope = scope.or_else(|| Some(record.waiter()?.rule.get()));
    Some(scope.or_else(|| Some(&tightest(record)?.step.rule.scope))?.name.text.clone())
}

fn remaining(record: Record<'_>) -> Option<String> {
    let remaining = match record.refusal() {
        Some(refusal) => refusal.remaining?,
        None => tightest(record).filter(|_| record.whitelist().is_none())?.verdict.remaining,
    };
    Some(remaining.to_string())
}

/// The rule that delayed the request, else the enforced one with least left.
/// Of equals, the first applied.
fn tightest(record: Record<'_>) -> Option<Judgement<'_>> {
    let delaying = record.waiter().map(|waiter| waiter.rule.get());
    let counts = |it: &Judgement| {
        !it.step.dry
            && it.step.rule.kind != RuleKind::Breaker
            && delaying.is_none_or(|rule| ptr::eq(rule, &it.step.rule.scope))
    };
    let enforced = record.judgements().filter(counts);
    enforced.max_by_key(|it| u32::MAX - it.verdict.remaining)
}

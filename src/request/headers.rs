//! `Retry-After`, `Cache-Control`, and the headers of draft-ietf-httpapi-ratelimit-headers.

use std::rc::Rc;

use arrayvec::{ArrayString, ArrayVec};
use itoa::Buffer;
use limits::{Rate, RuleKind};

use super::record::{Event, Judgement, Record, Wait};
use crate::config::{LONGEST_NAME, MOST_RULES, Rule};
use crate::nginx::{OutOfMemory, Request};

/// A comma, a quoted name, and two parameters of at most 25 characters.
const LONGEST_ITEM: usize = 3 + LONGEST_NAME + 2 * 25;

/// A structured-field list, with room for an item for each rule.
type List = ArrayString<{ MOST_RULES * LONGEST_ITEM }>;

// Statics, because a header is known as ours by the address of its name.
static RETRY_AFTER: &str = "Retry-After";
static CACHE_CONTROL: &str = "Cache-Control";
static POLICY: &str = "RateLimit-Policy";
static STANDING: &str = "RateLimit";

/// The headers that can make a cache store a response. Some caches obey the last three in
/// preference to `Cache-Control`.
const CACHING_HEADERS: [&str; 5] =
    ["Cache-Control", "Expires", "X-Accel-Expires", "Surrogate-Control", "Edge-Control"];

/// A refusal is for one client, so a shared cache must not give it to others.
pub fn set_for_refusal(request: Request<'_>, wait: Wait) -> Result<(), OutOfMemory> {
    request.set_header(CACHE_CONTROL, Some(b"no-store"))?;
    let mut digits = Buffer::new();
    request.set_header(RETRY_AFTER, wait.seconds().map(|wait| digits.format(wait).as_bytes()))
}

/// Leaves a refusal with `no-store` as its only word to caches, whatever status `error_page` gave it.
pub fn keep_refusal_uncached(request: Request<'_>) {
    if Record::of(request, request.plan()).refusal().is_some() {
        request.remove_other_headers(CACHE_CONTROL, is_caching_header);
    }
}

fn is_caching_header(name: &[u8]) -> bool {
    let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    // RFC 9213 names a header for one cache, or one kind of cache, with this ending.
    let is_targeted =
        name.last_chunk::<14>().is_some_and(|end| end.eq_ignore_ascii_case(b"-Cache-Control"));
    is_targeted || CACHING_HEADERS.into_iter().any(is)
}

/// After an `error_page`, our `Retry-After` is the only one, or goes with the error.
pub fn tidy_retry_after(request: Request<'_>, is_error: bool) {
    match Record::of(request, request.plan()).refusal() {
        Some(refusal) if is_error && refusal.wait != Wait::Forever => request
            .remove_other_headers(RETRY_AFTER, |it| {
                it.eq_ignore_ascii_case(RETRY_AFTER.as_bytes())
            }),
        Some(_) => drop(request.set_header(RETRY_AFTER, None)),
        None => {}
    }
}

pub fn set_rate_limit(record: Record<'_>) -> Result<(), OutOfMemory> {
    // A rule that judged twice, as after a refusal that was taken over, is shown as it last did.
    let mut shown = ArrayVec::<&Judgement, MOST_RULES>::new();
    for event in record.kept() {
        if let Event::Judged(judgement @ Judgement { step, .. }) = event
            && step.shown
            && !shown.iter().any(|later| Rc::ptr_eq(&later.step.rule, &step.rule))
        {
            let _ = shown.try_push(judgement);
        }
    }

    let (mut policy, mut standing) = (List::new(), List::new());
    for &Judgement { step, rate, verdict, .. } in shown.iter().rev() {
        let count = if verdict.adapted > 0 { verdict.adapted } else { rate.count };
        let (rule, rate) = (&*step.rule, Rate { count, ..*rate });
        if rate == rule.rate.default {
            add(
                &mut policy,
                step.usual_policy.get_or_init(|| policy_of(rule, rate).as_str().into()),
            );
        } else {
            add(&mut policy, &policy_of(rule, rate));
        }
        let more_in = (rule.kind != RuleKind::Concurrency).then(|| verdict.more_in.div_ceil(1000));
        add_name(&mut standing, rule);
        add_number(&mut standing, ";r=", verdict.remaining.into());
        more_in.inspect(|seconds| add_number(&mut standing, ";t=", *seconds));
    }
    record.request.set_header(POLICY, Some(policy.as_bytes()))?;
    record.request.set_header(STANDING, Some(standing.as_bytes()))
}

#[inline(never)]
fn policy_of(rule: &Rule, rate: Rate) -> ArrayString<LONGEST_ITEM> {
    let mut item = ArrayString::new();
    add_name(&mut item, rule);
    add_number(&mut item, ";q=", rate.count.into());
    match rule.kind {
        RuleKind::Concurrency => drop(item.try_push_str(";qu=\"concurrent-requests\"")),
        _ => add_number(&mut item, ";w=", rate.period.millis().div_ceil(1000)),
    }
    item
}

/// Starts an item.
#[inline(always)]
fn add<const N: usize>(list: &mut ArrayString<N>, item: &str) {
    let _ = (!list.is_empty()).then(|| list.try_push(','));
    let _ = list.try_push_str(item);
}

/// It starts an item. A rule's name needs no escaping.
#[inline(always)]
fn add_name<const N: usize>(text: &mut ArrayString<N>, rule: &Rule) {
    add(text, "\"");
    let _ = text.try_push_str(&rule.scope.name.text);
    let _ = text.try_push('"');
}

#[inline(always)]
fn add_number<const N: usize>(text: &mut ArrayString<N>, key: &str, number: u64) {
    let _ = text.try_push_str(key);
    let _ = text.try_push_str(Buffer::new().format(number));
}

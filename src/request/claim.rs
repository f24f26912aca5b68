//! What a request asks of one rule.

use limits::{Limit, Rate, parse_cost, parse_count};
use store::Claim;

use super::key::Key;
use crate::config::Step;
use crate::nginx::Request;

/// The claim and the rate behind it, or `None` if the rule does not apply to this request.
#[inline(always)]
pub fn of<'r>(request: Request<'r>, step: &'r Step) -> Option<(Claim<'r>, Rate)> {
    let rule = &*step.rule;
    if let Some(condition) = &rule.condition
        && matches!(condition.evaluate(request), b"" | b"0")
    {
        return None;
    }
    let mut rate = match &rule.rate.variable {
        Some(tier) => tier_rate(tier.evaluate(request), rule.rate.default)?,
        None => rule.rate.default,
    };
    let burst = match &rule.burst.variable {
        Some(tier) => parse_count(tier.evaluate(request)),
        None => rule.burst.default,
    };
    let mut burst = burst.unwrap_or(rate.count);
    let cost = rule.cost.variable.as_ref().and_then(|cost| parse_cost(cost.evaluate(request)));
    let mut cost = cost.unwrap_or(rule.cost.default);

    let mut key = Key::of(request, &rule.key)?;
    if rate.count == 0 || burst == 0 || matches!(key, Key::Barred) {
        // A claim that cannot fit, so that the other rules see it as any other refusal.
        (key, rate.count, burst, cost) = (Key::Barred, 0, 0, 1);
    }

    let counts = rule.counts.get()?;
    let (zone, key) = (&*counts.zone, key.fingerprint(counts, step.dry));
    let limit = Limit::new(rule.kind, rate, burst, &rule.calendar);
    Some((Claim { zone, key, limit, cost, dry: step.dry, detailed: step.shown }, rate))
}

/// `None` is no limit.
fn tier_rate(text: &[u8], default: Rate) -> Option<Rate> {
    let unlimited = text.trim_ascii().eq_ignore_ascii_case(b"off");
    (!unlimited).then(|| Rate::parse(text).unwrap_or(default))
}

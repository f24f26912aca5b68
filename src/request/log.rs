//! What the error log hears of refusals and full zones.

use std::cell::Cell;
use std::net::IpAddr;

use limits::Millis;

use super::key::Key;
use super::record::Judgement;
use crate::config::{Counts, Plan, Rule};
use crate::nginx::{self, Level, Request, now};

const BETWEEN_REFUSALS: Millis = 1000;
const BETWEEN_FULL_ZONES: Millis = 10_000;

/// Leaves room in the line for what nginx adds.
const LONGEST_KEY: usize = 200;

/// Spaces out one kind of line in one worker.
#[derive(Default)]
pub struct LogPace {
    silent_until: Cell<Millis>,
    left_out: Cell<u64>,
}

impl LogPace {
    /// If a line is due, how many were left out since the last.
    fn due(&self, gap: Millis) -> Option<u64> {
        let now = now().steady;
        if now < self.silent_until.get() {
            self.left_out.update(|count| count + 1);
            return None;
        }
        self.silent_until.set(now + gap);
        Some(self.left_out.take())
    }
}

pub fn report(request: Request<'_>, plan: &Plan, judgement: &Judgement<'_>) {
    let rule = &*judgement.step.rule;
    let Some(counts) = judgement.step.counts.get() else { return };
    if judgement.verdict.displaced {
        report_full_zone(counts);
    }

    let Some(level) = plan.logging.level.filter(|_| !judgement.verdict.fits) else { return };
    let due = if plan.logging.every { Some(0) } else { rule.log_pace.due(BETWEEN_REFUSALS) };
    let Some(left_out) = due else { return };
    let verb = if judgement.step.dry { "would refuse" } else { "refused" };
    let key = describe_key(request, rule, counts);
    let retry = judgement.retry_after().map(|wait| format!(", retry after {wait}s"));
    let more = (left_out > 0).then(|| format!(", {left_out} more not logged"));
    let (name, retry, more) =
        (&rule.name.text, retry.unwrap_or_default(), more.unwrap_or_default());
    request.log(level, format_args!("rule \"{name}\" {verb} key {key}{retry}{more}"));
}

fn report_full_zone(Counts { terms, zone_config, .. }: &Counts) {
    let forgotten = terms.zone.forgotten();
    if forgotten > zone_config.forgotten_reported.get()
        && zone_config.log_pace.due(BETWEEN_FULL_ZONES).is_some()
    {
        zone_config.forgotten_reported.set(forgotten);
        let name = &zone_config.name.text;
        nginx::log(
            Level::Warn,
            format_args!("zone \"{name}\" is full, {forgotten} keys forgotten"),
        );
    }
}

/// A key may be a secret. Unless it is an address, or the rule says otherwise, the log gets
/// only enough to tell keys apart.
fn describe_key(request: Request<'_>, rule: &Rule, counts: &Counts) -> String {
    let is_address = |text| str::from_utf8(text).is_ok_and(|text| text.parse::<IpAddr>().is_ok());
    match Key::of(request, &rule.key) {
        Some(Key::Client(client)) => format!("\"{}\"", rule.key.subnet.describe(client)),
        Some(Key::Text(_)) if rule.key.source == "$binary_remote_addr" => {
            format!("\"{}\"", request.client().map_or("unix:".into(), |it| it.to_string()))
        }
        Some(Key::Text(text)) if rule.key.shown || is_address(text) => {
            let (start, cut) = text.split_at(text.len().min(LONGEST_KEY));
            format!("\"{}{}\"", start.escape_ascii(), if cut.is_empty() { "" } else { "..." })
        }
        Some(key @ Key::Text(_)) => {
            format!("#{:08x}", key.fingerprint(&counts.spaces).digest())
        }
        Some(Key::Barred) | None => "\"\"".into(),
    }
}

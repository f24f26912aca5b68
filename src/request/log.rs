//! What the error log hears of refusals, bans, and full zones and lists.

use std::cell::Cell;

use limits::Millis;
use store::{Key, Placement};

use super::key;
use super::record::{Judgement, Wait};
use crate::config::{Counts, ListConfig, Plan, Scope, Step};
use crate::nginx::{self, Level, Request, now};

const BETWEEN_REFUSALS: Millis = 1000;
const BETWEEN_WARNINGS: Millis = 10_000;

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

pub fn judgement(request: Request<'_>, plan: &Plan, judgement: &Judgement<'_>) {
    let Judgement { step, verdict, .. } = judgement;
    if let Some(counts) = step.counts.get().filter(|_| verdict.placement == Placement::Displacing) {
        report_full_zone(counts);
    } else if let Some(Counts { zone_config: zone, .. }) =
        step.counts.get().filter(|_| verdict.placement == Placement::NoRoom)
        && zone.log_pace.due(BETWEEN_WARNINGS).is_some()
    {
        nginx::log(
            Level::Error,
            format_args!("zone \"{}\" is full of requests in flight", zone.name.text),
        );
    }
    // The log has been told once that Redis is out of reach.
    if !verdict.fits && !verdict.unreachable {
        refusal(request, plan, "rule", &step.rule.scope, step.dry, judgement.wait());
    }
}

pub fn refusal(
    request: Request<'_>,
    plan: &Plan,
    what: &str,
    scope: &Scope,
    dry: bool,
    wait: Wait,
) {
    paced(request, plan, &scope.log_pace, || {
        let verb = if dry { "would refuse" } else { "refused" };
        let retry = wait.seconds().map(|wait| format!(", retry after {wait}s")).unwrap_or_default();
        format!("{what} \"{}\" {verb} key {}{retry}", scope.name.text, describe_key(request, scope))
    });
}

pub fn ban(request: Request<'_>, plan: &Plan, rule: &Scope, list: &ListConfig, length: Millis) {
    paced(request, plan, &list.ban_pace, || {
        let (name, key, seconds) =
            (&rule.name.text, describe_key(request, rule), length.div_ceil(1000));
        format!(
            "rule \"{name}\" banned key {key} on list \"{}\" for {seconds}s",
            list.settings.name
        )
    });
}

fn paced(request: Request<'_>, plan: &Plan, pace: &LogPace, line: impl FnOnce() -> String) {
    let Some(level) = plan.logging.level else { return };
    match if plan.logging.every { Some(0) } else { pace.due(BETWEEN_REFUSALS) } {
        Some(0) => request.log(level, format_args!("{}", line())),
        Some(left_out) => {
            request.log(level, format_args!("{}, {left_out} more not logged", line()))
        }
        None => {}
    }
}

/// It concerns the backend, not the request that happened to show it.
pub fn breaker(request: Request<'_>, step: &Step, change: &str) {
    let (rule, dry) = (&step.rule.scope, if step.dry { " in a dry run" } else { "" });
    let key =
        rule.key.source.contains('$').then(|| format!(" for key {}", describe_key(request, rule)));
    nginx::log(
        Level::Error,
        format_args!("breaker \"{}\" {change}{}{dry}", rule.name.text, key.unwrap_or_default()),
    );
}

pub fn full_list(rule: &Scope, list: &ListConfig) {
    if list.full_pace.due(BETWEEN_WARNINGS).is_some() {
        let (list, rule) = (&list.settings.name, &rule.name.text);
        nginx::log(
            Level::Error,
            format_args!("list \"{list}\" is full, so rule \"{rule}\" cannot ban"),
        );
    }
}

fn report_full_zone(Counts { terms, zone_config, .. }: &Counts) {
    let forgotten = terms.zone.forgotten();
    if forgotten > zone_config.forgotten_reported.get()
        && zone_config.log_pace.due(BETWEEN_WARNINGS).is_some()
    {
        zone_config.forgotten_reported.set(forgotten);
        let name = &zone_config.name.text;
        nginx::log(
            Level::Error,
            format_args!("zone \"{name}\" is full, {forgotten} keys forgotten"),
        );
    }
}

fn describe_key(request: Request<'_>, scope: &Scope) -> String {
    let key = key::of(request, scope, true).unwrap_or(Key::Barred);
    scope.naming.get().map(|naming| naming.label(key).to_string()).unwrap_or_default()
}

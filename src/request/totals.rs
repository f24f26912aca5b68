//! What a decision adds to its rules' figures.

use store::{Key, Metric, Shared, StatsBlock};

use super::ask::Ask;
use super::key;
use super::record::Record;
use crate::nginx::now;

/// A request that only another rule refused counts for nothing.
#[inline(always)]
pub fn count<'r>(record: Record<'r>, ask: &Ask<'r>) {
    if let Some(panel) = &ask.counts.panel {
        count_on(panel, record, ask);
    }
}

#[inline(never)]
fn count_on<'r>(panel: &StatsBlock, record: Record<'r>, ask: &Ask<'r>) {
    let (verdict, rule) = (ask.verdict.get(), &*ask.step.rule);
    let waiter =
        rule.queue.as_ref().and_then(|queue| record.waiter().filter(|it| it.was_held_up_by(queue)));
    panel.count(match waiter {
        _ if !verdict.fits && ask.step.dry => Metric::WouldReject,
        _ if !verdict.fits => Metric::Rejected,
        _ if !verdict.charged => return,
        Some(waiter) => {
            panel.time(waiter.delay() * 1000);
            Metric::Delayed
        }
        None => Metric::Passed,
    });
    let is_down =
        verdict.unreachable || matches!(ask.claim().terms.shared, Some(Shared::Fallback(_)));
    for (happened, figure) in [
        (ask.own.as_ref().is_some_and(|own| own.tier_was_missing), Metric::DefaultTier),
        (ask.key_was_empty, Metric::EmptyKey),
        (is_down, Metric::WithoutRedis),
    ] {
        if happened {
            panel.count(figure);
        }
    }
    if !verdict.fits && !verdict.unreachable {
        note_offender(panel, record, ask);
    }
}

/// Under the fingerprint of its enforced count, which is the one to forgive.
fn note_offender<'r>(panel: &StatsBlock, record: Record<'r>, ask: &Ask<'r>) -> Option<()> {
    let (rule, naming) = (&ask.step.rule, ask.step.rule.scope.naming.get()?);
    let key =
        key::of(record.request, &rule.scope, true).filter(|key| !matches!(key, Key::Barred))?;
    let fingerprint = rule.enforced_spaces.get()?.fingerprint(key);
    panel.note_refusal(fingerprint, now(), || (naming.name(key), naming.label(key)));
    Some(())
}

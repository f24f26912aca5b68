//! A rule's refusals, counted towards a ban.

use admin::Job;
use store::{BanError, Claim, Entry, Key, Metric, decide_alone};

use super::key;
use super::log;
use super::record::{Event, Record};
use crate::config::{Plan, Step};
use crate::nginx::{OutOfMemory, now, submit};

pub fn strike<'r>(record: Record<'r>, plan: &Plan, step: &'r Step) -> Result<(), OutOfMemory> {
    let (request, scope) = (record.request, &step.rule.scope);
    let (Some(config), Some(strikes)) = (&step.bans_on, step.strikes.get()) else { return Ok(()) };
    let (Some(key), Some(list)) = (key::of(request, scope, false), config.list.get()) else {
        return Ok(());
    };
    if matches!(key, Key::Barred | Key::Client(None)) {
        return Ok(());
    }
    // A ban on a proxy's own address would fail its health checks. Its refusals must not add up
    // to a ban on its subnet either.
    if request.client().is_some_and(|client| list.is_trusted_proxy(client))
        && (matches!(key, Key::Client(_)) || key::has_address(&scope.key))
    {
        return Ok(());
    }
    let Some(counts) = step.counts.get() else { return Ok(()) };
    let struck = counts.spaces.fingerprint(key).of_refusals();
    let left =
        decide_alone(Claim { terms: strikes, key: struck }, now).unwrap_or_else(|it| it.remaining);
    let entry = match key {
        _ if left > 0 => None,
        Key::Client(address) => {
            address.and_then(|it| Entry::range(it, scope.key.subnet.length_for(it)))
        }
        Key::Text(text) => Some(Entry::text(text)),
        Key::Barred => None,
    };
    let Some(entry) = entry else { return Ok(()) };
    let banned = list.ban(entry, format!("rule {}", scope.name.text), now());
    if !matches!(banned, Err(BanError::Full)) {
        // These strikes are paid for, and must not renew the ban when it ends.
        strikes.zone.forget(struck);
    }
    match banned {
        Ok(ban) => {
            log::ban(request, plan, scope, config, ban.length);
            config.last_read.take();
            scope.count(Metric::Bans);
            submit(Job::Ban(config.index, ban));
            record.add(Event::Banned(config))?;
        }
        Err(BanError::Full) => log::full_list(scope, config),
        Err(BanError::AlreadyListed) => {}
    }
    Ok(())
}

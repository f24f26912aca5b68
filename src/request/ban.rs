//! A rule's refusals, counted towards a ban.

use keeper::Job;
use store::{BanError, Claim, Entry, Figure, Key, decide_alone};

use super::key;
use super::log;
use super::record::{Event, Record};
use crate::config::{Plan, Step};
use crate::nginx::{OutOfMemory, now, submit};

pub fn strike<'r>(record: Record<'r>, plan: &Plan, step: &'r Step) -> Result<(), OutOfMemory> {
    let (request, scope) = (record.request, &step.rule.scope);
    let (Some(config), Some(strikes)) = (&step.bans_on, step.strikes.get()) else { return Ok(()) };
    let entry = match key::of(request, scope, false) {
        Some(Key::Text(text)) => Some(Entry::text(text)),
        Some(Key::Client(Some(address))) => {
            Entry::range(address, scope.key.subnet.length_for(address))
        }
        _ => None,
    };
    let (Some(entry), Some(list)) = (entry, config.list.get()) else { return Ok(()) };

    let key = entry.fingerprint(&strikes.keys);
    let left =
        decide_alone(Claim { terms: &strikes.terms, key }, now).unwrap_or_else(|it| it.remaining);
    if left > 0 {
        return Ok(());
    }
    let banned = list.ban(entry, format!("rule {}", scope.name.text), now());
    if !matches!(banned, Err(BanError::Full)) {
        // These strikes are paid for, and must not renew the ban when it ends.
        strikes.terms.zone.forget(key);
    }
    match banned {
        Ok(ban) => {
            log::ban(request, plan, scope, config, ban.length);
            scope.count(Figure::Bans);
            submit(Job::Ban(config.index, ban));
            record.add(Event::Banned(config))?;
        }
        Err(BanError::Full) => log::full_list(scope, config),
        Err(BanError::AlreadyListed) => {}
    }
    Ok(())
}

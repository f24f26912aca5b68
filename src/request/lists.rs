//! A request against blacklists and whitelists.

use std::rc::Rc;

use store::{Key, Metric, Until};

use super::key;
use super::record::{Event, Newest, Record, Refusal, Wait};
use super::{log, respond};
use crate::config::{ListConfig, Plan};
use crate::nginx::{OutOfMemory, Outcome, Request, now};

/// The outcome, if a list settles the request. Whitelists come first in `lists`.
#[inline(always)]
pub fn screen<'r>(
    record: Record<'r>,
    plan: &'r Plan,
    lists: &'r [Rc<ListConfig>],
    unauthenticated: bool,
) -> Result<Option<Outcome>, OutOfMemory> {
    if lists.is_empty() { Ok(None) } else { screen_some(record, plan, lists, unauthenticated) }
}

#[inline(never)]
fn screen_some<'r>(
    record: Record<'r>,
    plan: &'r Plan,
    lists: &'r [Rc<ListConfig>],
    unauthenticated: bool,
) -> Result<Option<Outcome>, OutOfMemory> {
    let (request, mut longest) = (record.request, None::<Refusal>);
    if record.is_empty() {
        record.begin(Newest::Unlisted);
    }
    for config in lists.iter().filter(|config| config.scope.applies_to(request)) {
        let key = key::of(request, &config.scope, unauthenticated);
        let Some(wait) = key.and_then(|key| time_listed(request, config, key)) else { continue };
        if record.has_met_list(config) {
            continue;
        }
        record.add(Event::Listed(config))?;
        config.scope.count(Metric::Matches);
        if config.settings.is_whitelist() {
            return Ok(Some(Outcome::PASS));
        }
        log::refusal(request, plan, "list", &config.scope, config.scope.dry_run, wait);
        if !config.scope.dry_run && longest.is_none_or(|it| it.wait < wait) {
            longest = Some(Refusal {
                by: &config.scope,
                status: config.scope.status,
                wait,
                remaining: None,
            });
        }
    }
    longest.map(|refusal| respond::refuse(record, refusal)).transpose()
}

/// How much longer the request's key is on the list, if it is.
#[inline(always)]
pub fn time_listed(request: Request<'_>, config: &ListConfig, key: Key<'_>) -> Option<Wait> {
    let (list, settings) = (config.list.get()?, &config.settings);
    let until = match key {
        Key::Text(text) => list.find_text(text)?,
        Key::Client(_) if settings.is_text && settings.is_whitelist() => return None,
        // Entries match the full address, not its subnet.
        Key::Client(_) => list.find_client(request.client()?)?,
        Key::Barred => Some(Until::FOREVER).filter(|_| !settings.is_whitelist())?,
    };
    match until {
        Until::FOREVER => Some(Wait::Forever),
        Until(end) => end.checked_sub(now().wall).filter(|left| *left > 0).map(Wait::For),
    }
}

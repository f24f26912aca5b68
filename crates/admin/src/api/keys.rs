//! The calls about one key of a rule.

use fleet::{Failure, Order, Target};
use limits::{RuleKind, with_algorithm};
use serde_json::json;
use store::{Inspection, Measure};

use super::chosen::SELECTORS;
use super::input::expires;
use super::settings::{Fields, until};
use super::{Call, Reply};
use crate::changes::{MOST_KEYS, Subject};
use crate::sharing::Scope;
use crate::{Admin, RuleView, Setting, Values};

fn out_of_reach(failure: Option<Failure>) -> Reply {
    let cause = failure.map(|it| format!(": {it}")).unwrap_or_default();
    Reply::problem(503, format!("the rule's Redis is out of reach{cause}"))
}

/// The fields that a lookup in this rule takes: the key, and in a tiered rule the key's tier.
pub(super) fn lookup_fields(rule: &RuleView) -> Vec<&'static str> {
    let tier = rule.written.tiered.then(|| rule.written.kind.limit_name());
    SELECTORS.into_iter().chain(tier).collect()
}

impl Admin {
    pub(super) fn read_key(&self, rule: &RuleView, fields: &Fields) -> Result<Reply, Reply> {
        let (written, now) = (&rule.written, (self.clock)());
        let (chosen, live) = (self.choose(rule, fields)?, self.live(rule)?);
        let own = live.change(Subject::Key(chosen.name), now);
        let values = (own.map(|it| it.values).unwrap_or_default())
            .or(Values::read(fields, written, false)?)
            .or(live.values(now))
            .or(Values::of(written));
        let quota = written.kind.quota(values.rate.unwrap_or(written.rate), values.burst, 0);

        let measure = rule.measure(quota);
        let standing = match rule.link {
            Some(link) if values.dry_run == Some(true) => {
                self.standing_in_redis(link, Target::dry(chosen.name), &measure)?
            }
            Some(link) => self.standing_in_redis(link, chosen.name, &measure)?,
            None => {
                let (key, zone) = (chosen.fingerprint()?, self.zones.get(rule.zone));
                zone.map(|view| view.zone.inspect(key, &measure, now)).unwrap_or_default()
            }
        };
        let limit = Some(standing.limit).filter(|_| !values.unlimited);
        let own = own.map(|it| json!({ "settings": it.values.show(written, false), "expires": expires(it.until) }));
        Ok(Reply::json(
            200,
            &json!({
                "limit": limit,
                "remaining": limit.map(|_| standing.remaining),
                "reset": standing.empty_in.div_ceil(1000),
                "override": own,
            }),
        ))
    }

    fn standing_in_redis(
        &self,
        link: usize,
        name: u64,
        measure: &Measure,
    ) -> Result<Inspection, Reply> {
        let mut client = self.client(link).ok_or_else(|| out_of_reach(None))?;
        let standing = match measure {
            Measure::Rate(limit) => {
                let reply = client.count(&[Order { name, steps: Vec::new() }]).pop().transpose();
                reply.map(|reply| {
                    reply.map_or(Inspection::default(), |reply| {
                        with_algorithm!(limit, |rule| Inspection::of_rate(
                            rule,
                            &reply.usage_under(rule),
                            reply.now
                        ))
                    })
                })
            }
            Measure::Slots(max) => {
                client.slots_held(name).map(|held| Inspection::of_slots(*max, held.into()))
            }
            _ => Ok(Inspection::default()),
        };
        standing.map_err(|failure| out_of_reach(Some(failure)))
    }

    pub(super) fn forgive_key(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        let chosen = self.choose(rule, &call.fields(&SELECTORS, &[])?)?;
        if rule.written.kind == RuleKind::Concurrency {
            return Err(Reply::problem(409, "a slot comes back only when its request ends"));
        }
        let (key, now, mut scope) = (chosen.fingerprint()?, (self.clock)(), Scope::Node);
        if let Some(link) = rule.link {
            let pardon =
                self.client(link).ok_or_else(|| out_of_reach(None))?.forgive(chosen.name, now);
            let pardon = vec![pardon.map_err(|failure| out_of_reach(Some(failure)))?];
            self.steer(rule, |list| {
                list.add(pardon, self.folder.as_deref(), now, &mut self.report())
            })?;
            scope = Scope::Fleet;
        }
        if let Some(view) = self.zones.get(rule.zone) {
            // A save may merge the file into the zone, which must not bring the key back.
            self.save(view);
            [key, key.beside(), key.of_refusals(), key.of_reservations()]
                .into_iter()
                .for_each(|key| view.zone.forget(key));
            if view.has_lasting_counts {
                view.zone.mark_for_snapshot();
                self.save(view);
            }
        }
        self.log_steering(rule, format_args!("forgave key {}", chosen.label));
        Ok(done(scope))
    }

    pub(super) fn limit_key(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        let (written, now) = (&rule.written, (self.clock)());
        let settings = written.settings().filter(|(setting, _)| *setting != Setting::DryRun);
        let names: Vec<_> = settings.map(|(_, name)| name).collect();
        let fields = call.fields(&SELECTORS, &[names.as_slice(), &["ttl"]].concat())?;
        let (chosen, values) = (self.choose(rule, &fields)?, Values::read(&fields, written, true)?);
        if names.is_empty() {
            return Err(Reply::problem(400, "a breaker has no limit to set"));
        }
        values.check(written, &names, &*self.live(rule)?, false, now)?;

        let is_new = self.live(rule)?.change(Subject::Key(chosen.name), now).is_none();
        if is_new && self.changes_of(rule)?.borrow().keys(now) >= MOST_KEYS {
            return Err(Reply::problem(
                409,
                format!("there are {MOST_KEYS} overrides already, which is the most"),
            ));
        }
        let listing = Subject::Key(chosen.name).listing(
            written,
            values,
            Some(&chosen.label),
            until(&fields, now)?,
            now,
        );
        let folder = self.folder.as_deref();
        let (_, scope) =
            self.steer(rule, |list| list.add(vec![listing], folder, now, &mut self.report()))?;
        self.log_steering(
            rule,
            format_args!("gave key {} {}", chosen.label, values.describe(written, &fields)),
        );
        Ok(done(scope))
    }

    pub(super) fn restore_key(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        let chosen = self.choose(rule, &call.fields(&SELECTORS, &[])?)?;
        let (entries, folder) =
            ([Subject::Key(chosen.name).entry(&rule.written)], self.folder.as_deref());
        let (1.., scope) = self.steer(rule, |list| {
            list.remove(&entries, folder, (self.clock)(), &mut self.report())
        })?
        else {
            return Err(Reply::problem(404, "the key has no limit of its own"));
        };
        self.log_steering(rule, format_args!("dropped the own limit of key {}", chosen.label));
        Ok(done(scope))
    }
}

fn done(scope: Scope) -> Reply {
    Reply::json(200, &json!({ "scope": scope }))
}

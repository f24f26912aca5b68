//! The calls about one key of a rule.

use std::net::IpAddr;

use fleet::{Failure, Order, Target};
use limits::{RuleKind, with_algorithm};
use serde_json::json;
use store::{Entry, Fingerprint, Inspection, Key, Label, Measure};

use super::input::{expires, invalid};
use super::settings::{Fields, until};
use super::{Call, Reply};
use crate::changes::{MOST_KEYS, Subject};
use crate::sharing::Scope;
use crate::{Keeper, RuleView, Setting, Values};

const SELECTORS: [&str; 3] = ["key", "client", "id"];

/// The key that a call names.
struct Chosen {
    name: u64,
    label: Label,
    /// Unknown for the id of a masked key that has not been refused lately.
    key: Option<Fingerprint>,
}

impl Chosen {
    fn of(key: Key<'_>, rule: &RuleView) -> Self {
        Self {
            name: rule.naming.name(key),
            label: rule.naming.label(key),
            key: Some(rule.spaces.fingerprint(key)),
        }
    }

    /// An address, or the whole of a subnet that the rule counts together.
    fn client(field: &str, text: &str, rule: &RuleView) -> Result<Self, Reply> {
        let subnet = rule.naming.subnet;
        let address = match Entry::parse(text, false) {
            _ if text == "unix:" => None,
            Ok(Entry::Range(address, length)) if length >= subnet.length_for(address) => {
                Some(subnet.cut(address))
            }
            _ => return Err(invalid(field, text, "expected a client's IP address")),
        };
        Ok(Self::of(Key::Client(address), rule))
    }

    fn text(text: &str, rule: &RuleView) -> Result<Self, Reply> {
        let bytes = match text.trim().parse::<IpAddr>() {
            _ if text.is_empty() => return Err(invalid("key", text, "expected some text")),
            _ if !rule.naming.binary => text.into(),
            Ok(IpAddr::V4(address)) => address.octets().to_vec(),
            Ok(IpAddr::V6(address)) => address.octets().to_vec(),
            Err(_) => return Err(invalid("key", text, "expected a client's IP address")),
        };
        Ok(Self::of(Key::Text(&bytes), rule))
    }

    fn fingerprint(&self) -> Result<Fingerprint, Reply> {
        self.key.ok_or_else(|| {
            Reply::problem(
                404,
                "no key with that id has been refused lately, expected the key itself",
            )
        })
    }
}

fn out_of_reach(failure: Option<Failure>) -> Reply {
    let cause = failure.map(|it| format!(": {it}")).unwrap_or_default();
    Reply::problem(503, format!("the rule's Redis is out of reach{cause}"))
}

impl Keeper {
    fn choose(&self, rule: &RuleView, fields: &Fields) -> Result<Chosen, Reply> {
        match (SELECTORS.map(|name| fields.get(name)), rule.constant_key()) {
            ([Some(text), None, None], _) if rule.by_client => Chosen::client("key", text, rule),
            ([Some(text), None, None], Some(only)) if text.as_bytes() != only => Err(invalid(
                "key",
                text,
                format!("expected none, or the rule's only key, \"{}\"", rule.written.key),
            )),
            ([None, Some(text), None], Some(_)) => {
                Err(invalid("client", text, "expected none: the rule has one key for all"))
            }
            ([Some(text), None, None], _) => Chosen::text(text, rule),
            ([None, Some(text), None], _) => Chosen::client("client", text, rule),
            ([None, None, Some(id)], _) => self.choose_by_id(rule, id),
            ([None, None, None], Some(text)) => Ok(Chosen::of(Key::Text(text), rule)),
            _ => Err(Reply::problem(
                400,
                "expected one of \"key\", \"client\" and \"id\", in the query or in a JSON body",
            )),
        }
    }

    fn choose_by_id(&self, rule: &RuleView, id: &str) -> Result<Chosen, Reply> {
        let id = u64::from_str_radix(id, 16)
            .map_err(|_| invalid("id", id, "expected one from refused_most or key_overrides"))?;
        let now = (self.clock)();
        if let Some(offender) = rule
            .panel
            .offenders(usize::MAX, now)
            .into_iter()
            .find(|it| rule.naming.id(it.name) == id)
        {
            return Ok(Chosen {
                name: offender.name,
                label: offender.label,
                key: Some(offender.key),
            });
        }
        let live = self.live(rule)?;
        let known = live
            .keys
            .iter()
            .find(|(name, it)| rule.naming.id(**name) == id && it.until.is_ahead(now));
        let known = known.and_then(|(name, it)| Some((*name, it.key.clone()?)));
        let (name, label) =
            known.ok_or_else(|| Reply::problem(404, "the rule knows no key with that id"))?;
        let readings =
            [Chosen::text(&label.text(), rule), Chosen::client("id", &label.text(), rule)];
        let whole = readings.into_iter().flatten().find(|chosen| chosen.name == name);
        Ok(whole.unwrap_or(Chosen { name, label: rule.naming.relabel(name, &label), key: None }))
    }

    pub(super) fn read_key(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        let (written, now) = (&rule.written, (self.clock)());
        let tier = written.tiered.then(|| written.kind.limit_name());
        let fields = call.fields(&SELECTORS.into_iter().chain(tier).collect::<Vec<_>>(), &[])?;
        let (chosen, live) = (self.choose(rule, &fields)?, self.live(rule)?);
        let own = live.change(Subject::Key(chosen.name), now);
        let values = (own.map(|it| it.values).unwrap_or_default())
            .or(Values::read(&fields, written, false)?)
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
            [key, key.beside(), key.of_strikes()].into_iter().for_each(|key| view.zone.forget(key));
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
        values.check(written, &names, &*self.live(rule)?, now)?;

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

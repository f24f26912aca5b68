//! The calls about whole rules.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;

use limits::Phase;
use serde_json::{Map, Value, json};
use store::{ChangeError, Label, List, Metric, Until};

use super::input::expires;
use super::settings::until;
use super::{Call, Reply};
use crate::changes::{Change, Subject};
use crate::sharing::Scope;
use crate::{Admin, Changes, Live, Notice, RuleView, Setting, Values};

const OFFENDERS_SHOWN: usize = 20;

fn state(phase: Phase) -> &'static str {
    match phase {
        Phase::Closed => "closed",
        Phase::Open => "open",
        Phase::Probing => "probing",
    }
}

/// Adds to an object the `fields` that say which key it is about.
fn row(rule: &RuleView, name: u64, label: &Label, mut fields: Value) -> Value {
    let label = rule.naming.relabel(name, label);
    let key: [(&str, Value); _] = [
        ("id", format!("{:016x}", rule.naming.id(name)).into()),
        ("key", label.text().into()),
        ("masked", (!label.is_whole()).into()),
        ("by", if label.is_client { "client" } else { "key" }.into()),
    ];
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.extend(key.clone().map(|(name, value)| (name.into(), value))));
    fields
}

impl Admin {
    pub(super) fn rule(&self, name: &str) -> Result<&RuleView, Reply> {
        let place = self.rules.binary_search_by(|rule| rule.written.name.as_str().cmp(name)).ok();
        let shown: String = name.chars().take(100).collect();
        place
            .and_then(|place| self.rules.get(place))
            .ok_or_else(|| Reply::problem(404, format!("unknown rule \"{shown}\"")))
    }

    pub(super) fn changes_of(&self, rule: &RuleView) -> Result<&RefCell<Changes>, Reply> {
        let changes = self.changes.get(rule.link.unwrap_or(self.clients.len()));
        changes.ok_or_else(|| Reply::problem(500, "the rule takes no changes"))
    }

    pub(crate) fn live(&self, rule: &RuleView) -> Result<Ref<'_, Live>, Reply> {
        let changes = self.changes_of(rule)?;
        changes.borrow_mut().refresh((self.clock)());
        let live = Ref::filter_map(changes.borrow(), |it| it.of(it.place_of(&rule.written.name)?));
        live.map_err(|_| Reply::problem(500, "the rule takes no changes"))
    }

    /// Edits the list that holds a rule's changes, and gives the count of entries that it reports.
    pub(super) fn steer(
        &self,
        rule: &RuleView,
        edit: impl FnOnce(&List) -> Result<u64, ChangeError>,
    ) -> Result<(u64, Scope), Reply> {
        let list = &self.changes_of(rule)?.borrow().list;
        self.share(list, rule.link);
        let count = edit(list).map_err(|error| self.failure(error))?;
        Ok((count, self.share(list, rule.link)))
    }

    pub(super) fn log_steering(&self, rule: &RuleView, what: std::fmt::Arguments<'_>) {
        (self.notify)(Notice::Event(format!(
            "rule \"{}\" {what} through the API",
            rule.written.name
        )));
    }

    fn describe_rule(&self, rule: &RuleView, living: &[bool]) -> Result<Map<String, Value>, Reply> {
        let backend = self.inspect_backend(rule);
        let (written, live, now) = (&rule.written, self.live(rule)?, (self.clock)());
        let overrides = written.settings().filter_map(|(setting, name)| {
            let change = live.change(Subject::Rule(setting), now)?;
            Some((name.to_owned(), json!({ "expires": expires(change.until) })))
        });
        let figures = rule.stats.metrics(living);
        let totals = [
            ("bans", Metric::Bans),
            ("default_tier", Metric::DefaultTier),
            ("empty_key", Metric::EmptyKey),
            ("without_redis", Metric::WithoutRedis),
        ];
        let totals = Metric::OUTCOMES
            .into_iter()
            .chain(totals)
            .map(|(name, figure)| (name, figures.get(figure)));
        let fields: [(&str, Value); _] = [
            ("name", written.name.as_str().into()),
            ("kind", written.kind.name().into()),
            ("key", written.key.as_str().into()),
            ("zone", self.zones.get(rule.zone).map(|view| view.name.as_str()).into()),
            ("redis", self.redis_name(rule.link).into()),
            ("ban", rule.ban.as_deref().into()),
            ("tiered", written.tiered.into()),
            ("settings", live.values(now).or(Values::of(written)).show(written, true).into()),
            ("configured", Values::of(written).show(written, true).into()),
            ("overrides", overrides.collect()),
            ("totals", totals.collect()),
            ("in_flight", figures.get(Metric::InFlight).into()),
            ("waiting", figures.get(Metric::Waiting).into()),
            ("state", backend.and_then(|it| it.phase).map(state).into()),
            ("limit", backend.filter(|it| it.phase.is_none()).map(|it| it.limit).into()),
        ];
        Ok(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub(super) fn describe_rules(&self, call: &Call) -> Result<Reply, Reply> {
        call.query(&[])?;
        let living = self.live_rows();
        // Each is written out at once, while it is still in the cache.
        let write = |rule| {
            serde_json::value::to_raw_value(&self.describe_rule(rule, &living)?)
                .map_err(|it| Reply::problem(500, it))
        };
        let rules: Vec<_> = self.rules.iter().map(write).collect::<Result<_, _>>()?;
        Ok(Reply::json(200, &BTreeMap::from([("rules", rules)])))
    }

    pub(super) fn read_rule(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        call.query(&[])?;
        let (mut shown, now) = (self.describe_rule(rule, &self.live_rows())?, (self.clock)());
        let offenders = rule.stats.offenders(OFFENDERS_SHOWN, now).into_iter();
        let offenders =
            offenders.map(|it| row(rule, it.name, &it.label, json!({ "refused": it.refused })));
        let live = self.live(rule)?;
        let mut keys: Vec<_> = live.keys.iter().filter(|(_, it)| it.until.is_ahead(now)).collect();
        keys.sort_by_key(|(name, change)| (&change.key, **name));
        let own_limit = |(name, Change { values, until, key }): (&u64, &Change)| {
            let fields = json!({ "settings": values.show(&rule.written, false), "expires": expires(*until) });
            Some(row(rule, *name, key.as_ref()?, fields))
        };
        shown.insert("refused_most".into(), offenders.collect());
        shown.insert("key_overrides".into(), keys.into_iter().filter_map(own_limit).collect());
        Ok(Reply::json(200, &shown))
    }

    pub(super) fn change_rule(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        let (written, now) = (&rule.written, (self.clock)());
        let names: Vec<_> = written.settings().map(|(_, name)| name).collect();
        let fields = call.fields(&[], &[names.as_slice(), &["ttl"]].concat())?;
        let (values, until) = (Values::read(&fields, written, false)?, until(&fields, now)?);
        values.check(written, &names, &*self.live(rule)?, until != Until::FOREVER, now)?;

        let listings = [
            (Setting::Limit, Values { rate: values.rate, ..Values::default() }),
            (Setting::Burst, Values { burst: values.burst, ..Values::default() }),
            (Setting::DryRun, Values { dry_run: values.dry_run, ..Values::default() }),
        ];
        let listings = listings.into_iter().filter(|(_, values)| *values != Values::default());
        let listings = listings
            .map(|(it, values)| Subject::Rule(it).listing(written, values, None, until, now));
        let folder = self.folder.as_deref();
        let (_, scope) =
            self.steer(rule, |list| list.add(listings.collect(), folder, now, &mut self.report()))?;
        self.log_steering(rule, format_args!("was given {}", values.describe(written, &fields)));
        self.changed(rule, scope)
    }

    pub(super) fn restore_rule(&self, rule: &RuleView, call: &Call) -> Result<Reply, Reply> {
        call.query(&[])?;
        let entries: Vec<_> =
            rule.written.settings().map(|(it, _)| Subject::Rule(it).entry(&rule.written)).collect();
        let (folder, now) = (self.folder.as_deref(), (self.clock)());
        let (removed, scope) =
            self.steer(rule, |list| list.remove(&entries, folder, now, &mut self.report()))?;
        if removed > 0 {
            self.log_steering(rule, format_args!("went back to the file's settings"));
        }
        self.changed(rule, scope)
    }

    fn changed(&self, rule: &RuleView, scope: Scope) -> Result<Reply, Reply> {
        let mut shown = self.describe_rule(rule, &self.live_rows())?;
        shown.insert("scope".into(), json!(scope));
        Ok(Reply::json(200, &shown))
    }
}

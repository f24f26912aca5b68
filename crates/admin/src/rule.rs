//! A rule, as the background threads know it.

use std::rc::Rc;

use limits::{Calendar, Quota, Rate, RuleKind};
use store::{Feedback, Inspection, Key, KeySpaces, Measure, Naming, StatsBlock};

use crate::Admin;

/// What the configuration file says of a rule, as far as the API shows or changes it.
#[derive(Clone)]
pub struct Written {
    pub name: String,
    pub kind: RuleKind,
    /// With tiers, the default.
    pub rate: Rate,
    pub burst: Option<u32>,
    pub dry_run: bool,
    pub tiered: bool,
    /// What every request costs, unless that or the limit can vary.
    pub cost: Option<u32>,
    pub care: Feedback,
    pub key: String,
}

/// A parameter whose value is above a limit, and must not be.
pub struct Clash {
    pub parameter: &'static str,
    pub value: u32,
    pub limit: u32,
}

/// What can be changed while nginx runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// `rate` or `max`.
    Limit,
    Burst,
    DryRun,
}

impl Written {
    /// Those that its kind has, with their names.
    pub fn settings(&self) -> impl Iterator<Item = (Setting, &'static str)> + use<> {
        let kind = self.kind;
        let all = [
            (Setting::Limit, kind.limit_name()),
            (Setting::Burst, "burst"),
            (Setting::DryRun, "dry_run"),
        ];
        all.into_iter().filter(move |(setting, _)| match setting {
            Setting::Limit => kind != RuleKind::Breaker,
            Setting::Burst => kind.has_burst(),
            Setting::DryRun => true,
        })
    }

    pub fn clash(&self, rate: Rate, burst: Option<u32>) -> Option<Clash> {
        let quota = self.kind.quota(rate, burst, 0);
        let (parameter, value) = match (self.cost, self.care) {
            (Some(cost), _) if !quota.is_sensible_for(cost) => ("cost", cost),
            (_, Feedback::Adaptive(min)) if min > quota.capacity && !self.tiered => ("min", min),
            _ => return None,
        };
        Some(Clash { parameter, value, limit: quota.capacity })
    }

    /// A live change holds for as long as this stays the same. With no setting, it is for one key's.
    pub fn basis(&self, setting: Option<Setting>) -> String {
        let value = match setting {
            Some(Setting::Limit) => self.kind.write_limit(self.rate),
            Some(Setting::Burst) => self.burst.map(|burst| burst.to_string()).unwrap_or_default(),
            Some(Setting::DryRun) => self.dry_run.to_string(),
            None => self.key.clone(),
        };
        format!("{} {value}", self.kind.name())
    }
}

pub struct RuleView {
    pub written: Written,
    pub naming: Naming,
    pub spaces: KeySpaces,
    pub calendar: Calendar,
    /// Places among the admin's zones and Redis clients.
    pub zone: usize,
    pub link: Option<usize>,
    pub ban: Option<String>,
    /// Whether its key is the client's address, and whether an empty key falls back to that.
    pub by_client: bool,
    pub falls_back: bool,
    pub has_queue: bool,
    pub stats: StatsBlock,
}

impl Admin {
    /// How the one key of a breaker or an adaptive limit stands.
    pub(crate) fn inspect_backend(&self, rule: &RuleView) -> Option<Inspection> {
        let (key, now) =
            (rule.constant_key().filter(|_| rule.written.care.learns())?, (self.clock)());
        let rate = self.live(rule).ok().and_then(|live| live.values(now).rate);
        let measure =
            rule.measure(rule.written.kind.quota(rate.unwrap_or(rule.written.rate), None, 0));
        Some(self.zones.get(rule.zone)?.zone.inspect(
            rule.spaces.fingerprint(Key::Text(key)),
            &measure,
            now,
        ))
    }
}

impl RuleView {
    pub(crate) fn measure(&self, quota: Quota) -> Measure {
        Measure::new(quota, &self.written.care, &Rc::new(self.calendar.clone()))
    }

    /// The key of a rule that has only one.
    pub(crate) fn constant_key(&self) -> Option<&[u8]> {
        (!self.written.key.contains('$')).then_some(self.written.key.as_bytes())
    }
}

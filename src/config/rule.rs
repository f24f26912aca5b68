//! A rule, and the parameters that declare it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use keeper::Written;
use limits::{Calendar, Kind, MAX_COUNT, Millis, Quota, Rate, RuleKind, parse_count, parse_size};
use store::{KeySpace, KeySpaces, Measure, Zone};

use super::ban::BanConfig;
use super::directives::Reading;
use super::key::EmptyKey;
use super::name::Name;
use super::parameters::Parameters;
use super::setting::Setting;
use super::tiers::Tiers;
use super::{ConfigError, Link, Queue, Scope, Sharing, Stage};
use crate::nginx::Value;

/// The counts of a rule with a period this long outlive a restart.
const LASTING_PERIOD: Millis = 3_600_000;

pub struct Rule {
    pub scope: Scope,
    pub kind: RuleKind,
    pub rate: Setting<Rate>,
    pub tiers: Tiers,
    /// `None` is what the kind makes of the rate.
    pub burst: Setting<Option<u32>>,
    pub(super) calendar: Rc<Calendar>,
    /// Its place among the rules, in the order declared.
    pub index: usize,
    pub cost: Setting<u32>,
    pub final_cost: Option<Value>,
    pub sharing: Option<Sharing>,
    pub queue: Option<Queue>,
    /// The bytes of a response that are not paced.
    pub free: u64,
    pub(super) ban: Option<BanConfig>,
    pub(super) zone: Name,
    /// Set before any request.
    pub enforced_spaces: OnceCell<KeySpaces>,
    /// Whether some block applies it other than as a dry run.
    pub(super) enforced: Cell<bool>,
}

impl Rule {
    pub(super) fn read(
        reading: &mut Reading<'_>,
        kind: RuleKind,
        name: &str,
        words: &[&str],
    ) -> Result<Self, ConfigError> {
        let (name, limit_name) = (reading.name(name)?, kind.limit_name());
        let mut parameters = Parameters::new(words);
        let (limit, default) =
            (parameters.word(limit_name)?, parameters.word(&format!("default_{limit_name}"))?);
        let burst = if kind.has_burst() { parameters.word("burst")? } else { None };
        let queue = if kind.has_queue() { Queue::read(reading, &mut parameters)? } else { None };
        let calendar = if kind == RuleKind::FixedWindow {
            parameters.parsed("timezone", calendar)?
        } else {
            None
        };
        let mut scope = Scope::read(reading, name, &mut parameters, Some(429))?;
        scope.key.read_subnet(&mut parameters)?;
        let (free, cost, ban) = match kind {
            RuleKind::Bandwidth => (parameters.parsed("free", size)?, None, None),
            _ => (None, parameters.word("cost")?, BanConfig::read(reading, &mut parameters)?),
        };
        let is_rate = !matches!(kind, RuleKind::Concurrency | RuleKind::Bandwidth);
        let final_cost = if is_rate { parameters.word("final_cost")? } else { None };
        let final_cost = final_cost.map(|word| match word.has_variable() {
            true => reading.config.compile(reading.conf, word),
            false => Err(word.invalid("expected a variable. A constant is written as cost=")),
        });
        let final_cost = final_cost.transpose()?;
        let sharing = Sharing::read(reading, &mut parameters, true)?;
        let zone = reading.name(parameters.word("zone")?.map_or("default", |word| word.value))?;
        parameters.finish()?;

        let limit = limit.ok_or_else(|| {
            reading.misuse(&format!("no {limit_name} for rule"), &scope.name.text)
        })?;
        let rule = Self {
            rate: Setting::read_with_default(reading, limit_name, (limit, default), |text| {
                kind.parse_limit(text.as_bytes())
            })?,
            burst: Setting::read(reading, burst, None, |text| {
                kind.parse_set_burst(text).map(Some).map_err(|advice| advice + ", or a variable")
            })?,
            cost: Setting::read(reading, cost, 1, |text| {
                parse_count(text.as_bytes()).ok_or_else(|| {
                    format!("expected a whole number from 0 to {MAX_COUNT}, or a variable")
                })
            })?,
            calendar: calendar.unwrap_or_else(Calendar::utc).into(),
            free: free.unwrap_or(0),
            tiers: Tiers::default(),
            enforced: Cell::new(false),
            enforced_spaces: OnceCell::new(),
            index: reading.config.rules.len(),
            final_cost,
            sharing,
            scope,
            kind,
            queue,
            ban,
            zone,
        };
        let quota = kind.quota(rule.rate.default, rule.burst.default, 0);
        match cost.zip(rule.written().cost).filter(|(_, cost)| !quota.is_sensible_for(*cost)) {
            Some((word, _)) => Err(word.invalid(format!(
                "expected at most the limit, {}, or nothing could pass",
                quota.capacity
            ))),
            None => Ok(rule),
        }
    }

    pub(super) fn written(&self) -> Written {
        Written {
            name: self.scope.name.text.clone(),
            kind: self.kind,
            rate: self.rate.default,
            burst: self.burst.default,
            dry_run: self.scope.dry_run,
            tiered: self.rate.variable.is_some(),
            cost: self.terms_variables().next().is_none().then_some(self.cost.default),
            key: self.scope.key.source.clone(),
        }
    }

    #[inline]
    pub fn link(&self) -> Option<&Link> {
        self.sharing.as_ref()?.link()
    }

    /// The configuration has been accepted.
    pub(super) fn attach(&self, zone: &Zone) {
        self.enforced_spaces.get_or_init(|| self.spaces(zone, false));
        self.scope.bind(self.terms_variables().chain(&self.final_cost));
        self.scope
            .name_keys(self.kind.name(), self.link().map_or("", |link| &link.secret).as_bytes());
    }

    /// A rule is known by its name, kind and key. Its dry runs may count `apart`.
    pub(super) fn key_space(
        &self,
        zone: &Zone,
        apart: bool,
        of: &str,
        kind: Option<Kind>,
    ) -> KeySpace {
        let (Scope { name, key, .. }, apart) = (&self.scope, if apart { "/dry" } else { "" });
        zone.key_space(
            format!("{}{}{apart} {of} {}", name.text, self.kind.mark(), key.source).as_bytes(),
            kind,
        )
    }

    pub(super) fn spaces(&self, zone: &Zone, apart: bool) -> KeySpaces {
        KeySpaces::new(self.scope.key.subnet, |of| {
            self.key_space(zone, apart, of, self.kind.stored_as()).lasting(self.is_lasting())
        })
    }

    pub(super) fn terms_variables(&self) -> impl Iterator<Item = &Value> {
        let priority = self.queue.as_ref().and_then(|queue| queue.priority.variable.as_ref());
        [&self.rate.variable, &self.burst.variable, &self.cost.variable]
            .into_iter()
            .flatten()
            .chain(priority)
    }

    /// Whether a request needs more thought than its key.
    pub(super) fn varies(&self) -> bool {
        self.terms_variables().chain(&self.scope.condition).next().is_some()
            || self.rate.default.count == 0
            || self.queue.is_some()
            || self.sharing.is_some()
            || self.final_cost.is_some()
            || self.kind == RuleKind::Bandwidth
            || self.scope.stage == Stage::AfterAuth
            || matches!(self.scope.key.when_empty, EmptyKey::Reject)
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.rate.default.period.millis() >= LASTING_PERIOD
    }

    /// A `dry` run delays nobody, so it counts as admitted those whom the queue would hold.
    #[inline]
    pub fn quota(&self, rate: Rate, burst: Option<u32>, dry: bool) -> Quota {
        let held = self.queue.as_ref().filter(|_| dry && rate.count > 0).map_or(0, |queue| {
            match self.kind {
                RuleKind::Concurrency => queue.length,
                _ => (queue.max_wait.saturating_mul(rate.count.into()) / rate.period.millis())
                    .min(queue.length.into()) as u32,
            }
        });
        self.kind.quota(rate, burst, held)
    }

    #[inline]
    pub fn measure(&self, quota: Quota) -> Measure {
        quota.limit(&self.calendar).map_or(Measure::Slots(quota.capacity), Measure::Rate)
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size(text.as_bytes())
        .filter(|size| *size < 1 << 60)
        .ok_or("expected a size, such as 500k or 10m")
}

fn calendar(name: &str) -> Result<Calendar, &'static str> {
    Calendar::named(name)
        .ok_or("expected a time zone from the system's tzdata, such as Asia/Shanghai")
}

//! A rule, and the parameters that declare it.

use std::cell::Cell;
use std::rc::Rc;

use limits::{Calendar, MAX_COUNT, Millis, Rate, parse_count, parse_size};
use store::Measure;

use super::ban::BanConfig;
use super::directives::Reading;
use super::key::EmptyKey;
use super::name::Name;
use super::parameters::Parameters;
use super::setting::Setting;
use super::tiers::Tiers;
use super::{ConfigError, Queue, RuleKind, Scope, Stage};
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
    calendar: Rc<Calendar>,
    pub cost: Setting<u32>,
    pub queue: Option<Queue>,
    /// The bytes of a response that are not paced.
    pub free: u64,
    pub(super) ban: Option<BanConfig>,
    pub(super) zone: Name,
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
        let zone = reading.name(parameters.word("zone")?.map_or("default", |word| word.value))?;
        parameters.finish()?;

        let limit = limit.ok_or_else(|| {
            reading.misuse(&format!("no {limit_name} for rule"), &scope.name.text)
        })?;
        let rule = Self {
            rate: Setting::read_with_default(reading, limit_name, (limit, default), |text| {
                kind.parse_limit(text.as_bytes())
            })?,
            burst: Setting::read(reading, burst, None, |text| parse_burst(kind, text).map(Some))?,
            cost: Setting::read(reading, cost, 1, |text| {
                parse_count(text.as_bytes()).ok_or_else(|| whole_number(0))
            })?,
            calendar: calendar.unwrap_or_else(Calendar::utc).into(),
            free: free.unwrap_or(0),
            tiers: Tiers::default(),
            enforced: Cell::new(false),
            scope,
            kind,
            queue,
            ban,
            zone,
        };
        let most = rule.burst.default.unwrap_or(rule.rate.default.count);
        match cost
            .filter(|_| rule.terms_variables().next().is_none() && kind != RuleKind::LeakyBucket)
        {
            Some(word) if (1..rule.cost.default).contains(&most) => {
                Err(word
                    .invalid(format!("expected at most the limit, {most}, or nothing could pass")))
            }
            _ => Ok(rule),
        }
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
            || self.kind == RuleKind::Bandwidth
            || self.scope.stage == Stage::AfterAuth
            || matches!(self.scope.key.when_empty, EmptyKey::Reject)
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.rate.default.period.millis() >= LASTING_PERIOD
    }

    /// A `dry` run delays nobody, so it counts as admitted those whom the queue would hold.
    pub fn measure(&self, rate: Rate, burst: Option<u32>, dry: bool) -> Measure {
        let held = self.queue.as_ref().filter(|_| dry && rate.count > 0).map_or(0, |queue| {
            match self.kind {
                RuleKind::Concurrency => queue.length,
                _ => (queue.max_wait.saturating_mul(rate.count.into()) / rate.period.millis())
                    .min(queue.length.into()) as u32,
            }
        });
        self.kind.measure(rate, burst, held, &self.calendar)
    }
}

fn parse_burst(kind: RuleKind, text: &str) -> Result<u32, String> {
    kind.parse_burst(text.as_bytes()).filter(|burst| *burst > 0).ok_or_else(|| match kind {
        RuleKind::Bandwidth => "expected a size from 1 to 1g, such as 256k, or a variable".into(),
        _ => whole_number(1),
    })
}

fn whole_number(least: u32) -> String {
    format!("expected a whole number from {least} to {MAX_COUNT}, or a variable")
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

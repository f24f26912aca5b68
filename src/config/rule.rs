//! A rule, and the parameters that declare it.

use std::cell::Cell;
use std::rc::Rc;

use limits::{Calendar, Kind, Limit, MAX_COUNT, Millis, Rate, parse_count};

use super::ban::BanConfig;
use super::directives::Reading;
use super::key::EmptyKey;
use super::name::Name;
use super::parameters::{Parameters, Word};
use super::tiers::Tiers;
use super::{ConfigError, Scope, Stage};
use crate::nginx::Value;

/// The counts of a rule with a period this long outlive a restart.
const LASTING_PERIOD: Millis = 3_600_000;

pub struct Rule {
    pub scope: Scope,
    pub kind: Kind,
    pub rate: Setting<Rate>,
    pub tiers: Tiers,
    /// `None` is the count of the rate.
    pub burst: Setting<Option<u32>>,
    calendar: Rc<Calendar>,
    pub cost: Setting<u32>,
    pub(super) ban: Option<BanConfig>,
    pub(super) zone: Name,
    /// Whether some block applies it other than as a dry run.
    pub(super) enforced: Cell<bool>,
}

/// A value that a request may bring, and the one that stands when it brings none.
pub struct Setting<T> {
    pub variable: Option<Value>,
    pub default: T,
}

impl Rule {
    pub(super) fn read(
        reading: &mut Reading<'_>,
        kind: Kind,
        name: &str,
        words: &[&str],
    ) -> Result<Self, ConfigError> {
        let name = reading.name(name)?;
        let mut parameters = Parameters::new(words);
        let (rate, default_rate) = (parameters.word("rate")?, parameters.word("default_rate")?);
        let burst = if kind == Kind::TokenBucket { parameters.word("burst")? } else { None };
        let calendar = match kind {
            Kind::FixedWindow => parameters.parsed("timezone", calendar)?,
            _ => None,
        };
        let mut scope = Scope::read(reading, name, &mut parameters, Some(429))?;
        scope.key.read_subnet(&mut parameters)?;
        let (cost, ban) = (parameters.word("cost")?, BanConfig::read(reading, &mut parameters)?);
        let zone = reading.name(parameters.word("zone")?.map_or("default", |word| word.value))?;
        parameters.finish()?;

        let rate = rate.ok_or_else(|| reading.misuse("no rate for rule", &scope.name.text))?;
        let rule = Self {
            rate: rate_setting(reading, rate, default_rate)?,
            burst: setting(reading, burst, None, |text| count(text, 1).map(Some))?,
            cost: setting(reading, cost, 1, |text| count(text, 0))?,
            calendar: calendar.unwrap_or_else(Calendar::utc).into(),
            tiers: Tiers::default(),
            enforced: Cell::new(false),
            scope,
            kind,
            ban,
            zone,
        };
        let most = rule.burst.default.unwrap_or(rule.rate.default.count);
        match cost.filter(|_| rule.terms_variables().next().is_none()) {
            Some(word) if (1..rule.cost.default).contains(&most) => {
                Err(word
                    .invalid(format!("expected at most the limit, {most}, or nothing could pass")))
            }
            _ => Ok(rule),
        }
    }

    pub(super) fn terms_variables(&self) -> impl Iterator<Item = &Value> {
        [&self.rate.variable, &self.burst.variable, &self.cost.variable].into_iter().flatten()
    }

    /// Whether a request needs more thought than its key.
    pub(super) fn varies(&self) -> bool {
        self.terms_variables().chain(&self.scope.condition).next().is_some()
            || self.rate.default.count == 0
            || self.scope.stage == Stage::AfterAuth
            || matches!(self.scope.key.when_empty, EmptyKey::Reject)
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.rate.default.period.millis() >= LASTING_PERIOD
    }

    /// `burst` defaults to the count of the rate.
    pub fn limit(&self, rate: Rate, burst: Option<u32>) -> Limit {
        Limit::new(self.kind, rate, burst.unwrap_or(rate.count), &self.calendar)
    }
}

/// A constant, or a variable with `default` behind it.
fn setting<'a, T, E: std::fmt::Display>(
    reading: &mut Reading<'_>,
    word: Option<Word<'a>>,
    default: T,
    parse: impl FnOnce(&'a str) -> Result<T, E>,
) -> Result<Setting<T>, ConfigError> {
    Ok(match word {
        Some(word) if word.has_variable() => {
            Setting { variable: Some(reading.config.compile(reading.conf, word)?), default }
        }
        Some(word) => Setting { variable: None, default: word.parse(parse)? },
        None => Setting { variable: None, default },
    })
}

fn rate_setting(
    reading: &mut Reading<'_>,
    rate: Word<'_>,
    default: Option<Word<'_>>,
) -> Result<Setting<Rate>, ConfigError> {
    let parse = |text: &str| Rate::parse(text.as_bytes());
    let constant = match (rate.has_variable(), default) {
        (true, Some(default)) => default,
        (false, None) => rate,
        (true, None) => {
            return Err(rate.invalid("expected default_rate= with it, for when it is empty or bad"));
        }
        (false, Some(default)) => {
            return Err(default.invalid("expected it only with rate=$variable"));
        }
    };
    setting(reading, Some(rate), constant.parse(parse)?, parse)
}

fn count(text: &str, least: u32) -> Result<u32, String> {
    let count = parse_count(text.as_bytes()).filter(|count| *count >= least);
    count.ok_or_else(|| {
        format!("expected a whole number from {least} to {MAX_COUNT}, or a variable")
    })
}

fn calendar(name: &str) -> Result<Calendar, &'static str> {
    Calendar::named(name)
        .ok_or("expected a time zone from the system's tzdata, such as Asia/Shanghai")
}

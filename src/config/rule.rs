//! A rule, and the parameters that declare it.

use std::cell::Cell;
use std::rc::Rc;

use limits::{Calendar, Kind, Limit, MAX_COUNT, Rate, parse_count};

use super::directives::Reading;
use super::key::{EmptyKey, KeyConfig};
use super::name::Name;
use super::parameters::{Parameters, Word};
use super::tiers::Tiers;
use super::{ConfigError, Stage};
use crate::nginx::Value;
use crate::request::LogPace;

pub struct Rule {
    pub name: Name,
    pub kind: Kind,
    pub key: KeyConfig,
    pub rate: Setting<Rate>,
    pub tiers: Tiers,
    /// `None` is the count of the rate.
    pub burst: Setting<Option<u32>>,
    calendar: Rc<Calendar>,
    pub cost: Setting<u32>,
    pub condition: Option<Value>,
    pub stage: Stage,
    pub status: u16,
    pub dry_run: bool,
    pub(super) zone: Name,
    /// Whether some block applies it other than as a dry run.
    pub(super) enforced: Cell<bool>,
    pub log_pace: LogPace,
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
        let key = KeyConfig::read(reading, &mut parameters)?;
        let (condition, cost) = (parameters.word("if")?, parameters.word("cost")?);
        let stage = if parameters.flag("after_auth")? { Stage::AfterAuth } else { Stage::Early };
        let status = parameters.parsed("status", status)?.unwrap_or(429);
        let dry_run = parameters.flag("dry_run")?;
        let zone = reading.name(parameters.word("zone")?.map_or("default", |word| word.value))?;
        parameters.finish()?;

        let rate = rate.ok_or_else(|| reading.misuse("no rate for rule", &name.text))?;
        if let Some(constant) = condition.filter(|word| !word.has_variable()) {
            return Err(constant.invalid("expected a variable, such as if=$is_bot"));
        }
        Ok(Self {
            rate: rate_setting(reading, rate, default_rate)?,
            burst: setting(reading, burst, None, |text| count(text, 1).map(Some))?,
            cost: setting(reading, cost, 1, |text| count(text, 0))?,
            condition: condition
                .map(|word| reading.config.compile(reading.conf, word))
                .transpose()?,
            calendar: calendar.unwrap_or_else(Calendar::utc).into(),
            tiers: Tiers::default(),
            enforced: Cell::new(false),
            log_pace: LogPace::default(),
            name,
            kind,
            key,
            stage,
            status,
            dry_run,
            zone,
        })
    }

    pub(super) fn terms_variables(&self) -> impl Iterator<Item = &Value> {
        [&self.rate.variable, &self.burst.variable, &self.cost.variable, &self.condition]
            .into_iter()
            .flatten()
    }

    /// Whether one request's terms can differ from another's, or bar it outright.
    pub(super) fn varies(&self) -> bool {
        self.terms_variables().next().is_some()
            || self.rate.default.count == 0
            || matches!(self.key.when_empty, EmptyKey::Reject)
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

/// nginx answers 408 and 499 by closing the connection, and turns 494 to 497 into 400.
fn status(text: &str) -> Result<u16, &'static str> {
    match text.parse() {
        Ok(code @ (400..=407 | 409..=493 | 500..=599)) => Ok(code),
        _ => Err("expected a status from 400 to 599, but not 408 or 494 to 499"),
    }
}

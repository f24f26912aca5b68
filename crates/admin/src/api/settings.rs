//! A rule's settings in JSON, both ways. What comes in is read by the code that reads directives.

use std::collections::HashMap;

use limits::{Now, Period, RuleKind};
use serde_json::{Map, Value};
use store::Until;

use super::Reply;
use super::input::{invalid, ttl};
use crate::{Clash, Live, Setting, Values, Written};

/// The words of a call, from its query and its body.
pub(super) type Fields = HashMap<String, String>;

impl Values {
    /// `off` is a limit only `for_key`.
    pub(super) fn read(fields: &Fields, rule: &Written, for_key: bool) -> Result<Self, Reply> {
        let mut values = Self::default();
        for (setting, name) in rule.settings() {
            let Some(text) = fields.get(name) else { continue };
            let bad = |advice| invalid(name, text, advice);
            match setting {
                Setting::Limit if for_key && text.trim().eq_ignore_ascii_case("off") => {
                    values.unlimited = true
                }
                Setting::Limit => {
                    values.rate = Some(rule.kind.parse_limit(text.as_bytes()).map_err(bad)?)
                }
                Setting::Burst => {
                    values.burst = Some(rule.kind.parse_set_burst(text).map_err(bad)?)
                }
                Setting::DryRun => {
                    values.dry_run =
                        Some(text.parse().map_err(|_| bad("expected true or false".into()))?);
                }
            }
        }
        Ok(values)
    }

    /// These, with `other` for what they leave open.
    pub(super) fn or(self, other: Self) -> Self {
        let (rate, burst) = (self.rate.or(other.rate), self.burst.or(other.burst));
        Self { rate, burst, dry_run: self.dry_run.or(other.dry_run), ..self }
    }

    pub(super) fn of(rule: &Written) -> Self {
        Self {
            rate: Some(rule.rate),
            unlimited: false,
            burst: rule.burst,
            dry_run: Some(rule.dry_run),
        }
    }

    /// As `nginx -t` would: beside the `live` changes as they are, and once those with a ttl have ended.
    /// A change that is `passing` ends too, and what it replaced does not come back.
    pub(super) fn check(
        self,
        rule: &Written,
        names: &[&str],
        live: &Live,
        passing: bool,
        now: Now,
    ) -> Result<(), Reply> {
        if self == Self::default() {
            return Err(Reply::problem(
                400,
                format!("expected a JSON object with any of: {}", names.join(" ")),
            ));
        }
        let lasting = live.values(Now { wall: Until::FOREVER.0 - 1, ..now });
        let left = Self {
            rate: lasting.rate.filter(|_| self.rate.is_none()),
            burst: lasting.burst.filter(|_| self.burst.is_none()),
            ..lasting
        };
        let stages = [self.or(live.values(now)), self.or(lasting)];
        let clash = stages.into_iter().chain(passing.then_some(left)).find_map(|values| {
            let values = values.or(Self::of(rule));
            rule.clash(values.rate?, values.burst).filter(|_| !self.unlimited)
        });
        clash.map_or(Ok(()), |Clash { parameter, value, limit }| {
            let advice = format!("expected at least the rule's {parameter}, {value}");
            Err(Reply::problem(400, format!("invalid limit {limit}, {advice}")))
        })
    }

    /// With `all`, also those that are not set.
    pub(super) fn show(self, rule: &Written, all: bool) -> Map<String, Value> {
        let value = |setting| match setting {
            Setting::Limit if self.unlimited => "off".into(),
            Setting::Limit if rule.kind == RuleKind::Concurrency => {
                self.rate.map(|it| it.count).into()
            }
            Setting::Limit => self.rate.map(|rate| rule.kind.write_limit(rate)).into(),
            Setting::Burst => self.burst.into(),
            Setting::DryRun => Value::from(self.dry_run),
        };
        let values = rule.settings().map(|(setting, name)| (name.to_owned(), value(setting)));
        values.filter(|(_, value)| all || !value.is_null()).collect()
    }

    /// For the log.
    pub(super) fn describe(self, rule: &Written, fields: &Fields) -> String {
        let word = |(name, value): (String, Value)| {
            format!("{name}={}", value.to_string().trim_matches('"'))
        };
        let words: Vec<_> = self.show(rule, false).into_iter().map(word).collect();
        let lasting = fields
            .get("ttl")
            .and_then(|ttl| Period::parse_duration(ttl).ok())
            .map(|it| format!(" for {}", it.as_duration()));
        words.join(" ") + &lasting.unwrap_or_default()
    }
}

pub(super) fn until(fields: &Fields, now: Now) -> Result<Until, Reply> {
    fields.get("ttl").map_or(Ok(Until::FOREVER), |text| ttl(text, now))
}

//! A rule, and the parameters that declare it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use admin::Written;
use limits::{Calendar, MAX_COUNT, Period, Quota, Rate, RuleKind, parse_size};
use store::{Feedback, KeySpaces, Measure, Stats, Zone};

use super::ban::BanConfig;
use super::key::EmptyKey;
use super::name::Name;
use super::parameters::{Parameters, Word, name_of, whole_number};
use super::reading::Reading;
use super::setting::Setting;
use super::tiers::Tiers;
use super::{ConfigError, Link, Queue, Scope, Sharing, Stage, care};
use crate::nginx::Value;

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
    pub care: Feedback,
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
        let (name, is_breaker) = (reading.name(name)?, kind == RuleKind::Breaker);
        let mut parameters = Parameters::new(words);
        if is_breaker {
            parameters.assume("key=all");
        }
        let limit_name = kind.limit_name();
        let (limit, default) = match kind {
            RuleKind::Breaker => (None, None),
            _ => (parameters.word(limit_name)?, parameters.word(&format!("default_{limit_name}"))?),
        };
        let burst = parameters.word_if(kind.has_burst(), "burst")?;
        let (care, care_word) = care::read(kind, &mut parameters)?;
        let queue = if kind.has_queue() { Queue::read(reading, &mut parameters)? } else { None };
        let timezone = parameters.word_if(kind == RuleKind::FixedWindow, "timezone")?;
        let mut scope =
            Scope::read(reading, name, &mut parameters, Some(if is_breaker { 503 } else { 429 }))?;
        scope.key.read_subnet(&mut parameters)?;
        let counts_requests = !is_breaker && kind != RuleKind::Bandwidth;
        let free = parameters.word_if(kind == RuleKind::Bandwidth, "free")?;
        let cost = parameters.word_if(counts_requests, "cost")?;
        let final_cost =
            parameters.word_if(counts_requests && kind != RuleKind::Concurrency, "final_cost")?;
        let ban = if counts_requests { BanConfig::read(reading, &mut parameters)? } else { None };
        let sharing =
            if is_breaker { None } else { Sharing::read(reading, &mut parameters, true)? };
        let zone = reading.name(parameters.word("zone")?.map_or("default", |word| word.value))?;
        parameters.finish()?;

        let rate = match limit {
            Some(limit) => {
                Setting::read_with_default(reading, limit_name, (limit, default), |text| {
                    kind.parse_limit(text.as_bytes())
                })?
            }
            None if is_breaker => {
                Setting { variable: None, default: Rate { count: 1, period: Period::SECOND } }
            }
            None => {
                return Err(reading.misuse(&format!("no {limit_name} for rule"), &scope.name.text));
            }
        };
        let or_variable = |advice: String| advice + ", or a variable";
        let rule = Self {
            burst: Setting::read(reading, burst, None, |text| {
                kind.parse_set_burst(text).map(Some).map_err(or_variable)
            })?,
            cost: Setting::read(reading, cost, 1, |text| {
                whole_number(0..=MAX_COUNT)(text).map_err(or_variable)
            })?,
            final_cost: final_cost.map(|word| read_final_cost(reading, word)).transpose()?,
            calendar: timezone.map_or(Ok(Calendar::utc()), |word| word.parse(calendar))?.into(),
            free: free.map_or(Ok(0), |word| word.parse(size))?,
            tiers: Tiers::default(),
            enforced: Cell::new(false),
            enforced_spaces: OnceCell::new(),
            index: reading.config.rules.len(),
            scope,
            kind,
            rate,
            care,
            sharing,
            queue,
            ban,
            zone,
        };
        rule.check(cost, care_word).map(|()| rule)
    }

    /// Refuses parameters that are each valid, and make no sense together.
    fn check(&self, cost: Option<Word<'_>>, care: Option<Word<'_>>) -> Result<(), ConfigError> {
        let clash = self.written().clash(self.rate.default, self.burst.default);
        let is_named = |word: &Word<'_>| {
            clash.as_ref().is_some_and(|it| name_of(word.whole).eq_ignore_ascii_case(it.parameter))
        };
        match (cost.into_iter().chain(care).find(is_named).zip(clash.as_ref()), care) {
            (Some((word, clash)), _) => {
                Err(word.invalid(format!("expected at most the limit, {}", clash.limit)))
            }
            (_, Some(word)) if self.sharing.is_some() => {
                let word =
                    if matches!(self.care, Feedback::Adaptive(_)) { care::ADAPTIVE } else { word };
                Err(word
                    .invalid("expected no redis= with it: each node follows its backend by itself"))
            }
            _ => Ok(()),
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
            care: self.care,
            key: self.scope.key.source.clone(),
        }
    }

    #[inline]
    pub fn link(&self) -> Option<&Link> {
        self.sharing.as_ref()?.link()
    }

    /// The configuration has been accepted.
    pub(super) fn attach(&self, zone: &Zone, board: Option<&Stats>) {
        let lasting = Zone::saves_counts_of(self.rate.default.period);
        let spaces = self.enforced_spaces.get_or_init(|| self.spaces(zone, false, lasting));
        self.scope.panel.get().inspect(|panel| panel.reseat(spaces, self.scope.key.shown));
        self.scope.bind(self.terms_variables().chain(&self.final_cost));
        self.scope.name_keys(
            self.kind.name(),
            self.link().map_or("", |link| &link.secret).as_bytes(),
            board,
        );
    }

    /// A rule is known by its name, kind and key. Its dry runs may count `apart`.
    pub(super) fn spaces(&self, zone: &Zone, apart: bool, lasting: bool) -> KeySpaces {
        let (Scope { name, key, .. }, apart) = (&self.scope, if apart { "/dry" } else { "" });
        let kind = self.care.stored_as().or(self.kind.stored_as());
        KeySpaces::new(key.subnet, |of| {
            let identity = format!("{}{}{apart} {of} {}", name.text, self.kind.mark(), key.written);
            zone.key_space(identity.as_bytes(), kind).in_rule(&name.text).lasting(lasting)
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
            || self.needs_long_way()
    }

    /// Whether a request may need more than a charge, or a refusal for want of room.
    pub fn needs_long_way(&self) -> bool {
        self.needs_own_terms()
            || self.scope.stage == Stage::AfterAuth
            || matches!(self.scope.key.when_empty, EmptyKey::Reject)
    }

    /// Whether a request's terms must be its own, to hold its dealings with Redis or to pace it by.
    #[inline]
    pub fn needs_own_terms(&self) -> bool {
        self.sharing.is_some() || self.kind == RuleKind::Bandwidth
    }

    /// Whether it has more to do once a request that it admitted has been answered.
    #[inline]
    pub fn is_followed_up(&self) -> bool {
        self.final_cost.is_some() || self.care.learns()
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
        Measure::new(quota, &self.care, &self.calendar)
    }
}

fn read_final_cost(reading: &mut Reading<'_>, word: Word<'_>) -> Result<Value, ConfigError> {
    match word.has_variable() {
        true => reading.config.compile(reading.conf, word),
        false => Err(word.invalid("expected a variable. A constant is written as cost=")),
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

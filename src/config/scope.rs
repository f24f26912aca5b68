//! The parameters that rules and lists share: whom they are for, when, and how they refuse.

use std::cell::OnceCell;

use store::{Metric, Naming, Stats, StatsBlock};

use super::key::KeyConfig;
use super::name::Name;
use super::parameters::Parameters;
use super::reading::Reading;
use super::{ConfigError, Stage};
use crate::nginx::{Request, Value, variables_only};
use crate::request::LogPace;

pub struct Scope {
    pub name: Name,
    pub key: KeyConfig,
    pub(super) condition: Option<Value>,
    pub stage: Stage,
    pub status: u16,
    pub dry_run: bool,
    pub log_pace: LogPace,
    /// Set before any request, as is `panel` if the configuration has a board.
    pub naming: OnceCell<Naming>,
    pub panel: OnceCell<StatsBlock>,
}

impl Scope {
    /// `status` is the default. Without one, it never refuses.
    pub(super) fn read(
        reading: &mut Reading<'_>,
        name: Name,
        parameters: &mut Parameters<'_>,
        status: Option<u16>,
    ) -> Result<Self, ConfigError> {
        let key = KeyConfig::read(reading, parameters)?;
        let condition = parameters.word("if")?.map(|word| {
            let condition = reading.config.compile(reading.conf, word)?;
            // With any text in it, such as `!$bot`, it would never be empty.
            let advice = "expected a variable, such as if=$is_bot. Write a test as a map";
            variables_only(word.value).then_some(condition).ok_or_else(|| word.invalid(advice))
        });
        let condition = condition.transpose()?;
        let stage = if parameters.flag("after_auth")? { Stage::AfterAuth } else { Stage::Early };
        let (status, dry_run) = match status {
            Some(usual) => (
                parameters.parsed("status", parse_status)?.unwrap_or(usual),
                parameters.flag("dry_run")?,
            ),
            None => (0, false),
        };
        let (log_pace, naming, panel) = Default::default();
        Ok(Self { name, key, condition, stage, status, dry_run, log_pace, naming, panel })
    }

    #[inline(always)]
    pub fn applies_to(&self, request: Request<'_>) -> bool {
        self.condition.as_ref().is_none_or(|it| !matches!(it.evaluate(request), b"" | b"0"))
    }

    pub fn count(&self, figure: Metric) {
        self.panel.get().inspect(|panel| panel.count(figure));
    }

    /// Whether it may count a client for want of a key. Before authentication, none is barred.
    pub(super) fn falls_back(&self) -> bool {
        let spares = matches!(self.key.when_empty, super::EmptyKey::Reject);
        self.key.falls_back() || (spares && self.stage == Stage::AfterAuth)
    }

    pub(super) fn name_keys(&self, kind: &str, secret: &[u8], board: Option<&Stats>) {
        let mut naming =
            Naming::new(secret, [&self.name.text, kind, &self.key.source], self.key.subnet);
        (naming.shown, naming.binary) = (self.key.shown, self.key.source == "$binary_remote_addr");
        naming.mask = board.map_or(naming.mask, Stats::secret);
        self.naming.get_or_init(|| naming);
    }

    /// Readies its own values, and `others` of the same rule.
    pub(super) fn bind<'a>(&'a self, others: impl Iterator<Item = &'a Value>) {
        // What an `after_auth` rule reads in a block with no authentication is not final.
        let provisional = self.stage == Stage::AfterAuth;
        others.chain(&self.condition).chain(&self.key.value).for_each(|it| it.bind(provisional));
    }
}

/// nginx answers 408 and 499 by closing the connection, and turns 494 to 497 into 400.
fn parse_status(text: &str) -> Result<u16, &'static str> {
    match text.parse() {
        Ok(code @ (400..=407 | 409..=493 | 500..=599)) => Ok(code),
        _ => Err("expected a status from 400 to 599, but not 408 or 494 to 499"),
    }
}

//! What an `http`, `server` or `location` block says, and what it inherits.

use std::rc::Rc;

use super::name::Name;
use super::{Config, ConfigError, ListConfig, MOST_RULES, Plan, Rule, Step};
use crate::nginx::{Endpoint, Level};

/// What `throttle` can name.
#[derive(Clone)]
pub(super) enum Member {
    Rule(Rc<Rule>),
    List(Rc<ListConfig>),
}

impl Member {
    fn name(&self) -> &str {
        match self {
            Self::Rule(rule) => &rule.scope.name.text,
            Self::List(list) => &list.scope.name.text,
        }
    }
}

/// The rules that appear in the `RateLimit` headers.
#[derive(Clone)]
pub enum Shown {
    All,
    Only(Rc<[Name]>),
}

#[derive(Clone, Copy)]
pub struct Logging {
    pub level: Option<Level>,
    pub every: bool,
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: Some(Level::Error), every: false }
    }
}

#[derive(Default)]
pub struct Block {
    pub plan: Plan,
    pub api: Option<Endpoint>,
    /// What it applies by name, with what it inherits.
    members: Vec<Member>,
    pub(super) applied: Vec<Name>,
    pub(super) dropped: Vec<Name>,
    pub(super) drops_all: bool,
    pub(super) dry_run: Option<bool>,
    pub(super) headers: Option<Shown>,
    pub(super) logging: Option<Logging>,
}

impl Block {
    /// Makes the plan. Rules add up from level to level; other settings are inherited.
    pub(super) fn inherit(&mut self, outer: &Self, config: &mut Config) -> Result<(), ConfigError> {
        self.members = self.members(outer, config)?;
        if let Some(Shown::Only(names)) = &self.headers {
            names.iter().try_for_each(|name| config.rule(name).map(drop))?;
        }
        self.dry_run = self.dry_run.or(outer.dry_run);
        self.headers = self.headers.take().or_else(|| outer.headers.clone());
        self.logging = self.logging.or(outer.logging);

        let (mut steps, mut lists) = (Vec::new(), Vec::new());
        for member in &self.members {
            match member {
                Member::Rule(rule) => steps.push(self.step(rule, config)?),
                Member::List(list) => lists.push(list.clone()),
            }
        }
        self.plan = Plan::new(steps, lists, config.slot, self.logging.unwrap_or_default());
        Ok(())
    }

    fn members(&self, outer: &Self, config: &Config) -> Result<Vec<Member>, ConfigError> {
        let mut members = if self.drops_all { Vec::new() } else { outer.members.clone() };
        for name in &self.dropped {
            config.member(name)?;
            members.retain(|member| member.name() != name.text);
        }
        for name in &self.applied {
            if !members.iter().any(|member| member.name() == name.text) {
                members.push(config.member(name)?);
            }
            if members.iter().filter(|member| matches!(member, Member::Rule(_))).count()
                > MOST_RULES
            {
                let advice =
                    format!("expected at most {MOST_RULES} in a block, with those inherited");
                return Err(name.error("too many rules at", advice));
            }
        }
        Ok(members)
    }

    fn step(&self, rule: &Rc<Rule>, config: &mut Config) -> Result<Rc<Step>, ConfigError> {
        let shown = match &self.headers {
            Some(Shown::All) => true,
            Some(Shown::Only(names)) => names.iter().any(|name| name.text == rule.scope.name.text),
            None => false,
        };
        config.step(rule, self.dry_run == Some(true), shown)
    }
}

//! What an `http`, `server` or `location` block says, and the plan that follows from it.

use std::rc::Rc;

use super::name::Name;
use super::{Config, ConfigError, Counts, Rule, Step};
use crate::nginx::{Level, Slot};

/// The most rules that apply in one block. A request locks a key of each at once.
pub const MOST_RULES: usize = 32;

/// When, in a request, a rule is decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Early,
    AfterAuth,
}

impl Stage {
    pub const ALL: [Self; 2] = [Self::Early, Self::AfterAuth];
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
        Self { level: Some(Level::Warn), every: false }
    }
}

#[derive(Default)]
pub struct Block {
    pub plan: Plan,
    pub(super) applied: Vec<Name>,
    pub(super) dropped: Vec<Name>,
    pub(super) drops_all: bool,
    pub(super) dry_run: Option<bool>,
    pub(super) headers: Option<Shown>,
    pub(super) logging: Option<Logging>,
}

/// All that a request needs of its block.
#[derive(Default)]
pub struct Plan {
    /// In the order applied, outer blocks first.
    pub steps: Box<[Rc<Step>]>,
    early: Box<[Rc<Step>]>,
    after_auth: Box<[Rc<Step>]>,
    /// Where the early stage is one rule on its usual terms, a copy of how it counts. Each
    /// pointer that a request follows is a cache miss, since the kernel ran just before it.
    pub lone: Option<(Rc<Step>, Counts)>,
    pub slot: Slot,
    pub logging: Logging,
}

impl Plan {
    /// Follows [`Config::attach`].
    pub fn attach(&mut self) {
        if let [step] = &*self.early {
            let counts = step.counts.get().filter(|counts| !counts.varies);
            self.lone = counts.map(|counts| (step.clone(), counts.clone()));
        }
    }

    #[inline(always)]
    pub fn steps_at(&self, stage: Stage) -> &[Rc<Step>] {
        match stage {
            Stage::Early => &self.early,
            Stage::AfterAuth => &self.after_auth,
        }
    }
}

impl Block {
    /// Makes the plan. Rules add up from level to level; other settings are inherited.
    pub(super) fn inherit(&mut self, outer: &Self, config: &mut Config) -> Result<(), ConfigError> {
        let rules = self.rules(outer, config)?;
        if let Some(Shown::Only(names)) = &self.headers {
            names.iter().try_for_each(|name| config.rule(name).map(drop))?;
        }
        self.dry_run = self.dry_run.or(outer.dry_run);
        self.headers = self.headers.take().or_else(|| outer.headers.clone());
        self.logging = self.logging.or(outer.logging);

        let steps: Box<[Rc<Step>]> =
            rules.into_iter().map(|rule| self.step(rule, config)).collect();
        let at = |stage| steps.iter().filter(|step| step.rule.stage == stage).cloned().collect();
        let (early, after_auth) = (at(Stage::Early), at(Stage::AfterAuth));
        let logging = self.logging.unwrap_or_default();
        self.plan = Plan { steps, early, after_auth, lone: None, slot: config.slot, logging };
        Ok(())
    }

    fn rules(&self, outer: &Self, config: &Config) -> Result<Vec<Rc<Rule>>, ConfigError> {
        let inherited = outer.plan.steps.iter().filter(|_| !self.drops_all);
        let mut rules: Vec<_> = inherited.map(|step| step.rule.clone()).collect();
        for name in &self.dropped {
            let dropped = config.rule(name)?;
            rules.retain(|rule| !Rc::ptr_eq(rule, dropped));
        }
        for name in &self.applied {
            let applied = config.rule(name)?;
            if !rules.iter().any(|rule| Rc::ptr_eq(rule, applied)) {
                rules.push(applied.clone());
            }
            if rules.len() > MOST_RULES {
                let advice =
                    format!("expected at most {MOST_RULES} in a block, with those inherited");
                return Err(name.error("too many rules at", advice));
            }
        }
        Ok(rules)
    }

    fn step(&self, rule: Rc<Rule>, config: &mut Config) -> Rc<Step> {
        let dry = rule.dry_run || self.dry_run == Some(true);
        let shown = match &self.headers {
            Some(Shown::All) => true,
            Some(Shown::Only(names)) => names.iter().any(|name| name.text == rule.name.text),
            None => false,
        };
        config.step(rule, dry, shown && !dry)
    }
}

//! All that a request needs of its block.

use std::rc::Rc;

use limits::RuleKind;

use super::block::Logging;
use super::{ListConfig, Scope, Step};
use crate::nginx::Slot;
use crate::request::Lone;

/// The most rules that apply in one block. A request locks a key of each at once.
pub const MOST_RULES: usize = 32;

/// When, in a request, a rule or list is decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Early,
    AfterAuth,
}

impl Stage {
    pub const ALL: [Self; 2] = [Self::Early, Self::AfterAuth];
}

/// What is decided at one time.
#[derive(Default)]
pub struct Checks {
    /// Whitelists first.
    pub lists: Box<[Rc<ListConfig>]>,
    /// In the order applied, outer blocks first.
    pub steps: Box<[Rc<Step>]>,
    pub has_shared: bool,
    pub has_breaker: bool,
}

impl Checks {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.lists.is_empty()
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.lists
            .iter()
            .map(|list| &list.scope)
            .chain(self.steps.iter().map(|step| &step.rule.scope))
    }
}

#[derive(Default)]
pub struct Plan {
    pub all: Checks,
    /// What a CORS preflight meets.
    pub lists_only: Checks,
    early: Checks,
    after_auth: Checks,
    pub lone: Option<Lone>,
    pub slot: Slot,
    pub logging: Logging,
    /// Whether the block has `ssi`, `add_before_body` or `add_after_body`.
    pub filters_make_subrequests: bool,
}

impl Plan {
    pub(super) fn new(
        steps: Vec<Rc<Step>>,
        lists: Vec<Rc<ListConfig>>,
        slot: Slot,
        logging: Logging,
    ) -> Self {
        let mut lists: Vec<_> = lists.into_iter().map(|list| (list.scope.stage, list)).collect();
        // A rule brings the list that it bans on. A key that it only has late, the list has no sooner.
        for (step, list) in steps.iter().filter_map(|step| Some((step, step.bans_on.as_ref()?))) {
            let ready = if list.settings.is_text { step.rule.scope.stage } else { Stage::Early };
            match lists.iter_mut().find(|(_, applied)| Rc::ptr_eq(applied, list)) {
                Some((stage, _)) => *stage = ready.max(*stage),
                None => lists.push((ready.max(list.scope.stage), list.clone())),
            }
        }
        lists.sort_by_key(|(_, list)| !list.settings.is_whitelist());

        let checks = |wanted: Option<Stage>| {
            let is_wanted = |stage| wanted.is_none_or(|wanted| wanted == stage);
            Checks {
                has_breaker: steps.iter().any(|step| step.rule.kind == RuleKind::Breaker),
                has_shared: steps.iter().any(|step| step.rule.sharing.is_some()),
                lists: lists
                    .iter()
                    .filter(|(stage, _)| is_wanted(*stage))
                    .map(|(_, list)| list.clone())
                    .collect(),
                steps: steps
                    .iter()
                    .filter(|step| is_wanted(step.rule.scope.stage))
                    .cloned()
                    .collect(),
            }
        };
        let [all, early, after_auth] =
            [None, Some(Stage::Early), Some(Stage::AfterAuth)].map(checks);
        let lists_only = Checks { lists: all.lists.clone(), ..Checks::default() };
        Self { all, lists_only, early, after_auth, slot, logging, ..Self::default() }
    }

    /// Follows [`Config::attach`](super::Config::attach).
    pub fn attach(&mut self) {
        self.lone = Lone::of(self);
    }

    #[inline(always)]
    pub fn checks_at(&self, stage: Stage) -> &Checks {
        match stage {
            Stage::Early => &self.early,
            Stage::AfterAuth => &self.after_auth,
        }
    }
}

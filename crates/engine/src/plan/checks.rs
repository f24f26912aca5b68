//! The plan of one block: which lists and rules a request meets there, and when.

use std::cell::Cell;
use std::rc::Rc;

use limits::RuleKind;

use super::{AccessList, Rule, Runtime, Variant};
use crate::spec::{BlockSpec, Logging, Stage};

/// A rule, as one block applies it.
#[derive(Clone)]
pub struct Step {
    pub rule: Rc<Rule>,
    pub variant: Variant,
    /// Whether a pass leaves nothing to show or to release, so that a summary of it will do.
    pub is_quiet: bool,
}

/// Which instance of the decision serves some checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Empty,
    /// A single [plain](Rule::is_plain) rule, with any lists.
    OnePlainRule,
    Any,
}

/// The lists and rules that are decided at one time.
#[derive(Default)]
pub struct Checks {
    pub shape: Shape,
    pub logging: Logging,
    /// How many more decisions pass before one is sampled for an untrusted proxy.
    pub(crate) until_sample: Cell<u8>,
    /// Whitelists first.
    pub lists: Box<[Rc<AccessList>]>,
    /// In the order applied, outer blocks first.
    pub steps: Box<[Step]>,
}

impl Checks {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.shape == Shape::Empty
    }
}

/// All that a request needs of its block.
#[derive(Default)]
pub struct Plan {
    pub early: Checks,
    pub after_auth: Checks,
    /// Both stages at once, for a request that the block answers by itself.
    pub all: Checks,
    pub lists_only: Checks,
}

impl Runtime {
    /// The plan of a block of the configuration that this was built from.
    pub fn plan(&self, block: &BlockSpec) -> Plan {
        let steps = block.rules().filter_map(|index| self.rules.get(index));
        let variant = |rule: &Rule| match block.shows(&rule.spec) {
            _ if block.is_dry() => Variant::InDryBlock,
            true => Variant::Shown,
            false => Variant::Hidden,
        };
        let step = |rule: &Rc<Rule>| {
            let is_quiet =
                variant(rule) != Variant::Shown && rule.spec.kind != RuleKind::Concurrency;
            Step { rule: rule.clone(), variant: variant(rule), is_quiet }
        };
        let steps: Vec<_> = steps.map(step).collect();
        let checks = |list_stages: &[Stage], rule_stages: &[Stage]| {
            let lists = block.lists().iter().filter(|(_, stage)| list_stages.contains(stage));
            let lists: Box<_> =
                lists.filter_map(|(index, _)| self.lists.get(*index).cloned()).collect();
            let steps =
                steps.iter().filter(|step| rule_stages.contains(&step.rule.spec.common.stage));
            let steps: Box<_> = steps.cloned().collect();
            let shape = shape_of(&steps, !lists.is_empty());
            Checks { shape, logging: block.logging(), until_sample: Cell::new(0), lists, steps }
        };
        Plan {
            early: checks(&[Stage::Early], &[Stage::Early]),
            after_auth: checks(&[Stage::AfterAuth], &[Stage::AfterAuth]),
            all: checks(&Stage::ALL, &Stage::ALL),
            lists_only: checks(&Stage::ALL, &[]),
        }
    }
}

fn shape_of(steps: &[Step], has_lists: bool) -> Shape {
    match steps {
        [] if !has_lists => Shape::Empty,
        [Step { rule, .. }] if rule.is_plain() => Shape::OnePlainRule,
        _ => Shape::Any,
    }
}

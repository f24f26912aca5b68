//! The live changes to a running configuration's rules.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use admin::{Changes, Live};
use store::{List, Revision};

use super::{Config, Rule};
use crate::nginx::now;

/// The event loop's copy of one list of live changes.
pub struct Steering {
    pub(super) changes: RefCell<Changes>,
    pulse: Revision,
    seen: Cell<u64>,
}

impl Steering {
    pub(super) fn new<'a>(
        list: List,
        rules: impl Iterator<Item = &'a Rc<Rule>>,
        before: Option<&Self>,
    ) -> Self {
        let pulse = list.revision();
        let before = before.map(|it| it.changes.borrow());
        let mut changes =
            Changes::new(list, rules.map(|rule| rule.written()), before.as_deref(), now());
        Self { seen: changes.refresh(now()).into(), changes: changes.into(), pulse }
    }
}

/// Tells a request, in a few instructions, that its rule is as the file has it.
#[derive(Clone)]
pub struct Watch {
    pub pulse: Revision,
    /// A pulse at which the rule had no live change.
    calm_at: Cell<u64>,
    steering: Rc<Steering>,
    place: usize,
}

impl Watch {
    pub(super) fn new(steering: &Rc<Steering>, rule: &str) -> Option<Self> {
        let place = steering.changes.borrow().place_of(rule)?;
        Some(Self {
            pulse: steering.pulse.clone(),
            calm_at: u64::MAX.into(),
            steering: steering.clone(),
            place,
        })
    }

    #[inline(always)]
    pub fn is_calm(&self) -> bool {
        self.pulse.read() == self.calm_at.get() || self.look().is_none()
    }

    /// The rule's live changes, if any is in force.
    #[cold]
    #[inline(never)]
    pub fn look(&self) -> Option<Ref<'_, Live>> {
        let Steering { changes, pulse, seen, .. } = &*self.steering;
        if pulse.read() != seen.get()
            && let Ok(mut changes) = changes.try_borrow_mut()
        {
            seen.set(changes.refresh(now()));
        }
        let live = Ref::filter_map(changes.try_borrow().ok()?, |it| it.of(self.place)).ok()?;
        if live.values(now()) == Default::default() && !live.has_keys(now()) {
            self.calm_at.set(seen.get());
            return None;
        }
        Some(live)
    }
}

impl Config {
    pub(super) fn steering_of<'a>(&'a self, rule: &'a Rule) -> Option<&'a Rc<Steering>> {
        rule.link().map_or(&self.steering, |link| &link.steering).get()
    }

    /// Each Redis's, and then the node's own.
    pub(super) fn steerings(&self) -> impl Iterator<Item = &Rc<Steering>> {
        self.links
            .iter()
            .map(|link| &link.steering)
            .chain([&self.steering])
            .filter_map(|it| it.get())
    }
}

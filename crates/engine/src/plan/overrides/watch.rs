//! How the event loop reads overrides, at almost no cost while a rule has none.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use limits::Now;
use store::Revision;

use super::{OverrideSet, RuleOverrides};

/// The event loop's copy of one list of overrides.
pub struct OverrideCopy {
    pub set: RefCell<OverrideSet>,
    pub(crate) revision: Revision,
}

impl OverrideCopy {
    pub(crate) fn new(mut set: OverrideSet, now: Now) -> Self {
        set.refresh(now);
        Self { revision: set.list.revision(), set: set.into() }
    }
}

/// Tells a request, by comparing one word, that its rule has no override.
pub struct OverrideWatch {
    revision: Revision,
    /// A revision at which the rule had none.
    empty_at: Cell<u64>,
    copy: Rc<OverrideCopy>,
    /// The rule's index in the copy.
    index: usize,
}

impl OverrideWatch {
    pub fn new(copy: &Rc<OverrideCopy>, rule: &str) -> Option<Self> {
        let index = copy.set.borrow().index_of(rule)?;
        Some(Self {
            revision: copy.revision.clone(),
            empty_at: u64::MAX.into(),
            copy: copy.clone(),
            index,
        })
    }

    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// False if the list has not changed since the rule was last seen to have no override.
    #[inline(always)]
    pub fn may_have_any(&self) -> bool {
        self.revision.read() != self.empty_at.get()
    }

    #[cold]
    #[inline(never)]
    pub fn has_any(&self, now: Now) -> bool {
        self.read(now).is_some()
    }

    /// The rule's overrides, if any is in force.
    pub fn read(&self, now: Now) -> Option<Ref<'_, RuleOverrides>> {
        if let Ok(mut set) = self.copy.set.try_borrow_mut()
            && set.revision() != self.revision.read()
        {
            set.refresh(now);
        }
        let set = self.copy.set.try_borrow().ok()?;
        let revision = set.revision();
        let overrides = Ref::filter_map(set, |set| set.at(self.index)).ok()?;
        if overrides.is_empty(now) {
            self.empty_at.set(revision);
            return None;
        }
        Some(overrides)
    }
}

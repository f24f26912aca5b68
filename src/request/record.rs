//! What the rules have said of a request, through all its redirects.

use std::rc::Rc;
use std::{iter, ptr};

use limits::Rate;
use store::Verdict;

use crate::config::{Plan, Step};
use crate::nginx::{OutOfMemory, Request, Slot};

#[derive(Clone, Copy)]
pub struct Judgement<'r> {
    pub step: &'r Step,
    pub rate: Rate,
    pub verdict: Verdict,
}

impl Judgement<'_> {
    pub fn refuses(&self) -> bool {
        !self.verdict.fits && !self.step.dry
    }

    /// In whole seconds, rounded up.
    pub fn retry_after(&self) -> Option<u64> {
        self.verdict.retry_in.map(|wait| wait.div_ceil(1000))
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'r> {
    earlier: Option<&'r Entry<'r>>,
    judgement: Judgement<'r>,
    /// Set on an entry that repeats the judgement by which a block refused the request.
    refused_in: Option<&'r Plan>,
}

#[derive(Clone, Copy)]
pub struct Record<'r> {
    pub request: Request<'r>,
    slot: Slot,
    newest: Option<&'r Entry<'r>>,
}

impl<'r> Record<'r> {
    #[inline(always)]
    pub fn of(request: Request<'r>, plan: &Plan) -> Self {
        Self { request, slot: plan.slot, newest: request.record(plan.slot) }
    }

    #[inline(always)]
    pub fn add(
        &mut self,
        judgement: Judgement<'r>,
        refused_in: Option<&'r Plan>,
    ) -> Result<(), OutOfMemory> {
        let entry = self.request.keep(Entry { earlier: self.newest, judgement, refused_in })?;
        self.request.set_record(self.slot, entry);
        self.newest = Some(entry);
        Ok(())
    }

    fn entries(self) -> impl Iterator<Item = &'r Entry<'r>> {
        iter::successors(self.newest, |entry| entry.earlier)
    }

    /// Newest first.
    pub fn judgements(self) -> impl Iterator<Item = &'r Judgement<'r>> {
        self.judgements_since(Self { newest: None, ..self })
    }

    /// Newest first.
    pub fn judgements_since(self, before: Self) -> impl Iterator<Item = &'r Judgement<'r>> {
        let is_new = move |entry: &&Entry| before.newest.is_none_or(|old| !ptr::eq(old, *entry));
        let entries = self.entries().take_while(is_new);
        entries.filter(|entry| entry.refused_in.is_none()).map(|entry| &entry.judgement)
    }

    /// The judgement by which the request was last refused.
    pub fn refusal(self) -> Option<&'r Judgement<'r>> {
        self.entries().find(|entry| entry.refused_in.is_some()).map(|entry| &entry.judgement)
    }

    /// Whether the request need not meet this rule.
    #[inline(always)]
    pub fn excuses(self, step: &Step) -> bool {
        self.newest.is_some() && self.has_met(step)
    }

    /// A rule judges a request once, though a dry run is no stand-in for the real thing.
    /// After a refusal, the error page meets no rules, and a block that takes the request
    /// over meets none of the refusing block's.
    #[inline(never)]
    fn has_met(self, step: &Step) -> bool {
        let covers = |met: &Step| Rc::ptr_eq(&met.rule, &step.rule) && (step.dry || !met.dry);
        self.entries().any(|entry| match entry.refused_in {
            Some(plan) => self.request.is_showing_error() || plan.steps.iter().any(covers),
            None => covers(entry.judgement.step),
        })
    }
}

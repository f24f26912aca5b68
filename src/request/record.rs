//! What the rules have said of a request, through all its redirects.

use std::cell::Cell;
use std::iter;
use std::rc::Rc;

use limits::Rate;
use store::Verdict;

use crate::config::{Plan, Step};
use crate::nginx::{OutOfMemory, Request};

#[derive(Clone, Copy)]
pub struct Judgement<'r> {
    pub step: &'r Step,
    pub rate: Rate,
    pub verdict: Verdict,
}

impl<'r> Judgement<'r> {
    /// On the rule's own rate.
    pub fn usual(step: &'r Step, verdict: Verdict) -> Self {
        Self { step, rate: step.rule.rate.default, verdict }
    }

    /// Whether there is nothing to tell the client or the log.
    #[inline(always)]
    pub fn is_routine(&self) -> bool {
        self.verdict.fits && !self.verdict.displaced && !self.step.shown
    }

    pub fn refuses(&self) -> bool {
        !self.verdict.fits && !self.step.dry
    }

    /// In whole seconds, rounded up.
    pub fn retry_after(&self) -> Option<u64> {
        self.verdict.retry_in.map(|wait| wait.get().div_ceil(1000))
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'r> {
    earlier: Newest<'r>,
    judgement: Judgement<'r>,
    /// Set on an entry that repeats the judgement by which a block refused the request.
    refused_in: Option<&'r Plan>,
}

/// The end of the list of entries. It is kept in 16 bytes that start as zeros.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Newest<'r> {
    Nothing = 0,
    /// One rule let the request pass on its usual terms, with this much remaining.
    /// Most records say no more, and need no memory of their own.
    Passed(u32, &'r Step),
    Entry(&'r Entry<'r>),
}

#[derive(Clone, Copy)]
pub struct Record<'r> {
    pub request: Request<'r>,
    newest: &'r Cell<Newest<'r>>,
}

impl<'r> Newest<'r> {
    /// A request has at most a dozen blocks' worth of entries, so the recursion is shallow.
    fn for_each_in_order(self, visit: &mut impl FnMut(Judgement<'r>)) {
        if let Some(Entry { earlier, judgement, refused_in }) = self.entry() {
            earlier.for_each_in_order(visit);
            if refused_in.is_none() {
                visit(judgement);
            }
        }
    }

    fn entry(self) -> Option<Entry<'r>> {
        match self {
            Self::Nothing => None,
            Self::Passed(remaining, step) => {
                let judgement = Judgement::usual(step, Verdict::passed(remaining));
                Some(Entry { earlier: Self::Nothing, judgement, refused_in: None })
            }
            Self::Entry(entry) => Some(*entry),
        }
    }
}

impl<'r> Record<'r> {
    #[inline(always)]
    pub fn of(request: Request<'r>, plan: &Plan) -> Self {
        Self { request, newest: request.record(plan.slot) }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        matches!(self.newest.get(), Newest::Nothing)
    }

    /// Starts an empty record.
    #[inline(always)]
    pub fn begin_with_pass(self, step: &'r Step, remaining: u32) {
        self.newest.set(Newest::Passed(remaining, step));
    }

    #[inline(always)]
    pub fn add(
        self,
        judgement: Judgement<'r>,
        refused_in: Option<&'r Plan>,
    ) -> Result<(), OutOfMemory> {
        let entry =
            self.request.keep(Entry { earlier: self.newest.get(), judgement, refused_in })?;
        self.newest.set(Newest::Entry(entry));
        Ok(())
    }

    fn entries(self) -> impl Iterator<Item = Entry<'r>> {
        iter::successors(self.newest.get().entry(), |entry| entry.earlier.entry())
    }

    /// Newest first.
    pub fn judgements(self) -> impl Iterator<Item = Judgement<'r>> {
        self.entries().filter(|entry| entry.refused_in.is_none()).map(|entry| entry.judgement)
    }

    /// Oldest first.
    pub fn for_each_in_order(self, visit: &mut impl FnMut(Judgement<'r>)) {
        self.newest.get().for_each_in_order(visit);
    }

    /// The judgement by which the request was last refused.
    pub fn refusal(self) -> Option<Judgement<'r>> {
        self.entries().find(|entry| entry.refused_in.is_some()).map(|entry| entry.judgement)
    }

    /// Whether the request need not meet this rule.
    #[inline(always)]
    pub fn excuses(self, step: &Step) -> bool {
        !self.is_empty() && self.has_met(step)
    }

    /// A rule judges a request once, though a dry run is no stand-in for the real thing.
    /// After a refusal, the error page meets no rules, and a block that takes the request
    /// over meets none of the refusing block's.
    #[inline(never)]
    fn has_met(self, step: &Step) -> bool {
        let covers = |met: &Step| Rc::ptr_eq(&met.rule, &step.rule) && (step.dry || !met.dry);
        self.entries().any(|entry| match entry.refused_in {
            Some(plan) => self.request.is_showing_error() || plan.steps.iter().any(|it| covers(it)),
            None => covers(entry.judgement.step),
        })
    }
}

//! What the lists and rules have said of a request, through all its redirects.

use std::cell::Cell;
use std::rc::Rc;
use std::{iter, ptr};

use limits::{Millis, Rate};
use store::{Placement, Verdict};

use super::asking::Questions;
use super::bandwidth::Flows;
use super::billing::Bill;
use super::trial::Trial;
use super::waiting::Waiter;

use crate::config::{ListConfig, Plan, Scope, Step};
use crate::nginx::{OutOfMemory, Parking, Request, Slot};

#[derive(Clone, Copy)]
pub struct Judgement<'r> {
    pub step: &'r Step,
    pub rate: Rate,
    pub verdict: Verdict,
    /// An `after_auth` rule found its key empty, as it would before authentication.
    pub provisional: bool,
}

impl<'r> Judgement<'r> {
    /// Whether there is nothing to tell the client or the log.
    #[inline(always)]
    pub fn is_routine(&self) -> bool {
        self.verdict.fits
            && matches!(self.verdict.placement, Placement::Known | Placement::Added)
            && !self.step.shown
    }

    /// A full zone, or a Redis out of reach, is not the client's doing.
    pub fn is_our_failure(&self) -> bool {
        self.verdict.placement == Placement::NoRoom || self.verdict.unreachable
    }

    pub fn refuses(&self) -> bool {
        !self.verdict.fits && !self.step.dry
    }

    pub fn wait(&self) -> Wait {
        self.verdict.retry_in.map_or(Wait::Forever, |wait| Wait::For(wait.get()))
    }
}

/// How long a refusal lasts. Longer orders last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    For(Millis),
    Forever,
}

impl Wait {
    /// Rounded up.
    pub fn seconds(self) -> Option<u64> {
        match self {
            Self::For(millis) => Some(millis.div_ceil(1000)),
            Self::Forever => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Refusal<'r> {
    pub by: &'r Scope,
    pub status: u16,
    pub wait: Wait,
    /// `None` for a blacklist.
    pub remaining: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Event<'r> {
    Judged(Judgement<'r>),
    /// It has had to wait, or tried to.
    Queued(&'r Waiter<'r>),
    Parked(&'r Parking),
    /// It has had to ask a Redis.
    Asking(&'r Questions<'r>),
    /// Its cost is to be settled when it ends.
    Billed(&'r Bill<'r>),
    /// A rule is to learn from how its backend answers.
    Tried(&'r Trial<'r>),
    Paced(&'r Flows<'r>),
    /// The request is on that list.
    Listed(&'r ListConfig),
    /// The request earned a ban on that list, which starts with the next.
    Banned(&'r ListConfig),
    Refused(Refusal<'r>),
}

#[derive(Clone, Copy)]
pub struct Entry<'r> {
    earlier: Newest<'r>,
    event: Event<'r>,
}

/// The end of the list of entries. It is kept in 16 bytes that start as zeros.
/// Most records are one of the short ones, which need no memory of their own.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Newest<'r> {
    Nothing = 0,
    /// It is on none of the lists that it met.
    Unlisted,
    /// One rule let it pass on its usual terms, with this much remaining.
    Passed(u32, &'r Step),
    Entry(&'r Entry<'r>),
}

impl<'r> Newest<'r> {
    fn entry(self) -> Option<Entry<'r>> {
        match self {
            Self::Nothing | Self::Unlisted => None,
            Self::Passed(remaining, step) => {
                let (rate, verdict) = (step.rule.rate.default, Verdict::passed(remaining));
                let judgement = Judgement { step, rate, verdict, provisional: false };
                Some(Entry { earlier: Self::Nothing, event: Event::Judged(judgement) })
            }
            Self::Entry(entry) => Some(*entry),
        }
    }

    /// A request meets at most a dozen blocks, so the recursion is shallow.
    fn for_each_in_order(self, visit: &mut impl FnMut(Event<'r>)) {
        if let Some(Entry { earlier, event }) = self.entry() {
            earlier.for_each_in_order(visit);
            visit(event);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Record<'r> {
    pub request: Request<'r>,
    newest: &'r Cell<Newest<'r>>,
}

impl<'r> Record<'r> {
    #[inline(always)]
    pub fn of(request: Request<'r>, plan: &Plan) -> Self {
        Self::at(request, plan.slot)
    }

    #[inline(always)]
    pub fn at(request: Request<'r>, slot: Slot) -> Self {
        Self { request, newest: request.record(slot) }
    }

    /// Whether the request has met no list or rule at all.
    pub fn is_blank(self) -> bool {
        matches!(self.newest.get(), Newest::Nothing)
    }

    /// Whether it has no events.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        matches!(self.newest.get(), Newest::Nothing | Newest::Unlisted)
    }

    /// Starts an empty record.
    #[inline(always)]
    pub fn begin(self, short: Newest<'r>) {
        self.newest.set(short);
    }

    #[inline(always)]
    pub fn add(self, event: Event<'r>) -> Result<(), OutOfMemory> {
        self.newest
            .set(Newest::Entry(self.request.keep(Entry { earlier: self.newest.get(), event })?));
        Ok(())
    }

    /// The events that have entries of their own, which all but the first judgement do.
    #[inline(always)]
    pub fn kept(self) -> impl Iterator<Item = &'r Event<'r>> {
        let entry = |newest| if let Newest::Entry(entry) = newest { Some(entry) } else { None };
        iter::successors(entry(self.newest.get()), move |it| entry(it.earlier)).map(|it| &it.event)
    }

    /// Newest first.
    fn events(self) -> impl Iterator<Item = Event<'r>> {
        iter::successors(self.newest.get().entry(), |entry| entry.earlier.entry())
            .map(|it| it.event)
    }

    /// Oldest first.
    pub fn for_each_in_order(self, mut visit: impl FnMut(Event<'r>)) {
        self.newest.get().for_each_in_order(&mut visit);
    }

    /// Newest first.
    pub fn judgements(self) -> impl Iterator<Item = Judgement<'r>> {
        self.events().filter_map(|event| match event {
            Event::Judged(judgement) => Some(judgement),
            _ => None,
        })
    }

    /// The last, if a block took the request over and refused it again.
    pub fn refusal(self) -> Option<Refusal<'r>> {
        self.kept().find_map(|event| match *event {
            Event::Refused(refusal) => Some(refusal),
            _ => None,
        })
    }

    pub fn waiter(self) -> Option<&'r Waiter<'r>> {
        self.kept()
            .find_map(|event| if let Event::Queued(waiter) = *event { Some(waiter) } else { None })
    }

    pub fn parked(self) -> Option<&'r Parking> {
        self.kept().find_map(|event| if let Event::Parked(it) = *event { Some(it) } else { None })
    }

    /// A request has one, whatever it waits for.
    pub fn parking(self) -> Result<&'r Parking, OutOfMemory> {
        self.parked().map_or_else(
            || Parking::new(self.request).and_then(|it| self.add(Event::Parked(it)).map(|()| it)),
            Ok,
        )
    }

    #[inline(always)]
    pub fn questions(self) -> Option<&'r Questions<'r>> {
        self.kept().find_map(|event| if let Event::Asking(it) = *event { Some(it) } else { None })
    }

    #[inline(always)]
    pub fn flows(self) -> Option<&'r Flows<'r>> {
        self.kept()
            .find_map(|event| if let Event::Paced(flows) = *event { Some(flows) } else { None })
    }

    pub fn whitelist(self) -> Option<&'r ListConfig> {
        self.kept().find_map(|event| match *event {
            Event::Listed(list) if list.settings.is_whitelist() => Some(list),
            _ => None,
        })
    }

    pub fn has_met_list(self, list: &ListConfig) -> bool {
        self.kept().any(
            |event| matches!(*event, Event::Listed(met) | Event::Banned(met) if ptr::eq(met, list)),
        )
    }

    /// A rule charges or refuses a request once. A dry run is no stand-in for the real thing,
    /// and a provisional judgement stands in only for another.
    pub fn has_met(self, step: &Step, provisional: bool) -> bool {
        self.events().any(|event| {
            matches!(event, Event::Judged(met)
                if Rc::ptr_eq(&met.step.rule, &step.rule)
                    && (met.verdict.charged || !met.verdict.fits || met.step.dry)
                    && (step.dry || !met.step.dry)
                    && (provisional || !met.provisional))
        })
    }
}

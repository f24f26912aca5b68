//! A request and its shared rules: what each is judged by, and waiting for Redis to say.
//!
//! Redis only tops up what a request may spend. With its answers in hand, the request is decided
//! again as a whole, and what it then does not use goes back.

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::ptr;

use fleet::{Command, Grant};
use limits::{Address, Millis};
use store::{Fallback, Shared, Verdict};

use super::ask::Ask;
use super::record::{Event, Record};
use super::ticket::{Progress, Ticket};
use crate::config::{Link, OnFailure, Rule, Sharing};
use crate::nginx::{OutOfMemory, Outcome, send_errand};

/// The `Retry-After` of `on_failure=deny`.
const OUTAGE_WAIT: Millis = 1000;

/// What a request is waiting to hear, or has heard and not yet used. It is dropped with the request.
#[derive(Default)]
pub struct Questions<'r>(RefCell<Vec<(&'r Rule, Ticket<'r>)>>);

/// A shared rule's part in one request.
#[derive(Clone, Copy)]
pub struct Sharer<'r> {
    pub link: &'r Link,
    pub ask: fleet::Ask,
    pub on_failure: OnFailure,
}

/// Slots in Redis, given back when the request ends.
struct SharedSlots<'r>(&'r Link, Grant);

impl Drop for SharedSlots<'_> {
    fn drop(&mut self) {
        send_errand(self.0.server.index, self.1.undo());
    }
}

impl<'r> Questions<'r> {
    fn progress(&self, rule: &Rule) -> Option<Progress> {
        self.0.borrow().iter().find(|(asked, _)| ptr::eq(*asked, rule)).map(|(_, it)| it.progress())
    }

    fn take(&self, rule: &Rule) -> Option<Ticket<'r>> {
        self.0.borrow_mut().extract_if(.., |(asked, _)| ptr::eq(*asked, rule)).next().map(|it| it.1)
    }
}

impl<'r> Sharer<'r> {
    /// A dry run refuses nobody, whatever becomes of Redis.
    pub fn new(sharing: &'r Sharing, ask: fleet::Ask, dry: bool) -> Option<Self> {
        let on_failure = Some(sharing.on_failure()).filter(|it| !dry || *it != OnFailure::Deny);
        Some(Self {
            link: sharing.link()?,
            ask,
            on_failure: on_failure.unwrap_or(OnFailure::Allow),
        })
    }

    /// What its claim is to be judged by.
    pub fn source(&self, record: Record<'r>, rule: &Rule) -> Shared {
        match record.questions().and_then(|questions| questions.progress(rule)) {
            Some(Progress::Answered(answer)) => Shared::Answer(answer.verdict),
            Some(Progress::Waiting(_)) => {
                Shared::Answer(Verdict { pending: true, ..Verdict::default() })
            }
            None if !self.link.is_down() => Shared::Lease(self.ask.quota.mark()),
            _ if self.on_failure == OnFailure::Deny => {
                let retry_in = NonZeroU64::new(OUTAGE_WAIT);
                Shared::Answer(Verdict { unreachable: true, retry_in, ..Verdict::default() })
            }
            _ => Shared::Fallback(self.alone()),
        }
    }

    pub fn alone(&self) -> Fallback {
        let (address, enforced) = (
            Address { link: self.link.server.mark(), name: self.ask.target.name },
            self.on_failure != OnFailure::Allow,
        );
        Fallback { address, nodes: if enforced { self.link.nodes() } else { 1 }, enforced }
    }

    pub fn send(&self, errand: Command) {
        send_errand(self.link.server.index, errand);
    }

    /// The node has admitted something that Redis has yet to hear of.
    pub fn owe(&self) {
        if let Some(health) = self.link.health.get() {
            health.owe();
        }
    }
}

/// Parks the request, if only Redis stands between it and a decision.
pub fn try_ask<'r>(record: Record<'r>, asks: &[Ask<'r>]) -> Result<Option<Outcome>, OutOfMemory> {
    let pending = || asks.iter().filter(|ask| ask.verdict.get().pending);
    let is_refused = asks.iter().any(|ask| ask.judgement().refuses() && !ask.verdict.get().pending);
    if is_refused || pending().next().is_none() {
        // These go unasked, and refuse only on what is known for sure.
        pending().for_each(|ask| {
            ask.verdict.update(|it| Verdict { fits: it.retry_in.is_none(), pending: false, ..it })
        });
        return Ok(None);
    }

    let parking = record.parking()?;
    let questions = match record.questions() {
        Some(questions) => questions,
        None => {
            let questions = record.request.own(Questions::default())?;
            record.add(Event::Asking(questions))?;
            questions
        }
    };
    let mut longest = Millis::MAX;
    for (rule, sharer) in pending().filter_map(|ask| Some((&*ask.step.rule, ask.shared()?))) {
        let left = match questions.progress(rule) {
            Some(Progress::Waiting(left)) => left,
            Some(_) => 0,
            None => {
                questions
                    .0
                    .borrow_mut()
                    .push((rule, Ticket::new(sharer.link, sharer.ask, parking.alarm())));
                sharer.link.timeout()
            }
        };
        longest = longest.min(left);
    }
    Ok(Some(parking.park(record.request, longest)))
}

/// The request has been decided, or goes to a queue. It keeps what it was charged.
pub fn close<'r>(record: Record<'r>, asks: &[Ask<'r>]) -> Result<(), OutOfMemory> {
    let questions = record.questions();
    let keep = |ask: &Ask<'r>| {
        let Some((own, sharer)) = ask.own.as_ref().zip(ask.shared()) else { return Ok(()) };
        let (fleet::Ask { target, cost, .. }, is_slots) =
            (sharer.ask, own.terms.measure.holds_slots());
        match own.terms.shared {
            Some(Shared::Answer(_)) => {
                own.grant.set(questions.and_then(|it| it.take(&ask.step.rule)?.spend()))
            }
            Some(Shared::Fallback(_)) if is_slots => {
                sharer.send(Command::Hold(target, cost.into()))
            }
            Some(Shared::Fallback(_)) => sharer.owe(),
            _ => {}
        }
        let grant = own.grant.get().unwrap_or(Grant { target, units: cost, paid_at: None });
        if is_slots {
            record.request.own(SharedSlots(sharer.link, grant)).map(drop)
        } else {
            Ok(())
        }
    };
    // Each is kept, or given back, even if another fails.
    let kept =
        asks.iter().filter(|ask| ask.verdict.get().charged).map(keep).fold(Ok(()), Result::and);
    if let Some(questions) = questions {
        questions.0.borrow_mut().clear();
    }
    kept
}

//! Whether a request that was turned down waits, where, and for how long.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::rc::Rc;

use fleet::BETWEEN_LOOKS;
use limits::Millis;
use store::Measure;

use super::ask::Ask;
use super::lines::{Handle, Spot, watch_changes};
use super::pledge::Pledge;
use super::record::{Event, Record};
use crate::config::{Queue, Scope};
use crate::nginx::{OutOfMemory, Outcome, Parking, arrival, now};

/// A request that has had to wait. It is dropped with the request.
pub struct Waiter<'r> {
    /// It keeps this seniority in every queue that it meets.
    pub since: u64,
    /// The rule that it last waited for.
    pub rule: Cell<&'r Scope>,
    /// Each queue that has held it up, and how long it had waited when that began.
    held_up_by: RefCell<Vec<(&'r Queue, Millis)>>,
    /// In stages and blocks that it has left behind.
    waited: Cell<Millis>,
    /// When its present wait began.
    began: Cell<Option<Millis>>,
    spots: Rc<RefCell<Vec<Spot>>>,
    pledges: RefCell<Vec<Pledge>>,
    displaced: Rc<Cell<bool>>,
    parking: &'r Parking,
}

impl<'r> Waiter<'r> {
    fn new(record: Record<'r>, rule: &'r Scope) -> Result<&'r Self, OutOfMemory> {
        let (held_up_by, waited, began, pledges, displaced) = Default::default();
        let spots = Rc::<RefCell<Vec<Spot>>>::default();
        let abandoned = Rc::downgrade(&spots);
        let parking = record.parking()?;
        parking.on_abandon(move || _ = abandoned.upgrade().map(|it| it.take()));
        let (since, rule) = (arrival(), Cell::new(rule));
        let waiter = record.request.own(Self {
            since,
            rule,
            held_up_by,
            waited,
            began,
            spots,
            pledges,
            displaced,
            parking,
        })?;
        record.add(Event::Queued(waiter))?;
        Ok(waiter)
    }

    pub fn delay(&self) -> Millis {
        self.waited.get() + self.began.get().map_or(0, |began| now().steady.saturating_sub(began))
    }

    /// The request has been decided.
    pub fn stop(&self) {
        self.waited.set(self.delay());
        self.began.set(None);
        self.displaced.set(false);
        self.spots.take();
        self.pledges.take();
    }

    /// A rule's `max_wait` runs from when it first held the request up, and the longest of them
    /// bounds the whole wait.
    fn time_left(&self, queue: &'r Queue) -> Millis {
        let (mut queues, waited) = (self.held_up_by.borrow_mut(), self.delay());
        let known = queues.iter().find(|(known, _)| ptr::eq(*known, queue)).map(|(_, from)| *from);
        queues.extend(known.is_none().then_some((queue, waited)));
        let longest = queues.iter().map(|(queue, _)| queue.max_wait).max().unwrap_or(0);
        (known.unwrap_or(waited) + queue.max_wait).min(longest).saturating_sub(waited)
    }

    /// Whether it has been in that rule's queue.
    pub fn was_held_up_by(&self, queue: &Queue) -> bool {
        self.held_up_by.borrow().iter().any(|(known, _)| ptr::eq(*known, queue))
    }

    fn is_in(&self, ask: &Ask<'_>) -> bool {
        self.spots.borrow().iter().any(|spot| is_for(spot, ask))
    }

    /// Joins the queue of `ask`, and leaves those of the `others` that it may not stay in.
    /// False if the queue is full, or its client has as many places as it could use.
    fn join(&self, ask: &Ask<'r>, others: &[Ask<'r>]) -> bool {
        let mut spots = self.spots.borrow_mut();
        spots.retain(|spot| {
            is_for(spot, ask)
                || others.iter().any(|other| is_for(spot, other) && may_keep(other, ask))
        });
        let (claim, Some(queue)) = (ask.claim(), &ask.step.rule.queue) else { return false };
        if self.pledges.borrow().is_empty() {
            let Some(pledges) = Pledge::all(others, ask) else { return false };
            self.pledges.replace(pledges);
        }
        if !spots.iter().any(|spot| is_for(spot, ask)) {
            let pulse =
                ask.counts.watch.as_ref().map(|it| (it.pulse.clone(), it.pulse.read().into()));
            if let Some(pulse) = &pulse {
                watch_changes(&ask.step.rule, pulse);
            }
            let handle =
                Handle { alarm: self.parking.alarm(), displaced: self.displaced.clone(), pulse };
            let spot = Spot::take(
                &claim.terms.zone,
                claim.key,
                queue.length,
                ask.priority(),
                self.since,
                handle,
            );
            let Some(spot) = spot else { return false };
            spots.push(spot.counted_in(ask.step.rule.scope.panel.get()));
        }
        self.rule.set(&ask.step.rule.scope);
        self.began.update(|began| began.or(Some(now().steady)));
        true
    }
}

/// Parks the request, if each rule that turned it down has a queue and may serve it in time.
pub fn try_wait<'r>(record: Record<'r>, asks: &[Ask<'r>]) -> Result<Option<Outcome>, OutOfMemory> {
    let blocking = || asks.iter().filter(|ask| ask.judgement().refuses());
    let may_wait = blocking().all(|ask| helpful_queue(ask).is_some());
    let Some(first) = blocking().next().filter(|_| may_wait) else { return Ok(None) };
    let waiter = record.waiter().map_or_else(|| Waiter::new(record, &first.step.rule.scope), Ok)?;

    let time_left = |ask: &Ask<'r>| {
        Some(waiter.time_left(helpful_queue(ask)?))
            .filter(|left| *left >= expected_wait(ask).unwrap_or(1))
    };
    let ask = blocking().find(|ask| waiter.is_in(ask)).unwrap_or(first);
    let Some(time_left) = blocking().map(time_left).min().flatten() else { return Ok(None) };
    if waiter.displaced.get() || !waiter.join(ask, asks) {
        return Ok(None);
    }
    // The first in a bucket's queue knows its time. The others are called.
    // A slot on another node is free with no call.
    let looking = ask.shared().map(|_| BETWEEN_LOOKS.min(time_left));
    let known = expected_wait(ask).or(looking).filter(|_| !ask.verdict.get().behind);
    Ok(Some(waiter.parking.park(record.request, known.unwrap_or(time_left))))
}

fn is_for(spot: &Spot, ask: &Ask<'_>) -> bool {
    spot.is_in(&ask.claim().terms.zone, ask.claim().key, ask.priority())
}

/// Whether a request keeps its place with one rule while it waits for another. If it never did,
/// two busy rules could send it to and fro for ever. But a client must not hold up others by
/// keeping a rule of its own busy, and with unlike priorities two could wait for each other.
fn may_keep(kept: &Ask<'_>, awaited: &Ask<'_>) -> bool {
    let (own, other) = (&kept.step.rule.scope.key, &awaited.step.rule.scope.key);
    kept.priority() == awaited.priority()
        && (own.value.is_none() || own.source == other.source || other.is_same_for_all())
}

/// `None` if the rule has no queue, or no wait would satisfy it.
fn helpful_queue<'r>(ask: &Ask<'r>) -> Option<&'r Queue> {
    let judgement = ask.judgement();
    ask.step
        .rule
        .queue
        .as_ref()
        .filter(|_| judgement.verdict.retry_in.is_some() && !judgement.is_our_failure())
}

/// Nobody knows when a slot will be free.
fn expected_wait(ask: &Ask<'_>) -> Option<Millis> {
    let is_rate = matches!(ask.claim().terms.measure, Measure::Rate(_));
    ask.verdict.get().retry_in.filter(|_| is_rate).map(|wait| wait.get())
}

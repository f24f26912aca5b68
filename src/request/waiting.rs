//! Whether a request that was turned down waits, where, and for how long.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use limits::Millis;
use store::{Measure, Placement};

use super::ask::Ask;
use super::lines::{Handle, Spot};
use super::record::{Event, Record};
use crate::config::Scope;
use crate::nginx::{OutOfMemory, Outcome, Parking, arrival, now};

/// A request that has had to wait. It is dropped with the request.
pub struct Waiter<'r> {
    /// It keeps this seniority in every queue that it meets.
    pub since: u64,
    /// The rule that it last waited for.
    pub rule: Cell<&'r Scope>,
    /// In stages and blocks that it has left behind.
    waited: Cell<Millis>,
    /// When its present wait began.
    began: Cell<Option<Millis>>,
    spot: RefCell<Option<Spot>>,
    displaced: Rc<Cell<bool>>,
    parking: &'r Parking,
}

impl Waiter<'_> {
    pub fn delay(&self) -> Millis {
        self.waited.get() + self.began.get().map_or(0, |began| now().steady.saturating_sub(began))
    }

    /// The request has been decided.
    pub fn stop(&self) {
        self.waited.set(self.delay());
        self.began.set(None);
        self.displaced.set(false);
        self.spot.take();
        self.parking.stop();
    }
}

/// Parks the request, if each rule that turned it down has a queue and may serve it in time.
pub fn try_wait<'r>(record: Record<'r>, asks: &[Ask<'r>]) -> Result<Option<Outcome>, OutOfMemory> {
    let blocking = || asks.iter().filter(|ask| ask.judgement().refuses());
    let waiter = record.waiter();
    let waited = waiter.map_or(0, Waiter::delay);
    let time_left = blocking().map(|ask| time_left(ask, waited)).min().flatten();
    let Some(time_left) = time_left.filter(|_| !waiter.is_some_and(|it| it.displaced.get())) else {
        return Ok(None);
    };

    // It waits in one queue at a time, and so holds up nobody in the others.
    let is_in = |ask: &&Ask| {
        let (claim, spot) = (ask.claim(), waiter.map(|it| it.spot.borrow()));
        spot.is_some_and(|spot| {
            spot.as_ref().is_some_and(|it| it.is_in(&claim.terms.zone, claim.key, ask.priority()))
        })
    };
    let staying = blocking().find(is_in);
    let Some(ask) = staying.or(blocking().next()) else { return Ok(None) };
    let (claim, rule) = (ask.claim(), &*ask.step.rule);

    let waiter = match waiter {
        Some(waiter) => waiter,
        None => new_waiter(record, &rule.scope)?,
    };
    if staying.is_none() {
        waiter.spot.take();
        let handle = Handle { alarm: waiter.parking.alarm(), displaced: waiter.displaced.clone() };
        let limit = rule.queue.as_ref().map_or(0, |queue| queue.length);
        let Some(spot) =
            Spot::take(&claim.terms.zone, claim.key, limit, ask.priority(), waiter.since, handle)
        else {
            return Ok(None);
        };
        waiter.spot.replace(Some(spot));
    }
    waiter.rule.set(&rule.scope);
    waiter.began.update(|began| began.or(Some(now().steady)));

    // The first in a bucket's queue knows its time. The others are called.
    let known = expected_wait(ask).filter(|_| !ask.verdict.get().behind);
    Ok(Some(waiter.parking.park(record.request, known.unwrap_or(time_left))))
}

/// `None` if waiting is not allowed, or cannot help.
fn time_left(ask: &Ask<'_>, waited: Millis) -> Option<Millis> {
    let verdict = ask.verdict.get();
    verdict.retry_in.filter(|_| verdict.placement != Placement::NoRoom)?;
    let left = ask.step.rule.queue.as_ref()?.max_wait.checked_sub(waited)?;
    (left >= expected_wait(ask).unwrap_or(1)).then_some(left)
}

/// Nobody knows when a slot will be free.
fn expected_wait(ask: &Ask<'_>) -> Option<Millis> {
    let is_rate = matches!(ask.claim().terms.measure, Measure::Rate(_));
    ask.verdict.get().retry_in.filter(|_| is_rate).map(|wait| wait.get())
}

fn new_waiter<'r>(record: Record<'r>, rule: &'r Scope) -> Result<&'r Waiter<'r>, OutOfMemory> {
    let (parking, (waited, began, spot, displaced)) =
        (Parking::new(record.request)?, Default::default());
    let waiter =
        Waiter { since: arrival(), rule: Cell::new(rule), waited, began, spot, displaced, parking };
    let waiter = record.request.own(waiter)?;
    record.add(Event::Queued(waiter))?;
    Ok(waiter)
}

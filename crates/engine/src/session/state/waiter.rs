//! A request that has had to wait: its places in queues, and its time limits.

use std::cell::{Cell, RefCell};
use std::ptr;

use limits::Millis;

use super::Check;
use super::reservation::Reservation;
use crate::plan::Rule;
use crate::worker::{QueuePlace, Sleeper, Waker, Worker};

/// A request that has had to wait in a queue.
pub struct Waiter<'r> {
    worker: &'r Worker,
    /// When it first came to wait, in microseconds. It keeps this rank in every queue that it meets.
    pub since: u64,
    /// The rule that it last waited for.
    pub rule: Cell<&'r Rule>,
    /// Each rule that has held it up, and how long it had waited when that began.
    held_up_by: RefCell<Vec<(&'r Rule, Millis)>>,
    /// How long it waited at the checkpoints that it has passed.
    waited: Cell<Millis>,
    /// When its present wait began.
    began: Cell<Option<Millis>>,
    places: RefCell<Vec<QueuePlace<'r>>>,
    reservations: RefCell<Vec<Reservation<'r>>>,
    /// `None` once the request has ended.
    sleeper: RefCell<Option<Sleeper>>,
}

impl<'r> Waiter<'r> {
    pub fn new(worker: &'r Worker, rule: &'r Rule, waker: Waker) -> Self {
        Self {
            worker,
            since: worker.arrival_time(),
            rule: Cell::new(rule),
            held_up_by: RefCell::default(),
            waited: Cell::new(0),
            began: Cell::new(None),
            places: RefCell::default(),
            reservations: RefCell::default(),
            sleeper: RefCell::new(Some(Sleeper::new(waker))),
        }
    }

    /// How long it has waited in all.
    pub fn delay(&self) -> Millis {
        let since_began = |began| self.worker.now().steady.saturating_sub(began);
        self.waited.get() + self.began.get().map_or(0, since_began)
    }

    /// Leaves every queue, since the request has been decided.
    pub fn stop(&self) {
        self.waited.set(self.delay());
        self.began.set(None);
        self.places.take();
        self.reservations.take();
        if let Some(sleeper) = &*self.sleeper.borrow() {
            sleeper.reset();
        }
    }

    /// Frees all that it holds, since the request has ended.
    pub fn end(&self) {
        self.stop();
        self.held_up_by.take();
        self.sleeper.take();
    }

    /// How much longer it may wait for a rule. A rule's `max_wait` runs from when that rule first
    /// held the request up, and the longest of them bounds the whole wait.
    pub fn time_left(&self, rule: &'r Rule) -> Millis {
        let max_wait = |rule: &Rule| rule.spec.queue.as_ref().map_or(0, |queue| queue.max_wait);
        let (mut rules, waited) = (self.held_up_by.borrow_mut(), self.delay());
        let known = rules.iter().find(|(known, _)| ptr::eq(*known, rule)).map(|(_, from)| *from);
        if known.is_none() {
            rules.push((rule, waited));
        }
        let longest = rules.iter().map(|(rule, _)| max_wait(rule)).max().unwrap_or(0);
        (known.unwrap_or(waited) + max_wait(rule)).min(longest).saturating_sub(waited)
    }

    /// Whether that rule has held it up, even if its queue was full.
    pub fn was_held_up_by(&self, rule: &Rule) -> bool {
        self.held_up_by.borrow().iter().any(|(known, _)| ptr::eq(*known, rule))
    }

    pub fn is_in_queue_of(&self, check: &Check<'_>) -> bool {
        self.places.borrow().iter().any(|place| place.is_for(&check.claim))
    }

    /// Joins the queue of `awaited`, and leaves those of the other `checks` that it may not stay in.
    /// False if the queue is full, a request of higher priority has taken its place, or its client
    /// has as many places as it could use.
    pub fn join(&self, awaited: &Check<'r>, checks: &mut [Check<'r>]) -> bool {
        let Some(sleeper) = self.sleeper.borrow().clone().filter(|it| !it.is_displaced()) else {
            return false;
        };
        let mut places = self.places.borrow_mut();
        places.retain(|place| {
            let is_kept =
                |other: &Check<'_>| place.is_for(&other.claim) && may_keep(other, awaited);
            place.is_for(&awaited.claim) || checks.iter().any(is_kept)
        });
        if self.reservations.borrow().is_empty() {
            let Some(made) = Reservation::all(self.worker, checks, awaited) else { return false };
            self.reservations.replace(made);
        }
        if !places.iter().any(|place| place.is_for(&awaited.claim)) {
            let place =
                QueuePlace::take(self.worker, awaited.rule, &awaited.claim, self.since, sleeper);
            let Some(place) = place else { return false };
            places.push(place);
        }
        self.rule.set(awaited.rule);
        if self.began.get().is_none() {
            self.began.set(Some(self.worker.now().steady));
        }
        true
    }
}

/// Whether a request keeps its place in one rule's queue while it waits for another. If it never
/// did, two busy rules could send it to and fro for ever. But a client must not hold up others by
/// keeping a rule of its own busy, and with unlike priorities two requests could wait for each other.
fn may_keep(kept: &Check<'_>, awaited: &Check<'_>) -> bool {
    let priority = |check: &Check<'_>| check.claim.rank.map_or(0, |rank| rank.priority);
    let (own, other) = (&kept.rule.spec.common.key, &awaited.rule.spec.common.key);
    priority(kept) == priority(awaited)
        && (own.is_one_client() || own.groups_like(other) || other.is_same_for_all())
}

//! This worker's waiting requests, in a queue for each key.
//!
//! A key's whole queue is spread over the workers. Each keeps its own part here, and publishes
//! a summary of it in the zone, which tells them all whose turn is next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;

use limits::{Millis, Now};
use store::{Claim, ExitWatch, Fingerprint, Metric, PRIORITIES, Revision, Rounds, Waiting, Zone};

use super::{Task, Waker, Worker};
use crate::plan::{NamedZone, Rule, Runtime};

/// The time until wakeups that found another worker's socket full are sent again.
const RETRY_WAKEUPS_AFTER: Millis = 2;

/// A waiting request, as its queues know it.
#[derive(Clone)]
pub struct Sleeper {
    waker: Waker,
    displaced: Rc<Cell<bool>>,
}

impl Sleeper {
    pub fn new(waker: Waker) -> Self {
        Self { waker, displaced: Rc::default() }
    }

    /// Whether a request of higher priority has taken its place.
    pub fn is_displaced(&self) -> bool {
        self.displaced.get()
    }

    /// Readies it for another wait.
    pub fn reset(&self) {
        self.displaced.set(false);
    }
}

/// Tells whether a list of overrides has changed since it was last asked.
struct RevisionWatch {
    revision: Revision,
    seen: u64,
}

impl RevisionWatch {
    fn new(revision: &Revision) -> Self {
        Self { revision: revision.clone(), seen: revision.read() }
    }

    fn has_changed(&mut self) -> bool {
        std::mem::replace(&mut self.seen, self.revision.read()) != self.seen
    }
}

/// A zone's index, and a key in it.
type QueueId = (u16, Fingerprint);

/// This worker's requests that wait for one key.
struct LocalQueue {
    zone: Rc<Zone>,
    /// For each priority, by when they came.
    sleepers: [BTreeMap<u64, Sleeper>; PRIORITIES],
    /// An override of the key's rule may make room.
    overrides: Option<RevisionWatch>,
}

fn summary(sleepers: &BTreeMap<u64, Sleeper>) -> Waiting {
    let (first, last) = (sleepers.keys().next(), sleepers.keys().next_back());
    Waiting { count: sleepers.len() as u32, first: *first.unwrap_or(&0), last: *last.unwrap_or(&0) }
}

impl LocalQueue {
    fn is_empty(&self) -> bool {
        self.sleepers.iter().all(BTreeMap::is_empty)
    }

    /// Acts on what other workers have left for this one: places lost, and a turn that has come.
    fn take_signals(&mut self, key: Fingerprint, now: Now) {
        let signals = self.zone.take_queue_signals(key, now);
        for ((sleepers, count), priority) in
            self.sleepers.iter_mut().zip(signals.displaced).zip(0..)
        {
            for (_, sleeper) in (0..count).map_while(|_| sleepers.pop_last()) {
                sleeper.displaced.set(true);
                sleeper.waker.wake();
            }
            if count > 0 {
                self.zone.leave_queue(key, priority, summary(sleepers), now);
            }
        }
        let is_overridden = self.overrides.as_mut().is_some_and(RevisionWatch::has_changed);
        if (signals.woken || is_overridden)
            && let Some(first) = self.sleepers.iter().rev().find_map(|it| it.values().next())
        {
            first.waker.wake();
        }
    }
}

/// All of a worker's queues.
pub(super) struct LocalQueues {
    by_key: RefCell<BTreeMap<QueueId, LocalQueue>>,
    /// The zones that have rules with queues.
    zones: Vec<(Rc<NamedZone>, RefCell<ExitWatch>)>,
    overrides: RefCell<Vec<RevisionWatch>>,
    rounds: RefCell<Rounds<QueueId>>,
}

impl LocalQueues {
    pub(super) fn new(runtime: &Runtime) -> Self {
        let watched = |zone: &Rc<NamedZone>| (zone.clone(), ExitWatch::new(&zone.table).into());
        let overrides = runtime.overrides().map(|list| RevisionWatch::new(&list.revision));
        Self {
            by_key: RefCell::default(),
            zones: runtime.zones_with_queues().map(watched).collect(),
            overrides: RefCell::new(overrides.collect()),
            rounds: RefCell::default(),
        }
    }

    /// Whether a process has exited or a rule has changed, either of which may free any queue.
    fn need_a_sweep(&self, now: Now) -> bool {
        let mut found = false;
        for watch in self.overrides.borrow_mut().iter_mut() {
            found |= watch.has_changed();
        }
        for (zone, exits) in &self.zones {
            found |= exits.borrow_mut().finds_exit(&zone.table, now);
        }
        found
    }
}

impl Worker {
    /// Opens the sockets on which other workers wake this one's waiting requests. When one is
    /// readable, call [`Worker::read_wakeups`] with its number. `schedule_delivery` is to have
    /// [`Task::DeliverWakeups`] run in this turn of the event loop.
    pub fn open_wakeup_sockets(
        &self,
        schedule_delivery: fn(),
    ) -> io::Result<Vec<(usize, &UnixDatagram)>> {
        let zones = self.queues.zones.iter().enumerate();
        zones
            .map(|(number, (zone, _))| {
                Ok((number, zone.table.open_wakeup_socket(schedule_delivery)?))
            })
            .collect()
    }

    pub fn read_wakeups(&self, socket: usize) {
        if let Some((zone, _)) = self.queues.zones.get(socket) {
            zone.table.receive_wakeups(|key| self.check_queue((zone.index, key)));
        }
    }

    pub(super) fn deliver_own_wakeups(&self) {
        for (zone, _) in &self.queues.zones {
            while let Some(key) = zone.table.next_own_wakeup() {
                self.check_queue((zone.index, key));
            }
            if zone.table.retry_wakeups(self.now().steady) {
                self.event_loop.schedule(Task::DeliverWakeups, RETRY_WAKEUPS_AFTER);
            }
        }
    }

    fn check_queue(&self, id: QueueId) {
        if let Some(queue) = self.queues.by_key.borrow_mut().get_mut(&id) {
            queue.take_signals(id.1, self.now());
        }
    }

    /// Checks a few queues. It runs again and again for as long as any request waits.
    pub(super) fn check_queues(&self) {
        let (mut queues, now) = (self.queues.by_key.borrow_mut(), self.now());
        let delay = self.queues.rounds.borrow_mut().step(
            &mut queues,
            || self.queues.need_a_sweep(now),
            |id, queue| queue.take_signals(id.1, now),
        );
        if !queues.is_empty() {
            self.event_loop.schedule(Task::CheckQueues, delay);
        }
    }
}

/// A request's place in a key's queue. Dropping it leaves the queue.
pub struct QueuePlace<'r> {
    worker: &'r Worker,
    rule: &'r Rule,
    key: Fingerprint,
    priority: u8,
    since: u64,
}

impl<'r> QueuePlace<'r> {
    /// Joins the queue of a claim's key, ranked by `since`. `None` if the queue is full.
    pub fn take(
        worker: &'r Worker,
        rule: &'r Rule,
        claim: &Claim<'_>,
        since: u64,
        sleeper: Sleeper,
    ) -> Option<Self> {
        let (key, priority, now) = (claim.key, claim.rank?.priority, worker.now());
        let (id, length) = ((rule.zone.index, key), rule.spec.queue.as_ref()?.length);
        let mut queues = worker.queues.by_key.borrow_mut();
        let queue = queues.entry(id).or_insert_with(|| LocalQueue {
            zone: rule.table.clone(),
            sleepers: Default::default(),
            overrides: rule.override_revision().map(RevisionWatch::new),
        });
        // The places that this worker has lost must not be published again.
        if !queue.is_empty() {
            queue.take_signals(key, now);
        }

        let sleepers = queue.sleepers.get_mut(usize::from(priority))?;
        sleepers.insert(since, sleeper);
        if !rule.table.join_queue(key, length, (priority, since), summary(sleepers), now) {
            sleepers.remove(&since);
            if queue.is_empty() {
                queues.remove(&id);
            }
            return None;
        }
        worker.event_loop.schedule(Task::CheckQueues, Rounds::<QueueId>::FIRST_DELAY);
        if let Some(stats) = &rule.stats {
            stats.count(Metric::Waiting);
        }
        Some(Self { worker, rule, key, priority, since })
    }

    /// Whether it is the place that the claim would take.
    pub fn is_for(&self, claim: &Claim<'_>) -> bool {
        Rc::ptr_eq(&self.rule.table, &claim.zone)
            && self.key == claim.key
            && claim.rank.is_some_and(|rank| rank.priority == self.priority)
    }
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        if let Some(stats) = &self.rule.stats {
            stats.lower(Metric::Waiting);
        }
        let (id, mut queues) =
            ((self.rule.zone.index, self.key), self.worker.queues.by_key.borrow_mut());
        let Some(queue) = queues.get_mut(&id) else { return };
        if let Some(sleepers) = queue.sleepers.get_mut(usize::from(self.priority))
            && sleepers.remove(&self.since).is_some()
        {
            queue.zone.leave_queue(self.key, self.priority, summary(sleepers), self.worker.now());
        }
        if queue.is_empty() {
            queues.remove(&id);
        }
    }
}

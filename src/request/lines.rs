//! This worker's waiting requests, in a line for each key.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::thread::LocalKey;
use std::{io, iter};

use limits::Millis;
use store::{
    ExitWatch, Fingerprint, Metric, PRIORITIES, Revision, Rounds, StatsBlock, Waiting, Zone,
};

use crate::config::Rule;
use crate::nginx::{Alarm, Timer, now, on_readable};

/// The time until rings that found another worker's bell full are sent again.
const RETRY_RINGS_AFTER: Millis = 2;

/// A place in a line. Dropping it leaves the line.
pub struct Spot {
    line: LineId,
    priority: u8,
    since: u64,
    panel: Option<StatsBlock>,
}

#[derive(Clone)]
pub struct Handle {
    pub alarm: Alarm,
    /// Set when a request of higher priority has taken its place.
    pub displaced: Rc<Cell<bool>>,
    /// Of the live changes to its rule, with a reading from when it joined.
    pub pulse: Option<(Revision, Cell<u64>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LineId(usize, Fingerprint);

impl LineId {
    fn of(zone: &Zone, key: Fingerprint) -> Self {
        Self(std::ptr::from_ref(zone).addr(), key)
    }
}

struct Line {
    zone: Rc<Zone>,
    /// For each priority, by when they came. No two in a worker have the same time.
    waiters: [BTreeMap<u64, Handle>; PRIORITIES],
}

/// A timer that is never dropped: nginx has freed its other timers before a thread-local would be.
type LazyTimer = ManuallyDrop<OnceCell<Rc<Timer>>>;

thread_local! {
    static LINES: RefCell<BTreeMap<LineId, Line>> = RefCell::default();
    /// The zones that have queues.
    static ZONES: RefCell<Vec<(Rc<Zone>, ExitWatch)>> = RefCell::default();
    /// For each rule that has had a waiter, by address: the pulse of its live changes, and the
    /// reading at the last round.
    static CHANGES: RefCell<BTreeMap<usize, (Revision, Cell<u64>)>> = RefCell::default();
    static POSITION: RefCell<Rounds<LineId>> = RefCell::default();
    static ROUNDS: LazyTimer = const { ManuallyDrop::new(OnceCell::new()) };
    static RETRY: LazyTimer = const { ManuallyDrop::new(OnceCell::new()) };
    /// The lines that this worker has called itself about, and the timer that looks at them.
    static NUDGED: RefCell<Vec<LineId>> = RefCell::default();
    static NUDGE: LazyTimer = const { ManuallyDrop::new(OnceCell::new()) };
}

fn summary(waiters: &BTreeMap<u64, Handle>) -> Waiting {
    let (first, last) = (waiters.keys().next(), waiters.keys().next_back());
    Waiting { count: waiters.len() as u32, first: *first.unwrap_or(&0), last: *last.unwrap_or(&0) }
}

impl Spot {
    /// `None` if the queue is full.
    pub fn take(
        zone: &Rc<Zone>,
        key: Fingerprint,
        limit: u32,
        priority: u8,
        since: u64,
        handle: Handle,
    ) -> Option<Self> {
        let id = LineId::of(zone, key);
        LINES.with_borrow_mut(|lines| {
            let line = lines
                .entry(id)
                .or_insert_with(|| Line { zone: zone.clone(), waiters: Default::default() });
            // The places that this worker has lost must not be published again.
            line.obey(key);
            let waiters = line.waiters.get_mut(usize::from(priority))?;
            waiters.insert(since, handle);
            let joined = zone.join_queue(key, limit, (priority, since), summary(waiters), now());
            if !joined {
                waiters.remove(&since);
            }
            if line.is_empty() {
                lines.remove(&id);
            }
            joined.then_some(())
        })?;
        schedule(&ROUNDS, round, Rounds::<LineId>::FIRST_DELAY);
        Some(Self { line: id, priority, since, panel: None })
    }

    /// Shows among the waiting on a rule's panel, for as long as it lasts.
    pub fn counted_in(mut self, panel: Option<&StatsBlock>) -> Self {
        self.panel = panel.inspect(|panel| panel.count(Metric::Waiting)).cloned();
        self
    }

    pub fn is_in(&self, zone: &Rc<Zone>, key: Fingerprint, priority: u8) -> bool {
        self.line == LineId::of(zone, key) && self.priority == priority
    }
}

impl Drop for Spot {
    fn drop(&mut self) {
        self.panel.iter().for_each(|panel| panel.lower(Metric::Waiting));
        LINES.with_borrow_mut(|lines| {
            let Some(line) = lines.get_mut(&self.line) else { return };
            if let Some(waiters) = line.waiters.get_mut(usize::from(self.priority))
                && waiters.remove(&self.since).is_some()
            {
                line.zone.leave_queue(self.line.1, self.priority, summary(waiters), now());
            }
            if line.is_empty() {
                lines.remove(&self.line);
            }
        });
    }
}

impl Line {
    fn is_empty(&self) -> bool {
        self.waiters.iter().all(BTreeMap::is_empty)
    }

    /// Does what other workers have asked. Alarms only post, so no request runs in here.
    fn obey(&mut self, key: Fingerprint) {
        let summons = self.zone.take_queue_signals(key, now());
        for ((waiters, count), priority) in self.waiters.iter_mut().zip(summons.displaced).zip(0..)
        {
            for (_, handle) in (0..count).map_while(|_| waiters.pop_last()) {
                handle.displaced.set(true);
                handle.alarm.ring();
            }
            if count > 0 {
                self.zone.leave_queue(key, priority, summary(waiters), now());
            }
        }
        let first = self.waiters.iter().rev().find_map(|waiters| waiters.values().next());
        let Some(first) = first else { return };
        // A live change may have made room.
        if first.pulse.as_ref().is_some_and(has_changed) || summons.called {
            first.alarm.ring();
        }
    }
}

/// Has a live change to `rule` wake those who wait for it.
pub fn watch_changes(rule: &Rule, pulse: &(Revision, Cell<u64>)) {
    CHANGES.with_borrow_mut(|changes| {
        changes.entry(std::ptr::from_ref(rule).addr()).or_insert_with(|| pulse.clone());
    });
}

/// Whether there has been a live change since the last reading, which it replaces.
fn has_changed((pulse, seen): &(Revision, Cell<u64>)) -> bool {
    seen.replace(pulse.read()) != seen.get()
}

/// Has `timer` call `handler` after `delay`, unless it is set already.
fn schedule(timer: &'static LocalKey<LazyTimer>, handler: fn(), delay: Millis) {
    timer.with(|timer| {
        let timer = timer.get_or_init(|| Timer::new(handler));
        if !timer.is_set() {
            timer.set(delay);
        }
    });
}

/// Looks at a few lines. It runs for as long as any request waits.
fn round() {
    LINES.with_borrow_mut(|lines| {
        let delay =
            POSITION.with_borrow_mut(|it| it.step(lines, needs_sweep, |id, line| line.obey(id.1)));
        if !lines.is_empty() {
            schedule(&ROUNDS, round, delay);
        }
    });
}

/// Whether a process has exited or a rule has changed, either of which may free any line.
fn needs_sweep() -> bool {
    let mut found = false;
    CHANGES.with_borrow(|changes| changes.values().for_each(|pulse| found |= has_changed(pulse)));
    ZONES.with_borrow_mut(|zones| {
        for (zone, watch) in zones {
            found |= watch.finds_exit(zone, now());
        }
    });
    found
}

fn retry_rings_soon() {
    let retry = || {
        ZONES.with_borrow(|zones| {
            for (zone, _) in zones {
                if zone.retry_rings(now().steady) {
                    retry_rings_soon();
                }
            }
        });
    };
    schedule(&RETRY, retry, RETRY_RINGS_AFTER);
}

fn look_at(id: LineId) {
    LINES.with_borrow_mut(|lines| lines.get_mut(&id).map(|line| line.obey(id.1)));
}

/// It comes in the middle of a change to the lines, so the look is posted.
fn nudge(zone: &Zone, key: Fingerprint) {
    NUDGED.with_borrow_mut(|lines| lines.push(LineId::of(zone, key)));
    let look = || iter::from_fn(|| NUDGED.with_borrow_mut(Vec::pop)).for_each(look_at);
    NUDGE.with(|timer| timer.get_or_init(|| Timer::new(look)).post());
}

/// Lets other workers call this one about a zone's queues.
pub fn listen_for_turns(zone: &Rc<Zone>) -> io::Result<()> {
    let (bell, zone) = (zone.hang_bell(nudge, retry_rings_soon)?.as_raw_fd(), zone.clone());
    ZONES.with_borrow_mut(|zones| zones.push((zone.clone(), ExitWatch::new(&zone))));
    on_readable(bell, move || zone.take_rings(|key| look_at(LineId::of(&zone, key))))
}

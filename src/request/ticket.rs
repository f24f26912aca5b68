//! One question to a Redis, from when it is asked until its answer is used or given back.

use std::cell::{Cell, RefCell};

use ahash::AHashMap;
use fleet::{Answer, Ask, Errand, Grant, Health};
use limits::Millis;

use crate::config::Link;
use crate::nginx::{Alarm, Level, log, now, send_errand};

#[derive(Clone, Copy)]
pub enum Progress {
    /// For at most this much longer.
    Waiting(Millis),
    Answered(Answer),
    Failed,
}

/// Dropping it gives back whatever Redis has granted, or goes on to grant.
pub struct Ticket<'r> {
    id: u64,
    link: &'r Link,
    deadline: Millis,
    generation: u64,
}

enum Pigeonhole {
    Empty(Alarm),
    Full(Option<Answer>),
}

thread_local! {
    static HOLES: RefCell<AHashMap<u64, Pigeonhole>> = RefCell::default();
    static LAST_ID: Cell<u64> = const { Cell::new(0) };
}

/// An id's lowest byte is its Redis, so that an answer which nobody waits for can be undone.
fn undo(id: u64, answer: Option<Answer>) {
    answer.and_then(|answer| answer.grant).inspect(|grant| send_errand(id as u8, grant.undo()));
}

impl<'r> Ticket<'r> {
    pub fn new(link: &'r Link, ask: Ask, alarm: Alarm) -> Self {
        let id = LAST_ID.replace(LAST_ID.get() + 1) << 8 | u64::from(link.server.link);
        HOLES.with_borrow_mut(|holes| holes.insert(id, Pigeonhole::Empty(alarm)));
        send_errand(link.server.link, Errand::Ask(Some(id), ask));
        let generation = link.health.get().map_or(0, Health::generation);
        Self {
            id,
            link,
            deadline: now().steady + link.server.timeout.as_millis() as Millis,
            generation,
        }
    }

    /// An answer that is overdue puts the node on its own, so that no other request waits.
    pub fn progress(&self) -> Progress {
        HOLES.with_borrow_mut(|holes| match holes.get(&self.id) {
            Some(Pigeonhole::Full(Some(answer))) => Progress::Answered(*answer),
            Some(Pigeonhole::Empty(_)) if now().steady < self.deadline => {
                Progress::Waiting(self.deadline.saturating_sub(now().steady))
            }
            Some(Pigeonhole::Empty(_)) => {
                holes.remove(&self.id);
                let line = self.link.health.get().and_then(|it| {
                    it.fail(&self.link.server.name, "no answer in time", self.generation)
                });
                line.inspect(|line| log(Level::Error, format_args!("{line}")));
                Progress::Failed
            }
            _ => Progress::Failed,
        })
    }

    /// Keeps what was granted.
    pub fn spend(self) -> Option<Grant> {
        match HOLES.with_borrow_mut(|holes| holes.remove(&self.id)) {
            Some(Pigeonhole::Full(answer)) => answer?.grant,
            _ => None,
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if let Some(Pigeonhole::Full(answer)) =
            HOLES.with_borrow_mut(|holes| holes.remove(&self.id))
        {
            undo(self.id, answer);
        }
    }
}

/// Alarms only post, so no request runs in here.
pub fn deliver_answers(answers: Vec<(u64, Option<Answer>)>) {
    HOLES.with_borrow_mut(|holes| {
        for (id, answer) in answers {
            match holes.get_mut(&id).map(|hole| std::mem::replace(hole, Pigeonhole::Full(answer))) {
                Some(Pigeonhole::Empty(alarm)) => alarm.ring(),
                _ => undo(id, answer),
            }
        }
    });
}

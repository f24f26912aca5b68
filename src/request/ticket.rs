//! One question to a Redis, from when it is asked until its answer is used or given back.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ahash::AHashMap;
use fleet::{Answer, Ask, Command, Grant, Health, Number};
use limits::Millis;

use crate::config::Link;
use crate::nginx::{Alarm, Level, log, next_dispatch, now, send_errand};

/// A worker that wakes this much after a deadline was held up itself, as its thread may have been.
/// The answer then gets this much longer, once.
const STALL: Millis = 20;

#[derive(Clone, Copy)]
pub enum Progress {
    /// For at most this much longer.
    Waiting(Millis),
    Answered(Answer),
    Failed,
}

/// Dropping it gives back whatever Redis has granted, or goes on to grant.
pub struct Ticket<'r> {
    number: Number,
    link: &'r Link,
    generation: u64,
    /// Redis is not to blame for the time before this.
    sent: Rc<Cell<Option<Millis>>>,
    extension: Cell<Option<Millis>>,
}

enum Pigeonhole {
    Empty(Alarm),
    Full(Option<Answer>),
}

thread_local! {
    static HOLES: RefCell<AHashMap<Number, Pigeonhole>> = RefCell::default();
    static LAST_SERIAL: Cell<u64> = const { Cell::new(0) };
}

fn undo(number: Number, answer: Option<Answer>) {
    if let Some(grant) = answer.and_then(|answer| answer.grant) {
        send_errand(number.link, grant.undo());
    }
}

impl<'r> Ticket<'r> {
    pub fn new(link: &'r Link, ask: Ask, alarm: Alarm) -> Self {
        let number =
            Number { link: link.server.index, serial: LAST_SERIAL.replace(LAST_SERIAL.get() + 1) };
        HOLES.with_borrow_mut(|holes| holes.insert(number, Pigeonhole::Empty(alarm)));
        send_errand(number.link, Command::Ask(Some(number), ask));
        let generation = link.health.get().map_or(0, Health::generation);
        Self { number, link, generation, sent: next_dispatch(), extension: Cell::new(None) }
    }

    /// An answer that is overdue puts the node on its own, so that no other request waits.
    pub fn progress(&self) -> Progress {
        HOLES.with_borrow_mut(|holes| match holes.get(&self.number) {
            Some(Pigeonhole::Full(Some(answer))) => Progress::Answered(*answer),
            Some(Pigeonhole::Full(None)) | None => Progress::Failed,
            Some(Pigeonhole::Empty(_)) => self.time_left().map_or_else(
                || {
                    holes.remove(&self.number);
                    self.give_up()
                },
                Progress::Waiting,
            ),
        })
    }

    fn time_left(&self) -> Option<Millis> {
        let now = now().steady;
        let deadline = self.sent.get().unwrap_or(now) + self.link.timeout();
        if now > deadline + STALL && self.extension.get().is_none() {
            self.extension.set(Some(now + STALL));
        }
        self.extension.get().unwrap_or(deadline).checked_sub(now).filter(|left| *left > 0)
    }

    fn give_up(&self) -> Progress {
        let (name, health) = (&self.link.server.name, self.link.health.get());
        if let Some(line) =
            health.and_then(|it| it.fail(name, "no answer in time", self.generation))
        {
            log(Level::Error, format_args!("{line}"));
        }
        Progress::Failed
    }

    /// Keeps what was granted.
    pub fn spend(self) -> Option<Grant> {
        match HOLES.with_borrow_mut(|holes| holes.remove(&self.number)) {
            Some(Pigeonhole::Full(answer)) => answer?.grant,
            _ => None,
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if let Some(Pigeonhole::Full(answer)) = HOLES.with_borrow_mut(|it| it.remove(&self.number))
        {
            undo(self.number, answer);
        }
    }
}

/// Alarms only post, so no request runs in here.
pub fn deliver_answers(answers: Vec<(Number, Option<Answer>)>) {
    HOLES.with_borrow_mut(|holes| {
        for (number, answer) in answers {
            match holes
                .get_mut(&number)
                .map(|hole| std::mem::replace(hole, Pigeonhole::Full(answer)))
            {
                Some(Pigeonhole::Empty(alarm)) => alarm.ring(),
                _ => undo(number, answer),
            }
        }
    });
}

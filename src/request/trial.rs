//! What a breaker or an adaptive limit learns from a request that it has admitted.

use std::cell::Cell;
use std::rc::Rc;

use limits::{Sample, Shift};
use store::{Admission, Figure, Measure};

use super::ask::Ask;
use super::log;
use super::own::Own;
use super::record::{Event, Record};
use crate::config::Scope;
use crate::nginx::{OutOfMemory, Request, now};

/// It is dropped with the request.
pub struct Trial<'r> {
    rule: &'r Scope,
    own: Rc<Own<'r>>,
    in_flight: u32,
    /// Upstreams before this mark are not the rule's.
    mark: usize,
    /// Until it has been told.
    admission: Cell<Option<Admission>>,
}

impl<'r> Trial<'r> {
    /// For an ask that has been charged.
    pub fn open(record: Record<'r>, ask: &Ask<'r>, own: &Rc<Own<'r>>) -> Result<(), OutOfMemory> {
        let verdict = ask.verdict.get();
        let trial = record.request.own(Self {
            rule: &ask.step.rule.scope,
            own: own.clone(),
            in_flight: verdict.adapted.saturating_sub(verdict.remaining),
            mark: record.request.upstream_tries(),
            admission: Some(own.terms.zone.admission(own.key, verdict, now())).into(),
        })?;
        record.add(Event::Tried(trial))
    }

    /// The response begins, or the request ends without one.
    pub fn conclude(&self, request: Request<'r>) {
        let Some(admission) = self.admission.take() else { return };
        let (answer, zone) = (request.upstream_answer(self.mark), &self.own.terms.zone);
        match &self.own.terms.measure {
            Measure::Breaker(breaker) => {
                // A client that gave up tells only that the backend was at least so slow.
                let is_slow = |millis| breaker.slow.is_some_and(|(_, slow)| millis > slow);
                let answer = answer.filter(|it| it.status != 0 || is_slow(it.millis));
                let answer = answer.map(|it| (it.status >= 500, it.millis));
                match zone.tell_breaker(self.own.key, breaker, admission, answer, now()) {
                    Some(Shift::Tripped) => {
                        self.rule.count(Figure::Trips);
                        log::breaker(request, self.rule, "opened");
                    }
                    Some(Shift::Closed) => log::breaker(request, self.rule, "closed"),
                    Some(Shift::Reopened) | None => {}
                }
            }
            Measure::Adaptive(adaptive) => {
                let Some(answer) = answer else { return };
                // nginx counts whole milliseconds. One more keeps 0 and 2 from looking far apart.
                let (micros, failed) =
                    ((answer.millis + 1) * 1000, !(1..500).contains(&answer.status));
                zone.tell_gauge(
                    self.own.key,
                    *adaptive,
                    Sample { micros, failed, in_flight: self.in_flight },
                    now(),
                );
            }
            Measure::Rate(_) | Measure::Slots(_) => {}
        }
    }
}

/// nginx may end a request with no log phase. A probe must not stay out for that.
impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let (Some(admission), Measure::Breaker(breaker)) =
            (self.admission.take(), &self.own.terms.measure)
        {
            self.own.terms.zone.tell_breaker(self.own.key, breaker, admission, None, now());
        }
    }
}

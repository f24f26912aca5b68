//! What a breaker or an adaptive limit learns from a request that it has admitted.

use std::cell::Cell;

use limits::{Millis, Sample, Shift};
use store::{Admission, Claim, Measure, Metric, Terms, Verdict};

use super::ask::Ask;
use super::record::{Event, Record};
use super::{Moment, log};
use crate::nginx::{Mark, OutOfMemory, Request, UpstreamAnswer, now};

/// It is dropped with the request.
pub struct Trial<'r> {
    ask: Ask<'r>,
    mark: Mark,
    /// When the last of a streamed body came.
    uploaded: Cell<Option<Millis>>,
    /// Until it has been told.
    admission: Cell<Option<Admission>>,
}

impl<'r> Trial<'r> {
    /// For an ask that has been charged.
    pub fn open(record: Record<'r>, ask: &Ask<'r>) -> Result<(), OutOfMemory> {
        let Claim { terms, key } = ask.claim();
        let trial = record.request.own(Self {
            ask: ask.clone(),
            mark: record.request.mark(),
            uploaded: Cell::new(None),
            admission: Some(terms.zone.admission(key, ask.verdict.get(), now())).into(),
        })?;
        record.add(Event::Tried(trial))
    }

    pub fn follow(&self, request: Request<'r>, moment: Moment) {
        match moment {
            Moment::Uploaded => self.uploaded.set(Some(now().steady)),
            Moment::Redirected if !request.has_failed_since(self.mark) => {}
            _ => self.conclude(request),
        }
    }

    fn conclude(&self, request: Request<'r>) {
        let Some(admission) = self.admission.take() else { return };
        let answer = request.upstream_answer(self.mark);
        // The time for which the backend waited for the client is not its own.
        let millis =
            answer.and_then(|UpstreamAnswer { millis, .. }| match request.streams_body() {
                true => self.uploaded.get().map(|at| millis.min(now().steady.saturating_sub(at))),
                false => Some(millis),
            });
        let Claim { terms: Terms { zone, measure, .. }, key } = self.ask.claim();
        match (measure, answer, millis) {
            (Measure::Breaker(breaker), ..) => {
                // A client that gave up tells only that the backend was at least so slow.
                let millis = millis.unwrap_or(0);
                let answer = answer.filter(|it| !it.was_given_up() || breaker.is_slow(millis));
                let outcome = answer.map(|it| admission.outcome(it.has_failed(), millis));
                self.report(
                    request,
                    zone.report_to_breaker(key, breaker, admission, outcome, now()),
                );
            }
            (Measure::Adaptive(adaptive), Some(answer), Some(millis)) => {
                // nginx counts whole milliseconds. One more keeps 0 and 2 from looking far apart.
                let (micros, failed) =
                    ((millis + 1) * 1000, answer.has_failed() || answer.was_given_up());
                let Verdict { adapted, remaining, .. } = self.ask.verdict.get();
                let in_flight = adapted.saturating_sub(remaining);
                zone.report_to_adaptive(
                    key,
                    *adaptive,
                    Sample { micros, failed, in_flight },
                    now(),
                );
            }
            _ => {}
        }
    }

    fn report(&self, request: Request<'r>, shift: Option<Shift>) {
        match shift {
            Some(Shift::Tripped) => {
                self.ask.step.rule.scope.count(Metric::Trips);
                log::breaker(request, self.ask.step, "opened");
            }
            Some(Shift::Closed) => log::breaker(request, self.ask.step, "closed"),
            Some(Shift::Reopened) | None => {}
        }
    }
}

/// nginx may end a request with no log phase. A probe must not stay out for that.
impl Drop for Trial<'_> {
    fn drop(&mut self) {
        let Claim { terms: Terms { zone, measure, .. }, key } = self.ask.claim();
        if let (Some(admission), Measure::Breaker(breaker)) = (self.admission.take(), measure) {
            zone.report_to_breaker(key, breaker, admission, None, now());
        }
    }
}

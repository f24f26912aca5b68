//! Whether a request that was turned down waits, for what, and how long.

use fleet::SLOT_POLL_INTERVAL;
use limits::Millis;
use store::Outcome;

use crate::session::state::{Check, Event, Waiter};
use crate::session::{Host, OutOfMemory, Session};

impl<'r, H: Host<'r>> Session<H> {
    /// Makes a request that was not admitted wait, for Redis or in a queue, if that can help.
    /// Gives the longest that it is to sleep.
    #[inline(never)]
    pub(super) fn try_waiting(
        self,
        checks: &mut [Check<'r>],
    ) -> Result<Option<Millis>, OutOfMemory> {
        match self.ask_redis(checks)? {
            Some(longest) => Ok(Some(longest)),
            None => self.join_queue(checks),
        }
    }

    /// Queues the request, if each rule that turned it down has a queue and may serve it in time.
    fn join_queue(self, checks: &mut [Check<'r>]) -> Result<Option<Millis>, OutOfMemory> {
        let blocking = || checks.iter().filter(|check| check.refuses());
        let Some(first) = blocking().next().filter(|_| blocking().all(waiting_can_help)) else {
            return Ok(None);
        };
        let waiter = match self.host.history().waiter() {
            Some(waiter) => waiter,
            None => self.add_waiter(first)?,
        };

        let time_left = |check: &Check<'r>| {
            Some(waiter.time_left(check.rule))
                .filter(|left| *left >= expected_wait(check).unwrap_or(1))
        };
        let Some(time_left) = blocking().map(time_left).min().flatten() else { return Ok(None) };
        let awaited = *blocking().find(|check| waiter.is_in_queue_of(check)).unwrap_or(first);
        if !waiter.join(&awaited, checks) {
            return Ok(None);
        }

        // The first in a bucket's queue knows its time, and the others are woken. A slot on
        // another node comes free with no wakeup, so the first in line for one polls.
        let polling = awaited.redis().map(|_| SLOT_POLL_INTERVAL.min(time_left));
        let known =
            expected_wait(&awaited).or(polling).filter(|_| awaited.outcome() != Outcome::Behind);
        Ok(Some(known.unwrap_or(time_left)))
    }

    fn add_waiter(self, first: &Check<'r>) -> Result<&'r Waiter<'r>, OutOfMemory> {
        self.host.call_at_end()?;
        let waker = self.host.waker()?;
        let waiter = &*self.host.keep(|| Waiter::new(self.host.worker(), first.rule, waker))?;
        self.record(Event::Queued(waiter))?;
        Ok(waiter)
    }

    /// Leaves every queue and drops every call to Redis. The request has been decided, or the
    /// host has sent it elsewhere while it waited.
    pub fn stop_waiting(self) {
        for event in self.host.history().events() {
            match event {
                Event::Queued(waiter) => waiter.stop(),
                Event::AskedRedis(calls) => calls.cancel(),
                _ => {}
            }
        }
    }
}

fn waiting_can_help(check: &Check<'_>) -> bool {
    check.rule.spec.queue.is_some()
        && check.claim.verdict.retry_in.is_some()
        && !check.is_our_failure()
}

/// How long until a rate has room. Nobody knows when a slot will be free.
fn expected_wait(check: &Check<'_>) -> Option<Millis> {
    check.claim.verdict.retry_in.filter(|_| !check.counts_slots()).map(|wait| wait.get())
}

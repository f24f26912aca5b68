//! A response's share of its keys' bandwidth.
//!
//! It draws a portion from the key's bucket, waits until that is paid for, and sends it.
//! Responses draw in turn, on whichever worker, so they share evenly.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use limits::{Algorithm, Limit, Millis, TokenBucket};
use store::{Fingerprint, Measure, Zone};

use super::ask::Ask;
use super::record::{Event, Record};
use crate::config::Rule;
use crate::nginx::{OutOfMemory, Request, Valve, now};

/// What nginx sends at once by default.
const LARGEST_PORTION: u64 = 2 << 20;

/// A long, slow response grows its portions to this, to wake the worker less often.
const THRIFTY_PORTION: u64 = 128 << 10;

/// What is ready to be sent.
#[derive(Clone, Copy)]
pub struct Pending {
    pub bytes: u64,
    /// The response ends with it.
    pub is_last: bool,
    /// A send that stops short of the end may run on to a multiple of this.
    pub grain: u64,
}

/// All of a request's bandwidth rules. It is dropped with the request.
pub struct Flows<'r> {
    pub valve: &'r Valve,
    flows: RefCell<Vec<Flow<'r>>>,
    sent: Cell<u64>,
}

struct Flow<'r> {
    rule: &'r Rule,
    provisional: bool,
    zone: Rc<Zone>,
    key: Fingerprint,
    bucket: TokenBucket,
    /// The most that it draws at once: at first, and when it has come far.
    portions: (u64, u64),
    drawn: u64,
}

impl<'r> Flows<'r> {
    #[inline(always)]
    pub fn of(request: Request<'r>) -> Option<&'r Self> {
        Record::of(request, request.plan()).flows()
    }

    /// Paces the request by one more rule, unless it has that one.
    pub(super) fn add(record: Record<'r>, ask: &Ask<'r>) -> Result<(), OutOfMemory> {
        let (rule, claim) = (&*ask.step.rule, ask.claim());
        let Measure::Rate(Limit::TokenBucket(bucket)) = claim.terms.measure.clone() else {
            return Ok(());
        };
        let all = match record.flows() {
            Some(all) => all,
            None => {
                let valve = Valve::new(record.request)?;
                let all = record.request.own(Self {
                    valve,
                    flows: RefCell::default(),
                    sent: Cell::new(0),
                })?;
                record.add(Event::Paced(all))?;
                all
            }
        };

        let mut flows = all.flows.borrow_mut();
        flows.retain(|flow| !(std::ptr::eq(flow.rule, rule) && flow.provisional));
        if !flows.iter().any(|flow| std::ptr::eq(flow.rule, rule)) {
            let second = ask.rate.per_second().clamp(1, LARGEST_PORTION);
            let first = second.min(bucket.capacity().into()).max(1);
            let chosen = rule.burst.variable.is_some() || rule.burst.default.is_some();
            let portions =
                (first, if chosen { first } else { first.max(second.min(THRIFTY_PORTION)) });
            let (zone, key, provisional) = (claim.terms.zone.clone(), claim.key, ask.provisional);
            flows.push(Flow { rule, provisional, zone, key, bucket, portions, drawn: 0 });
        }
        Ok(())
    }

    /// The limit for the next send, and how long to wait first. The first `header` bytes of
    /// the response are not its `body`, whose length may be known.
    pub fn allowance(&self, pending: Pending, header: u64, body: Option<u64>) -> (u64, Millis) {
        let (sent, mut allowed, mut wait) = (self.sent.get(), pending.bytes, 0);
        let total =
            if pending.is_last { Some(0) } else { body.map(|body| header.saturating_add(body)) };
        let least = sent + pending.grain.min(pending.bytes);
        for flow in self.flows.borrow_mut().iter_mut() {
            let covered = header + flow.rule.free + flow.drawn;
            if covered < least {
                // A response that has come far is likely to go on, and draws ahead.
                let wanted = total.map_or(flow.drawn, |total| total.saturating_sub(covered));
                let wanted = wanted.max(sent + pending.bytes - covered);
                let portion = (flow.drawn / 8).clamp(flow.portions.0, flow.portions.1);
                let amount = wanted.min(portion).max(least - covered);
                wait = wait.max(flow.zone.draw(flow.key, &flow.bucket, amount as i64, now()));
                flow.drawn += amount;
            }
            allowed = allowed.min(header + flow.rule.free + flow.drawn - sent);
        }
        (if allowed < pending.bytes { allowed + 1 - pending.grain } else { u64::MAX >> 2 }, wait)
    }

    pub fn spend(&self, bytes: u64) {
        self.sent.update(|sent| sent + bytes);
    }
}

impl Drop for Flows<'_> {
    /// Gives back what was drawn and never sent.
    fn drop(&mut self) {
        for flow in self.flows.get_mut() {
            let unused = flow.drawn.saturating_sub(self.sent.get().saturating_sub(flow.rule.free));
            if unused > 0 {
                flow.zone.draw(flow.key, &flow.bucket, -(unused as i64), now());
            }
        }
    }
}

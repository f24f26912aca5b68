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
    portion: u64,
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
            let portion =
                u64::from(bucket.capacity()).min(ask.rate.per_second()).clamp(1, LARGEST_PORTION);
            let (zone, key, provisional) = (claim.terms.zone.clone(), claim.key, ask.provisional);
            flows.push(Flow { rule, provisional, zone, key, bucket, portion, drawn: 0 });
        }
        Ok(())
    }

    /// How many bytes may be sent, after how long. `pending` bytes are ready, and the first
    /// `header` of the response are not its body.
    pub fn allowance(&self, pending: u64, is_last: bool, header: u64) -> (u64, Millis) {
        let (sent, mut allowed, mut wait) = (self.sent.get(), u64::MAX, 0);
        for flow in self.flows.borrow_mut().iter_mut() {
            let unpaced = header.saturating_add(flow.rule.free);
            if let Some(owed) = sent.checked_sub(unpaced.saturating_add(flow.drawn)) {
                // A response that has come far is likely to go on, and draws ahead.
                let amount = owed
                    + flow.portion.min(if is_last { pending } else { pending.max(flow.drawn) });
                wait = wait.max(flow.zone.draw(flow.key, &flow.bucket, amount as i64, now()));
                flow.drawn += amount;
            }
            allowed = allowed.min(unpaced.saturating_add(flow.drawn) - sent);
        }
        (allowed.min(i64::MAX as u64 / 2), wait)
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

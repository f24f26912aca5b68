//! A response's share of each of its keys' bandwidth.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use limits::{Algorithm, Limit, Millis, Progress, Share, TokenBucket};
use store::{Fingerprint, Measure, Zone};

use super::ask::Ask;
use super::record::{Event, Record};
use crate::config::Rule;
use crate::nginx::{OutOfMemory, Request, Valve, now};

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
    /// With any header.
    sent: Cell<u64>,
    header: Cell<u64>,
}

struct Flow<'r> {
    rule: &'r Rule,
    provisional: bool,
    zone: Rc<Zone>,
    key: Fingerprint,
    bucket: TokenBucket,
    share: Share,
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
                    header: Cell::new(0),
                })?;
                record.add(Event::Paced(all))?;
                all
            }
        };

        let mut flows = all.flows.borrow_mut();
        flows.retain(|flow| !(std::ptr::eq(flow.rule, rule) && flow.provisional));
        if !flows.iter().any(|flow| std::ptr::eq(flow.rule, rule)) {
            let strict = rule.burst.variable.is_some() || rule.burst.default.is_some();
            let share = Share::new(ask.rate, bucket.capacity(), strict, rule.free);
            let (zone, key, provisional) = (claim.terms.zone.clone(), claim.key, ask.provisional);
            flows.push(Flow { rule, provisional, zone, key, bucket, share });
        }
        Ok(())
    }

    /// How much of what is `pending` may be sent, and how long to wait first. The first `header`
    /// bytes of the response are not its `body`, whose length may be known.
    pub fn allowance(&self, pending: Pending, header: u64, body: Option<u64>) -> (u64, Millis) {
        self.header.set(header);
        let header_left = header.saturating_sub(self.sent.get());
        let (sent, ready) = (self.body_sent(), pending.bytes.saturating_sub(header_left));
        let total = if pending.is_last { Some(sent + ready) } else { body };
        let progress = Progress { sent, ready, total, grain: pending.grain };

        let (mut allowed, mut longest) = (ready, 0);
        for Flow { zone, key, bucket, share, .. } in self.flows.borrow_mut().iter_mut() {
            if let Some(amount) = share.due(progress) {
                let wait = zone.draw(*key, bucket, amount.try_into().unwrap_or(u32::MAX), now());
                share.drew(amount, wait);
                longest = longest.max(wait);
            }
            allowed = allowed.min(share.covered().saturating_sub(sent));
        }
        (header_left + allowed, if longest > 0 { Share::gather(longest, now().steady) } else { 0 })
    }

    pub fn spend(&self, bytes: u64) {
        self.sent.update(|sent| sent + bytes);
    }

    fn body_sent(&self) -> u64 {
        self.sent.get().saturating_sub(self.header.get())
    }
}

impl Drop for Flows<'_> {
    fn drop(&mut self) {
        let sent = self.body_sent();
        for Flow { zone, key, bucket, share, .. } in self.flows.get_mut() {
            if let Ok(unused @ 1..) = share.unused(sent).try_into() {
                zone.refund(*key, bucket, unused, now());
            }
        }
    }
}

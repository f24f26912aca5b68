//! A response's share of each of its keys' bandwidth.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fleet::Grant;
use limits::{Algorithm, Limit, Millis, Now, Progress, Share, TokenBucket};
use store::{Measure, Verdict};

use super::ask::Ask;
use super::own::Own;
use super::record::{Event, Record};
use super::ticket::{self, Ticket};
use super::{asking, totals};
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
    /// When the waits that are known will be over. An answer from Redis ends a pause sooner.
    paid_at: Cell<Millis>,
}

struct Flow<'r> {
    rule: &'r Rule,
    own: Rc<Own<'r>>,
    bucket: TokenBucket,
    share: Share,
    /// A draw that Redis has yet to answer.
    asked: Option<(Ticket<'r>, u64)>,
    /// Set if Redis made the last draw, and so takes back what is left of it.
    grant: Option<Grant>,
}

impl<'r> Flow<'r> {
    /// Draws what is due, and says how long to wait. `Err` is the longest that Redis may take to say.
    fn draw(&mut self, progress: Progress, valve: &Valve) -> Result<Millis, Millis> {
        let (amount, wait) = match self.asked.take() {
            Some((ticket, amount)) => match ticket.progress() {
                ticket::Progress::Waiting(left) => {
                    self.asked = Some((ticket, amount));
                    return Err(left);
                }
                ticket::Progress::Answered(answer) => {
                    self.grant = ticket.spend();
                    (amount, answer.verdict.retry_in.map_or(0, |wait| wait.get()))
                }
                ticket::Progress::Failed => (amount, self.draw_here(amount)),
            },
            None => match (self.share.due(progress, now().steady), self.own.shared) {
                (None, _) => return Ok(0),
                (Some(amount), Some(asking::Sharer { link, ask, .. })) if !link.is_alone() => {
                    let ask = fleet::Ask { cost: units(amount), forced: true, ..ask };
                    self.asked = Some((Ticket::new(link, ask, valve.alarm()), amount));
                    return Err(link.timeout());
                }
                (Some(amount), _) => (amount, self.draw_here(amount)),
            },
        };
        self.share.drew(amount, wait, now().steady);
        Ok(wait)
    }

    /// What a byte counts for in the zone: on its own, a node keeps to its part of the rate.
    fn weight(&self) -> u64 {
        self.own
            .shared
            .map(|share| share.alone())
            .map_or(1, |it| u64::from(it.nodes) * u64::from(it.enforced))
    }

    fn draw_here(&mut self, amount: u64) -> Millis {
        self.grant = None;
        match units(amount.saturating_mul(self.weight())) {
            0 => 0,
            units => self.own.terms.zone.draw(self.own.key, &self.bucket, units, now()),
        }
    }

    fn give_back(&self, unused: u64, now: Now) {
        match self.own.shared.zip(self.grant) {
            Some((sharer, grant)) => sharer.send(Grant { units: units(unused), ..grant }.undo()),
            None => {
                let change = -i64::from(units(unused.saturating_mul(self.weight())));
                self.own.claim().amend(change, now, now);
            }
        }
    }
}

fn units(bytes: u64) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

impl<'r> Flows<'r> {
    #[inline(always)]
    pub fn of(request: Request<'r>) -> Option<&'r Self> {
        Record::of(request, request.plan()).flows()
    }

    /// Paces the request by one more rule, unless it has that one.
    pub(super) fn add(record: Record<'r>, ask: &Ask<'r>) -> Result<(), OutOfMemory> {
        let (rule, measure) = (&*ask.step.rule, ask.claim().terms.measure.clone());
        let (Some(own), Measure::Rate(Limit::TokenBucket(bucket))) = (&ask.own, measure) else {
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
                    paid_at: Cell::new(0),
                })?;
                record.add(Event::Paced(all))?;
                all
            }
        };

        let mut flows = all.flows.borrow_mut();
        flows.retain(|flow| !(std::ptr::eq(flow.rule, rule) && flow.own.provisional));
        if !flows.iter().any(|flow| std::ptr::eq(flow.rule, rule)) {
            flows.push(Flow {
                rule,
                own: own.clone(),
                share: Share::new(own.rate, bucket.capacity(), own.has_set_burst, rule.free),
                bucket,
                asked: None,
                grant: None,
            });
            ask.verdict.set(Verdict::passed(0));
            totals::count(record, ask);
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

        let (mut allowed, mut longest, mut unanswered) = (ready, 0, None);
        for flow in self.flows.borrow_mut().iter_mut() {
            match flow.draw(progress, self.valve) {
                Ok(wait) => longest = longest.max(wait),
                Err(left) => unanswered = Some(left.max(1)),
            }
            allowed = allowed.min(flow.share.covered().saturating_sub(sent));
        }
        if let Some(left) = unanswered {
            self.paid_at.update(|at| at.max(now().steady + longest));
            return (0, left);
        } else if self.paid_at.get() > 0 {
            longest = longest.max(self.paid_at.take().saturating_sub(now().steady));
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
        for flow in self.flows.get_mut() {
            if let unused @ 1.. = flow.share.unused(sent) {
                flow.give_back(unused, now());
            }
        }
    }
}

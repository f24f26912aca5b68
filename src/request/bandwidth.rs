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
    /// The most that nginx itself allows in this send, by `limit_rate` or `sendfile_max_chunk`.
    pub limit: u64,
}

/// All of a request's bandwidth rules. It is dropped with the request.
pub struct Flows<'r> {
    pub valve: &'r Valve,
    /// In the order in which they are drawn on: see [`Flow::rank`].
    flows: RefCell<Vec<Flow<'r>>>,
    /// With any header.
    sent: Cell<u64>,
    header: Cell<u64>,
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
    /// Orders a response's rules: the slowest first, and at equal rates a client's own before one
    /// for all. Each is paid before the next is drawn on, so a response that its own rule holds
    /// back reserves nothing of a rule that it shares with other clients.
    fn rank(&self) -> (u64, bool) {
        (self.own.rate.per_second(), self.rule.scope.key.is_same_for_all())
    }

    /// Draws what is due, and returns how long to pause. Redis's answer ends a pause for it early.
    fn draw(&mut self, progress: Progress, valve: &Valve) -> Millis {
        loop {
            let (amount, wait) = match self.asked.take() {
                Some((ticket, amount)) => match ticket.progress() {
                    ticket::Progress::Waiting(left) => {
                        self.asked = Some((ticket, amount));
                        return left.max(1);
                    }
                    ticket::Progress::Answered(answer) => {
                        self.grant = ticket.spend();
                        (amount, answer.verdict.retry_in.map_or(0, |wait| wait.get()))
                    }
                    ticket::Progress::Failed => (amount, self.draw_here(amount)),
                },
                None => match (self.share.due(progress, now().steady), self.own.shared) {
                    (None, _) => return 0,
                    (Some(amount), Some(asking::Sharer { link, ask, .. })) if !link.is_down() => {
                        let ask = fleet::Ask { cost: units(amount), forced: true, ..ask };
                        self.asked = Some((Ticket::new(link, ask, valve.alarm()), amount));
                        return link.timeout().max(1);
                    }
                    (Some(amount), _) => (amount, self.draw_here(amount)),
                },
            };
            self.share.drew(amount, wait, now().steady);
            if wait > 0 {
                return Share::gather(wait, now().steady);
            }
        }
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
            flows.sort_by_key(Flow::rank);
            ask.verdict.set(Verdict::passed(0));
            totals::count(record, ask);
        }
        Ok(())
    }

    /// Notes that the response's first `bytes` are its header, which is not paced.
    pub fn set_header(&self, bytes: u64) {
        self.header.set(bytes);
    }

    /// Draws for what is `pending`, and returns how long to pause before it is sent. The length of
    /// the whole `body` may be known.
    pub fn draw(&self, pending: Pending, body: Option<u64>) -> Millis {
        let (sent, ready) = (self.body_sent(), pending.bytes.saturating_sub(self.header_left()));
        let total = if pending.is_last { Some(sent + ready) } else { body };
        let mut room = pending.limit;
        for flow in self.flows.borrow_mut().iter_mut() {
            let progress = Progress { sent, ready, total, grain: pending.grain, room };
            let pause = flow.draw(progress, self.valve);
            if pause > 0 {
                return pause;
            }
            room = room.min(flow.share.covered().saturating_sub(sent));
        }
        0
    }

    /// How many more bytes every rule allows.
    pub fn allowance(&self) -> u64 {
        let covered = self.flows.borrow().iter().map(|flow| flow.share.covered()).min();
        let body = covered.unwrap_or(u64::MAX).saturating_sub(self.body_sent());
        body.saturating_add(self.header_left())
    }

    pub fn spend(&self, bytes: u64) {
        self.sent.update(|sent| sent + bytes);
    }

    /// Returns to each key what was drawn and not sent, beyond `keep` bytes.
    pub fn release(&self, keep: u64) {
        let sent = self.body_sent();
        for flow in self.flows.borrow_mut().iter_mut() {
            // Dropping a question undoes whatever Redis grants for it.
            flow.asked = None;
            let released = flow.share.release(sent, keep);
            if released > 0 {
                flow.give_back(released, now());
            }
        }
    }

    pub fn body_sent(&self) -> u64 {
        self.sent.get().saturating_sub(self.header.get())
    }

    fn header_left(&self) -> u64 {
        self.header.get().saturating_sub(self.sent.get())
    }
}

impl Drop for Flows<'_> {
    fn drop(&mut self) {
        self.release(0);
    }
}

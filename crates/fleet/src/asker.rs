//! A worker's thread for one Redis. It sends all that is waiting in one go.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use ahash::AHashMap;
use limits::{Calendar, Millis, Now, RuleKind, Unspent};
use store::Zone;

use crate::holdings::Holdings;
use crate::leasing::{overhear, refunding};
use crate::{Answer, Ask, Client, Errand, Failure, Manner, Question, Target};

/// How often an idle thread looks at its connections and its slots.
const TICK: Millis = 100;

/// Leases that end within this time of each other are given back together.
const GRAIN: Millis = 4;

pub enum Event {
    /// Each with its ask's number. `None` means that Redis could not say.
    Answers(Vec<(u64, Option<Answer>)>),
    Error(String),
    Warning(String),
}

pub type Notify = Arc<dyn Fn(Event) + Send + Sync>;

pub struct Asker {
    pub client: Client,
    pub zones: Vec<Zone>,
    pub calendars: Vec<Calendar>,
    pub clock: fn() -> Now,
    pub notify: Notify,
}

/// Asks that are alike, with the number of each.
type Group = (Ask, Vec<Option<u64>>);

struct Work {
    asker: Asker,
    calendars: Vec<Rc<Calendar>>,
    holdings: Holdings,
    /// The leases that this worker obtained, by when they end.
    leases: BTreeMap<Millis, Vec<Target>>,
    refunds: Vec<(Target, Unspent)>,
    answers: Vec<(u64, Option<Answer>)>,
}

impl Asker {
    /// Works until the last sender is gone, and then gives back what it holds.
    pub fn run(mut self, errands: &Receiver<Vec<Errand>>) {
        let calendars = self.calendars.drain(..).map(Rc::new).collect();
        let (leases, refunds, answers) = Default::default();
        let mut work =
            Work { asker: self, calendars, holdings: Holdings::new(), leases, refunds, answers };
        loop {
            match errands.recv_timeout(work.rest()) {
                Ok(first) => {
                    work.round(first.into_iter().chain(errands.try_iter().flatten()), false)
                }
                Err(RecvTimeoutError::Timeout) => {
                    work.round(std::iter::empty(), false);
                    if !work.asker.client.health.is_alone() {
                        // So that no request waits for a handshake. The steward reports a failure.
                        let _ = work.asker.client.check(false);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return work.round(std::iter::empty(), true),
            }
        }
    }
}

impl Work {
    fn rest(&self) -> Duration {
        let now = (self.asker.clock)().steady;
        let next = self.leases.keys().next().map_or(TICK, |end| end.saturating_sub(now));
        Duration::from_millis(if self.refunds.is_empty() { next.min(TICK) } else { 0 })
    }

    fn round(&mut self, errands: impl Iterator<Item = Errand>, leaving: bool) {
        let (mut groups, mut places) = (Vec::<Group>::new(), AHashMap::new());
        for errand in errands {
            match errand {
                Errand::Refund(target, unspent) => self.refunds.push((target, unspent)),
                Errand::Hold(target, change) => self.holdings.hold(target, change),
                Errand::Ask(id, ask) => {
                    // Each forced ask is told of the debt as it left it.
                    let place = if ask.manner == Manner::Forced {
                        groups.len()
                    } else {
                        *places.entry(ask).or_insert(groups.len())
                    };
                    match groups.get_mut(place) {
                        Some((_, ids)) => ids.push(id),
                        None => groups.push((ask, vec![id])),
                    }
                }
            }
        }
        let now = (self.asker.clock)();
        self.end_leases(now, leaving);

        let (slots, rates): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|(ask, _)| ask.quota.kind == RuleKind::Concurrency);
        let beside = self.ask_rates(rates);
        self.ask_rates(beside);
        self.ask_slots(slots);
        if !self.answers.is_empty() {
            (self.asker.notify)(Event::Answers(std::mem::take(&mut self.answers)));
        }
    }

    fn end_leases(&mut self, now: Now, leaving: bool) {
        while let Some(ending) =
            self.leases.first_entry().filter(|it| leaving || *it.key() <= now.steady)
        {
            for target in ending.remove() {
                let Some(zone) = self.asker.zones.get(usize::from(target.zone)) else { continue };
                let unspent = zone.with_lease(target.key, now, |lease, now| {
                    if leaving { lease.take() } else { lease.take_expired(now) }
                });
                self.refunds.extend(unspent.map(|unspent| (target, unspent)));
            }
        }
    }

    /// Sends the refunds too. Gives the asks that must go beside their keys.
    fn ask_rates(&mut self, mut groups: Vec<Group>) -> Vec<Group> {
        let Asker { client, zones, clock, .. } = &mut self.asker;
        let mut refunds = std::mem::take(&mut self.refunds);
        if client.health.is_alone() {
            groups.drain(..).for_each(|(_, ids)| {
                self.answers.extend(ids.into_iter().flatten().map(|id| (id, None)))
            });
            // An answer that came too late for its request is given back while the line is open.
            refunds.retain(|_| client.is_connected());
        }

        let (now, link) = (clock(), client.server.link);
        let nodes = client.health.nodes().max(client.server.nodes);
        let mut orders: Vec<_> =
            refunds.iter().map(|(target, unspent)| refunding(*target, *unspent)).collect();
        let mut questions = Vec::with_capacity(groups.len());
        for (ask, ids) in groups {
            let limit =
                self.calendars.get(usize::from(ask.calendar)).and_then(|it| ask.quota.limit(it));
            if let (Some(limit), Some(zone)) = (limit, zones.get(usize::from(ask.target.zone))) {
                let mut question = Question::new(ask, limit, ids.len() as u32, (link, nodes), now);
                orders.push(question.order(zone));
                questions.push((question, zone, ids));
            }
        }

        let (mut replies, now) = (client.count(&orders).into_iter(), clock());
        let (mut beside, mut failed) = (Vec::new(), None);
        for ((target, _), reply) in refunds.into_iter().zip(&mut replies) {
            match (reply, zones.get(usize::from(target.zone))) {
                (Ok(reply), Some(zone)) => overhear(zone, target, link, &reply, now),
                (reply, _) => failed = reply.err(),
            }
        }
        for ((question, zone, ids), reply) in questions.into_iter().zip(replies) {
            let (ask, target) = (question.ask, question.ask.target);
            match reply {
                Ok(reply) if reply.granted.is_none() => {
                    beside.push((
                        Ask {
                            target: target.beside(),
                            manner: Manner::Plain,
                            leases: false,
                            ..ask
                        },
                        ids,
                    ));
                }
                Ok(reply) => {
                    let (answers, unspent) = question.conclude(zone, reply, now);
                    self.answers.extend(
                        ids.into_iter().zip(answers).filter_map(|(id, it)| Some((id?, Some(it)))),
                    );
                    self.refunds.extend(unspent.map(|unspent| (target, unspent)));
                    if let Some(end) = question.lease_end(&reply) {
                        self.leases
                            .entry((end + 1).next_multiple_of(GRAIN))
                            .or_default()
                            .push(target);
                    }
                }
                Err(failure) => {
                    failure.doubt_since.inspect(|since| question.doubt(zone, *since, now));
                    self.answers.extend(ids.into_iter().flatten().map(|id| (id, None)));
                    failed = Some(failure);
                }
            }
        }
        failed.inspect(|failure| self.fail(failure));
        beside
    }

    fn ask_slots(&mut self, groups: Vec<Group>) {
        let Asker { client, zones, clock, .. } = &mut self.asker;
        let asks: Vec<_> = groups.iter().map(|(ask, ids)| (*ask, ids.len() as u32)).collect();
        let results = match client.health.is_alone() {
            true => {
                self.holdings.lapse();
                Vec::new()
            }
            false => self.holdings.settle(client, &asks, zones, clock()),
        };
        results.iter().find_map(|it| it.as_ref().err()).inspect(|failure| self.fail(failure));
        let mut results = results.into_iter();
        for (_, ids) in groups {
            let mut answers = results.next().into_iter().flatten().flatten();
            self.answers.extend(ids.into_iter().filter_map(|id| id.zip(Some(answers.next()))));
        }
    }

    fn fail(&self, failure: &Failure) {
        self.asker
            .client
            .fail(failure)
            .into_iter()
            .for_each(|line| (self.asker.notify)(Event::Error(line)));
    }
}

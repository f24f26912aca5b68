//! A worker's thread for one Redis. It sends all that is waiting in one go.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use ahash::AHashMap;
use limits::{Calendar, Millis, Now, RuleKind};
use store::Zone;

use crate::holdings::Holdings;
use crate::rates::Rates;
use crate::{Answer, CallId, Charge, Client, Command, Failure, Target};

/// How often the thread looks at its connections and its slots.
const TICK: Millis = 100;

pub enum Event {
    /// `None` means that Redis could not say.
    Answers(Vec<(CallId, Option<Answer>)>),
    Error(String),
    Warning(String),
}

pub type Notify = Arc<dyn Fn(Event) + Send + Sync>;

pub struct RedisWorker {
    pub client: Client,
    pub zones: Vec<Zone>,
    pub calendars: Vec<Calendar>,
    pub clock: fn() -> Now,
    pub notify: Notify,
}

/// Asks that are alike. A charge that nobody waits for has no number.
pub(crate) struct Group {
    pub(crate) ask: Charge,
    pub(crate) numbers: Vec<CallId>,
}

impl Group {
    pub(crate) fn times(&self) -> u32 {
        self.numbers.len().max(1) as u32
    }
}

/// One trip to Redis, and what comes of it.
pub(crate) struct Round<'a> {
    pub(crate) client: &'a mut Client,
    zones: &'a [Zone],
    pub(crate) clock: fn() -> Now,
    answers: Vec<(CallId, Option<Answer>)>,
    pub(crate) failure: Option<Failure>,
}

impl<'a> Round<'a> {
    pub(crate) fn zone(&self, target: Target) -> Option<&'a Zone> {
        self.zones.get(usize::from(target.zone))
    }

    /// Those for whom there is no answer are told that Redis could not say.
    pub(crate) fn answer(&mut self, group: Group, mut answers: impl Iterator<Item = Answer>) {
        self.answers.extend(group.numbers.into_iter().map(|number| (number, answers.next())));
    }
}

impl RedisWorker {
    /// Works until the last sender is gone, and then gives back what it holds.
    pub fn run(mut self, inbox: &Receiver<Vec<Command>>) {
        let mut rates = Rates::new(self.calendars.drain(..).map(Rc::new).collect());
        let (mut holdings, mut check_at, mut leaving) = (Holdings::new(), 0, false);
        while !leaving {
            // Also while the node is on its own, so that no request waits for a handshake.
            // It is for the steward to report a failure.
            if check_at <= (self.clock)().steady {
                let _ = self.client.check(self.client.health.is_down());
                check_at = (self.clock)().steady + TICK;
            }
            let rest = rates.next_due().min(check_at).saturating_sub((self.clock)().steady);
            let first = inbox.recv_timeout(Duration::from_millis(rest));
            leaving = matches!(first, Err(RecvTimeoutError::Disconnected));
            let groups = group(
                first.into_iter().chain(inbox.try_iter()).flatten(),
                &mut rates,
                &mut holdings,
            );
            if leaving {
                holdings.release_all();
            }
            let (of_slots, of_rates): (Vec<_>, _) =
                groups.into_iter().partition(|it| it.ask.quota.kind == RuleKind::Concurrency);

            let Self { client, zones, clock, notify, .. } = &mut self;
            let mut round =
                Round { client, zones, clock: *clock, answers: Vec::new(), failure: None };
            rates.settle(&mut round, of_rates, leaving);
            holdings.settle(&mut round, of_slots);
            if let Some(failure) = &round.failure {
                round.client.fail(failure, notify);
            }
            if !round.answers.is_empty() {
                notify(Event::Answers(round.answers));
            }
        }
    }
}

/// Files what is given back, and groups the asks.
fn group(
    errands: impl Iterator<Item = Command>,
    rates: &mut Rates,
    holdings: &mut Holdings,
) -> Vec<Group> {
    let (mut groups, mut places) = (Vec::<Group>::new(), AHashMap::new());
    for errand in errands {
        match errand {
            Command::Refund(target, unspent) => rates.refund(target, unspent),
            Command::Hold(target, change) => holdings.hold(target, change),
            Command::Charge(number, ask) => {
                // Each forced ask is told of the debt as it left it.
                let place = if ask.forced {
                    groups.len()
                } else {
                    *places.entry(ask).or_insert(groups.len())
                };
                match groups.get_mut(place) {
                    Some(group) => group.numbers.extend(number),
                    None => groups.push(Group { ask, numbers: number.into_iter().collect() }),
                }
            }
        }
    }
    groups
}

//! The slots that one worker holds in Redis.

use std::sync::LazyLock;

use ahash::AHashMap;
use bytes::Buf;
use limits::{Millis, Now};
use store::{Verdict, Zone};

use crate::{Answer, Ask, Client, Failure, Grant, Script, Target};

pub static SLOTS: LazyLock<Script> =
    LazyLock::new(|| Script::timed(include_str!("scripts/slots.lua")));

/// Under a third of the time for which the script keeps them.
const BETWEEN_RENEWALS: Millis = 3000;

/// Nobody says when a slot on another node is free.
pub const BETWEEN_LOOKS: Millis = 20;

const MOST_LAPSED: usize = 10_000;

struct Holding {
    count: u32,
    /// When Redis is next to be told. Zero if it is among the `changed`.
    due: Millis,
}

pub(crate) struct Holdings {
    worker: String,
    held: AHashMap<Target, Holding>,
    changed: Vec<Target>,
    next_renewal: Millis,
    lapsed: bool,
}

struct SlotOrder {
    target: Target,
    /// How many the worker holds, unless an earlier order has said.
    held: Option<u32>,
    cost: u32,
    times: u32,
    max: u32,
}

impl Holdings {
    pub(crate) fn new() -> Self {
        let worker = format!("{:016x}", getrandom::u64().unwrap_or(std::process::id().into()));
        Self { worker, held: AHashMap::new(), changed: Vec::new(), next_renewal: 0, lapsed: false }
    }

    pub(crate) fn hold(&mut self, target: Target, change: i64) {
        let holding = self.held.entry(target).or_insert(Holding { count: 0, due: Millis::MAX });
        holding.count = (i64::from(holding.count) + change).try_into().unwrap_or(0);
        if std::mem::take(&mut holding.due) != 0 {
            self.changed.push(target);
        }
    }

    /// While Redis is out of reach. It will be told of all that is still held.
    pub(crate) fn lapse(&mut self) {
        for target in self.changed.drain(..) {
            // Redis lets go of these by itself in time, so only so many are kept to tell it of.
            if self.held.len() > MOST_LAPSED
                && self.held.get(&target).is_some_and(|it| it.count == 0)
            {
                self.held.remove(&target);
            }
            self.held.entry(target).and_modify(|holding| holding.due = 1);
        }
        self.lapsed = true;
    }

    /// Answers asks, each so many times, and tells Redis what has changed or is due for renewal.
    pub(crate) fn settle(
        &mut self,
        client: &mut Client,
        asks: &[(Ask, u32)],
        zones: &[Zone],
        now: Now,
    ) -> Vec<Result<Vec<Answer>, Failure>> {
        let lapsed = std::mem::take(&mut self.lapsed);
        if lapsed || self.next_renewal <= now.steady {
            let due = self.held.iter().filter(|(_, it)| lapsed || it.due <= now.steady);
            self.changed.extend(due.map(|(target, _)| *target));
            self.next_renewal = now.steady + BETWEEN_RENEWALS / 10;
        }
        let asked =
            asks.iter().map(|(ask, times)| (ask.target, ask.cost, *times, ask.quota.capacity));
        let told = self.changed.drain(..).map(|target| (target, 0, 0, 0));
        let (mut orders, mut seen) = (Vec::new(), ahash::AHashSet::new());
        for (target, cost, times, max) in asked.chain(told) {
            let held = seen.insert(target).then(|| self.held.get(&target).map_or(0, |it| it.count));
            orders.extend((times > 0 || held.is_some()).then_some(SlotOrder {
                target,
                held,
                cost,
                times,
                max,
            }));
        }

        let encode = |order: &SlotOrder, _| {
            [order.held.unwrap_or(u32::MAX), order.cost, order.times, order.max]
                .map(u32::to_le_bytes)
                .concat()
        };
        let decode = |bytes: &[u8]| {
            bytes.chunks(8).map(|mut it| Ok((it.try_get_u32_le()?, it.try_get_u32_le()?))).collect()
        };
        let replies = client.run_each(
            &SLOTS,
            (&orders, |it| it.target.name),
            Some(&self.worker),
            encode,
            decode,
        );

        let marks = asks.iter().map(|(ask, _)| ask.quota.mark()).chain(std::iter::repeat(0));
        let conclude =
            |((order, reply), mark): ((&SlotOrder, Result<(u32, u32), Failure>), u16)| {
                let SlotOrder { target, cost, times, max, .. } = *order;
                let holding = self.held.entry(target).or_insert(Holding { count: 0, due: 1 });
                // After a failure, Redis may hold more for this worker than it knows of.
                let (granted, total) = reply.inspect_err(|_| holding.due = 1)?;
                *holding = Holding {
                    count: holding.count + granted * cost,
                    due: now.steady + BETWEEN_RENEWALS,
                };
                if holding.count == 0 {
                    self.held.remove(&target);
                }
                zones.get(usize::from(target.zone)).inspect(|zone| {
                    zone.with_lease(target.key, now, |lease, now| match granted < times {
                        true => lease.refuse(cost, mark, BETWEEN_LOOKS, BETWEEN_LOOKS, now),
                        false => lease.reconsider(),
                    })
                });
                let answer = |turn: u32| match granted.checked_sub(turn + 1) {
                    Some(later) => Answer {
                        verdict: Verdict::passed(max.saturating_sub(total) + later * cost),
                        grant: Some(Grant { target, units: cost, paid_at: None }),
                    },
                    None => Answer { verdict: Verdict::default(), grant: None },
                };
                Ok((0..times).map(answer).collect())
            };
        orders.iter().zip(replies).zip(marks).map(conclude).collect()
    }
}

impl Client {
    /// How many slots of a key the fleet holds.
    pub fn slots_held(&mut self, name: u64) -> Result<u32, Failure> {
        let decode =
            |bytes: &[u8]| Ok(vec![(bytes.get(4..).unwrap_or_default()).try_get_u32_le()?]);
        let mut replies =
            self.run_each(&SLOTS, (&[name], |it| *it), Some("reader"), |_, _| vec![0; 16], decode);
        replies.pop().unwrap_or(Ok(0))
    }
}

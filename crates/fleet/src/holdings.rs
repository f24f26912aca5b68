//! The slots that one worker holds in Redis.

use std::iter;
use std::sync::LazyLock;

use ahash::{AHashMap, AHashSet};
use bytes::Buf;
use limits::{Millis, Now};
use store::Verdict;

use crate::redis_worker::{Group, Round};
use crate::{Answer, Client, Failure, Grant, Script, Target};

pub static SLOTS: LazyLock<Script> =
    LazyLock::new(|| Script::timed(include_str!("scripts/slots.lua")));

/// Under a third of the time for which the script keeps them.
const BETWEEN_RENEWALS: Millis = 3000;

/// Nobody says when a slot on another node is free. The first in a queue asks this often...
pub const BETWEEN_LOOKS: Millis = 20;

/// ...and other requests, once they have been refused, this often.
const REFUSAL_LIFE: Millis = 50;

/// Redis lets go of slots by itself in time, so an outage keeps only so many keys to tell it of.
const MOST_UNTOLD: usize = 10_000;

struct Holding {
    count: u32,
    renew_at: Millis,
}

pub(crate) struct Holdings {
    worker: String,
    held: AHashMap<Target, Holding>,
    /// The keys of which Redis may have another count.
    untold: AHashSet<Target>,
    next_renewal: Millis,
    /// See [`Health::generation`](crate::Health::generation).
    generation: u64,
}

#[derive(Clone, Copy, Default)]
struct SlotOrder {
    name: u64,
    /// How many the worker holds, unless an earlier order has said.
    held: Option<u32>,
    cost: u32,
    times: u32,
    max: u32,
}

#[derive(Clone, Copy)]
struct SlotReply {
    granted: u32,
    total: u32,
}

impl Holdings {
    pub(crate) fn new() -> Self {
        let worker = format!("{:016x}", getrandom::u64().unwrap_or(std::process::id().into()));
        Self {
            worker,
            held: AHashMap::new(),
            untold: AHashSet::new(),
            next_renewal: 0,
            generation: 0,
        }
    }

    pub(crate) fn hold(&mut self, target: Target, change: i64) {
        self.count(target, change, 0);
        if self.untold.len() < MOST_UNTOLD {
            self.untold.insert(target);
        }
    }

    /// The worker exits, and its requests end with it.
    pub(crate) fn release_all(&mut self) {
        self.untold.extend(self.held.drain().map(|(target, _)| target));
    }

    fn count(&mut self, target: Target, change: i64, renew_at: Millis) {
        let before = self.held.remove(&target).map_or(0, |holding| holding.count);
        if let Ok(count @ 1..) = (i64::from(before) + change).try_into() {
            self.held.insert(target, Holding { count, renew_at });
        }
    }

    /// Answers the asks, and tells Redis what has changed or is due for renewal.
    pub(crate) fn settle(&mut self, round: &mut Round<'_>, groups: Vec<Group>) {
        if round.client.health.is_down() {
            return groups.into_iter().for_each(|group| round.answer(group, iter::empty()));
        }
        let now = (round.clock)();
        self.note_renewals(round.client.health.generation(), now);

        let mut told = AHashSet::new();
        let mut order = |target: Target| {
            let held = told.insert(target).then(|| self.held.get(&target).map_or(0, |it| it.count));
            SlotOrder { name: target.name, held, ..SlotOrder::default() }
        };
        let asking = |it: &Group| SlotOrder {
            cost: it.ask.cost,
            times: it.times(),
            max: it.ask.quota.capacity,
            ..order(it.ask.target)
        };
        let mut orders: Vec<_> = groups.iter().map(asking).collect();
        let (targets, telling): (Vec<_>, Vec<_>) = self
            .untold
            .drain()
            .map(|it| (it, order(it)))
            .filter(|(_, order)| order.held.is_some())
            .unzip();
        orders.extend(telling);

        let mut replies = round.client.count_slots(&self.worker, &orders).into_iter();
        for (group, reply) in groups.into_iter().zip(&mut replies) {
            let (target, cost, max) = (group.ask.target, group.ask.cost, group.ask.quota.capacity);
            let Some(SlotReply { granted, total }) = self.heard(round, target, cost, reply, now)
            else {
                round.answer(group, iter::empty());
                continue;
            };
            if let Some(zone) = round.zone(target).filter(|_| granted < group.times()) {
                let mark = group.ask.quota.mark();
                zone.with_lease(target.key, now, |it, now| {
                    it.refuse(cost, mark, REFUSAL_LIFE, REFUSAL_LIFE, now)
                });
            }
            let grant = Some(Grant { target, units: cost, paid_at: None });
            let passed = |later| Answer {
                verdict: Verdict::charged(max.saturating_sub(total) + later * cost),
                grant,
            };
            round.answer(
                group,
                (0..granted).rev().map(passed).chain(iter::repeat(Answer::default())),
            );
        }
        for (target, reply) in targets.into_iter().zip(replies) {
            self.heard(round, target, 0, reply, now);
        }
    }

    /// After an outage or a loss, Redis is told of all.
    fn note_renewals(&mut self, generation: u64, now: Now) {
        let all = std::mem::replace(&mut self.generation, generation) != generation;
        if all || self.next_renewal <= now.steady {
            let due = self.held.iter().filter(|(_, it)| all || it.renew_at <= now.steady);
            self.untold.extend(due.map(|(target, _)| *target));
            self.next_renewal = now.steady + BETWEEN_RENEWALS / 10;
        }
    }

    fn heard(
        &mut self,
        round: &mut Round<'_>,
        target: Target,
        cost: u32,
        reply: Result<SlotReply, Failure>,
        now: Now,
    ) -> Option<SlotReply> {
        match reply {
            Ok(reply) => {
                self.count(target, (reply.granted * cost).into(), now.steady + BETWEEN_RENEWALS);
                round.zone(target)?.with_lease(target.key, now, |lease, _| lease.reconsider());
                Some(reply)
            }
            // Redis may now hold more for this worker than it knows of.
            Err(failure) => {
                self.untold.insert(target);
                round.failure = Some(failure);
                None
            }
        }
    }
}

impl Client {
    fn count_slots(
        &mut self,
        worker: &str,
        orders: &[SlotOrder],
    ) -> Vec<Result<SlotReply, Failure>> {
        let encode = |it: &SlotOrder, _| {
            [it.held.unwrap_or(u32::MAX), it.cost, it.times, it.max].map(u32::to_le_bytes).concat()
        };
        let reply = |mut it: &[u8]| {
            Ok(SlotReply { granted: it.try_get_u32_le()?, total: it.try_get_u32_le()? })
        };
        self.run_each(&SLOTS, (orders, |it| it.name), Some(worker), encode, |all| {
            all.chunks(8).map(reply).collect()
        })
    }

    /// How many slots of a key the fleet holds.
    pub fn slots_held(&mut self, name: u64) -> Result<u32, Failure> {
        let reply = self.count_slots("reader", &[SlotOrder { name, ..SlotOrder::default() }]).pop();
        Ok(reply.transpose()?.map_or(0, |reply| reply.total))
    }
}

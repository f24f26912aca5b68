//! The terms that a request has of its own: by tier, cost, queue, fleet or live change.

use std::cell::Cell;

use admin::Values;
use fleet::{Grant, Target};
use limits::{Quota, Rate, parse_cost};
use store::{Claim, Fingerprint, Key, QueueRank, Shared, Terms};

use super::asking::Sharer;
use super::record::Record;
use crate::config::{Counts, Queue, Rule, Stage, Step, Tier};
use crate::nginx::{Request, now};

pub struct Own<'r> {
    pub terms: Terms,
    pub key: Fingerprint,
    pub shared: Option<Sharer<'r>>,
    /// What Redis has charged it, once that is spent.
    pub grant: Cell<Option<Grant>>,
    pub rate: Rate,
    /// By the file, the request or a live change.
    pub has_set_burst: bool,
    /// An `after_auth` rule found its key empty.
    pub provisional: bool,
    pub tier_was_missing: bool,
}

/// The live changes that bear on one request.
#[derive(Default)]
pub struct Changed {
    pub for_rule: Values,
    for_key: Values,
}

impl Changed {
    #[inline(always)]
    pub fn of(rule: &Rule, counts: &Counts, key: Key<'_>) -> Self {
        let Some(live) = counts.watch.as_ref().filter(|it| !it.is_calm()).and_then(|it| it.look())
        else {
            return Self::default();
        };
        let for_key = live.has_keys(now()).then(|| live.key_values(name(rule, key), now()));
        Self { for_rule: live.values(now()), for_key: for_key.flatten().unwrap_or_default() }
    }

    /// The rate and burst, and whether the tier was missing. `None` is no limit. A key's own
    /// limit beats its tier, and that beats a live change to the rule.
    #[inline(always)]
    fn limit(&self, request: Request<'_>, rule: &Rule) -> Option<(Rate, Option<u32>, bool)> {
        let Self { for_rule, for_key } = self;
        let usual = for_rule.rate.unwrap_or(rule.rate.default);
        let tier = match (for_key.rate, &rule.rate.variable) {
            _ if for_key.unlimited => Tier::Unlimited,
            (None, Some(variable)) => rule.tiers.read(variable.evaluate(request), rule.kind),
            (own, _) => Tier::Rate(own.unwrap_or(usual)),
        };
        let brought = || rule.kind.parse_burst(rule.burst.variable.as_ref()?.evaluate(request));
        let burst = || for_key.burst.or_else(brought).or(for_rule.burst).or(rule.burst.default);
        match tier {
            Tier::Unlimited => None,
            Tier::Rate(rate) => Some((rate, burst(), false)),
            Tier::Missing => Some((usual, burst(), true)),
        }
    }
}

/// The quota and cost that a request brings, unless its limit is off, zero or missing.
#[inline(always)]
pub fn plain_terms(request: Request<'_>, step: &Step) -> Option<(Quota, u32)> {
    let rule = &*step.rule;
    let (rate, burst, tier_was_missing) = Changed::default().limit(request, rule)?;
    (rate.count > 0 && burst != Some(0) && !tier_was_missing)
        .then(|| (rule.quota(rate, burst, step.dry), rule.cost.for_request(request, parse_cost)))
}

/// `None` if it cannot wait.
#[inline(always)]
pub fn priority(request: Request<'_>, step: &Step) -> Option<u8> {
    let queue = step.rule.queue.as_ref().filter(|_| !step.dry)?;
    Some(queue.priority.for_request(request, Queue::parse_priority))
}

fn name(rule: &Rule, key: Key<'_>) -> u64 {
    rule.scope.naming.get().map_or(0, |naming| naming.name(key))
}

impl<'r> Own<'r> {
    /// `None` if the request has no limit.
    #[inline(always)]
    pub fn new(
        record: Record<'r>,
        step: &'r Step,
        counts: &Counts,
        mut key: Key<'_>,
        changed: &Changed,
    ) -> Option<Self> {
        let (request, rule) = (record.request, &*step.rule);
        let (mut rate, burst, tier_was_missing) = changed.limit(request, rule)?;
        let (mut cost, mut sharing) =
            (rule.cost.for_request(request, parse_cost), rule.sharing.as_ref());
        let provisional = rule.scope.stage == Stage::AfterAuth && rule.scope.key.was_empty(key);
        if rate.count == 0 || burst == Some(0) || matches!(key, Key::Barred) {
            // A claim that cannot fit, so that the other rules see it as any other refusal.
            (key, rate.count, cost, sharing) = (Key::Barred, 0, 1, None);
        }

        let quota = rule.quota(rate, burst, step.dry);
        let fingerprint = counts.terms.zone.key_under(counts.spaces.fingerprint(key), rate.period);
        let shared = sharing.and_then(|sharing| {
            let name = if step.dry { Target::dry(name(rule, key)) } else { name(rule, key) };
            let target = Target { zone: counts.zone_config.index, key: fingerprint, name };
            let (calendar, leases, tier_is_missing) =
                (rule.index as u16, sharing.leases, tier_was_missing);
            Sharer::new(
                sharing,
                fleet::Ask {
                    target,
                    quota,
                    calendar,
                    cost,
                    leases,
                    forced: false,
                    tier_is_missing,
                },
                step.dry,
            )
        });
        let seniority = priority(request, step).map(|priority| QueueRank {
            priority,
            since: record.waiter().map(|waiter| waiter.since),
        });
        let terms = Terms {
            zone: counts.terms.zone.clone(),
            measure: if quota == counts.quota {
                counts.terms.measure.clone()
            } else {
                rule.measure(quota)
            },
            cost,
            usual_cost: counts.terms.usual_cost,
            seniority,
            dry: step.dry,
            detailed: step.shown || seniority.is_some() || shared.is_some(),
            shared: shared.as_ref().map(|sharer| sharer.source(record, rule)),
        };
        Some(Self {
            terms,
            key: fingerprint,
            shared,
            grant: Cell::new(None),
            rate,
            has_set_burst: burst.is_some(),
            provisional,
            tier_was_missing,
        })
    }

    /// Under the default's shorter period a long quota would drain at once. One request whose
    /// tier went missing must not do that, so it counts apart. Redis sees to that for itself.
    pub fn step_aside_if_need_be(&mut self) {
        let is_judged_here = matches!(self.terms.shared, None | Some(Shared::Fallback(_)));
        if self.tier_was_missing
            && is_judged_here
            && self.claim().outlasts(self.rate.period.millis(), now())
        {
            self.key = self.key.beside();
            if let Some(sharer) = &mut self.shared {
                sharer.ask.target = sharer.ask.target.beside();
                self.terms.shared = Some(Shared::Fallback(sharer.alone()));
            }
        }
    }

    pub fn claim(&self) -> Claim<'_> {
        Claim { terms: &self.terms, key: self.key }
    }
}

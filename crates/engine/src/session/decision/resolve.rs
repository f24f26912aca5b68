//! Works out what a request asks of one rule: its key, its limit and its cost.

use limits::{Quota, RuleKind, parse_cost};
use store::{Claim, Feedback, Fingerprint, Key, QueueRank, Verdict};

use super::{Known, Visit};
use crate::plan::{KeyOverrides, ResolvedLimit, Rule, Step};
use crate::session::state::Check;
use crate::session::{Host, Session};
use crate::spec::{CommonSpec, QueueSpec, Stage};

impl<'r, H: Host<'r>> Session<H> {
    /// `None` if the rule does not apply to this request, or gives it no limit.
    #[inline(always)]
    pub(super) fn resolve<K: Known>(self, step: &'r Step, visit: Visit<'r>) -> Option<Check<'r>> {
        let (rule, block_is_dry) = (&*step.rule, visit.checks.is_dry);
        let varies = K::ONLY.is_none() && rule.varies;
        if varies && !self.applies(rule.spec.common.condition) {
            return None;
        }
        let key = self.key(&rule.key, || varies && self.may_reject(&rule.spec.common, visit))?;

        let (limit, fingerprint) = if varies || rule.has_overrides(|| self.host.now()) {
            self.dynamic_limit(rule, key, block_is_dry)?
        } else {
            let limit = ResolvedLimit { dry: rule.usual.dry || block_is_dry, ..rule.usual };
            (limit, rule.spaces(limit.dry, block_is_dry).fingerprint(key))
        };
        let is_shown = step.is_shown && !limit.dry;
        let claim = Claim {
            zone: &rule.table,
            key: fingerprint,
            quota: Quota { kind: K::ONLY.unwrap_or(limit.quota.kind), ..limit.quota },
            feedback: if K::ONLY.is_some() { &Feedback::None } else { &rule.feedback },
            calendar: &rule.calendar,
            cost: limit.cost,
            usual_cost: rule.usual.cost,
            rank: None,
            dry: limit.dry,
            detailed: is_shown,
            shared: None,
            verdict: Verdict::default(),
        };
        let mut check = Check {
            rule,
            key,
            claim,
            name_in_redis: 0,
            has_set_burst: limit.has_set_burst,
            tier_was_missing: K::ONLY.is_none() && limit.tier_was_missing,
            is_unauthenticated: false,
            is_shown,
        };
        if K::ONLY.is_none() && (rule.needs_context || check.tier_was_missing) {
            self.add_context(&mut check, visit);
        }
        Some(check)
    }

    /// Whether an empty key may be refused. Neither a `return` nor an error page comes by way of
    /// authentication, so there a request has had no chance to get an `after_auth` key.
    pub(super) fn may_reject(self, spec: &CommonSpec, visit: Visit<'r>) -> bool {
        spec.stage == Stage::Early
            || !(visit.checkpoint.is_return() || self.host.is_showing_error())
    }

    /// The limit that the request's variables and the overrides in force come to, with the
    /// fingerprint that it is counted under. `None` is no limit.
    #[inline(never)]
    fn dynamic_limit(
        self,
        rule: &'r Rule,
        key: Key<'r>,
        block_is_dry: bool,
    ) -> Option<(ResolvedLimit, Fingerprint)> {
        let spec = &*rule.spec;
        let overrides = match rule.has_overrides(|| self.host.now()) {
            true => rule.overrides_for(key, self.host.now()),
            false => KeyOverrides::default(),
        };
        let tier = || Some(rule.tier(self.host.value(spec.rate.variable?)));
        let burst = || spec.kind.parse_burst(self.host.value(spec.burst.variable?));
        let settings = overrides.apply(spec, tier, burst)?;
        let cost = spec.cost.variable.and_then(|id| parse_cost(self.host.value(id)));

        let mut limit = ResolvedLimit::new(spec, settings, cost, block_is_dry);
        if matches!(key, Key::Barred) {
            limit = limit.closed();
        }
        // Nothing is ever stored for a limit that admits nothing.
        let key = if limit.is_closed() { Key::Barred } else { key };
        let fingerprint = rule.spaces(limit.dry, block_is_dry).fingerprint(key);
        Some((limit, rule.table.key_under(fingerprint, limit.quota.rate.period)))
    }

    /// Adds what depends on the request's past and on the fleet: its authentication, its rank in
    /// the rule's queue, and what Redis has said.
    #[inline(never)]
    fn add_context(self, check: &mut Check<'r>, visit: Visit<'r>) {
        let rule = check.rule;
        if rule.spec.common.stage == Stage::AfterAuth {
            check.is_unauthenticated =
                visit.checkpoint.is_return() || !self.host.is_authenticated();
        }
        if let Some(queue) = rule.spec.queue.as_ref().filter(|_| !check.claim.dry) {
            let brought = queue.priority.variable.map(|id| self.host.value(id));
            let priority = brought.and_then(QueueSpec::parse_priority);
            let since = self.host.history().waiter().map(|waiter| waiter.since);
            check.claim.rank =
                Some(QueueRank { priority: priority.unwrap_or(queue.priority.default), since });
        }
        if let Some(redis) = rule.redis.as_deref().filter(|_| check.claim.quota.rate.count > 0) {
            self.share(check, redis);
        }

        // Under the default's shorter period, a long quota would drain at once. So a request whose
        // tier is missing counts apart from it. Redis sees to that for what it judges itself.
        if check.tier_was_missing
            && check.is_judged_locally()
            && check.claim.has_longer_count(self.host.now())
        {
            check.count_apart();
        }
    }
}

impl Check<'_> {
    /// Whether it paces the response, and has nothing to say of the request.
    #[inline(always)]
    pub(super) fn only_paces(&self) -> bool {
        self.claim.quota.kind == RuleKind::Bandwidth
            && self.claim.quota.rate.count > 0
            && self.outcome() != store::Outcome::RedisDown
    }
}

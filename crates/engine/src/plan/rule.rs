//! A rule, with its memory and all that can be worked out before a request comes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;
use limits::{Calendar, Now, Quota, RuleKind};
use store::{Feedback, Key, KeySpaces, Naming, Revision, Stats, StatsBlock, Zone};

use super::overrides::{OverrideCopy, OverrideWatch};
use super::{
    AccessList, KeyOverrides, LogLimiter, NamedZone, Redis, ResolvedLimit, Settings, Tier, list,
};
use crate::spec::{EmptyKey, KeyReader, RuleSpec, RuleUse, Stage};

/// A site has a handful of tiers. These bounds only limit what a faulty source of them can cost.
const MOST_TIERS_KEPT: usize = 256;
const LONGEST_TIER_KEPT: usize = 64;

/// How a rule bans.
pub struct Banning {
    pub list: Rc<AccessList>,
    /// The sliding window of refusals that earns a ban.
    pub threshold: Quota,
}

/// A rule, with its memory. What every request reads comes first, so that it takes few cache lines.
#[repr(C)]
pub struct Rule {
    pub(crate) key: KeyReader,
    /// The limit of a request that brings none of its own, while no override is in force.
    pub(crate) usual: ResolvedLimit,
    /// Whether that limit, or whether the rule applies at all, may differ between requests.
    pub(crate) varies: bool,
    /// Whether a check needs more than its key and limit: authentication, a rank or Redis.
    pub(crate) needs_context: bool,
    /// Whether a charge leaves something for later, other than the release of local slots.
    pub(crate) is_followed_up: bool,
    pub(crate) table: Rc<Zone>,
    pub(crate) calendar: Rc<Calendar>,
    pub stats: Option<StatsBlock>,
    overrides: Option<OverrideWatch>,
    pub enforced_spaces: KeySpaces,
    /// Where its dry runs count, if they count apart.
    dry_spaces: KeySpaces,
    pub(crate) feedback: Feedback,
    pub spec: Arc<RuleSpec>,
    /// Its place among the configuration's rules.
    pub index: usize,
    pub zone: Rc<NamedZone>,
    pub redis: Option<Rc<Redis>>,
    pub ban: Option<Banning>,
    pub naming: Naming,
    pub(crate) log_limiter: LogLimiter,
    /// Saves a worker from parsing the same few tiers for every request.
    tiers: RefCell<AHashMap<Box<[u8]>, Tier>>,
}

/// What a rule is joined to.
pub(super) struct RuleParts<'a> {
    pub index: usize,
    pub used: RuleUse,
    pub zone: Rc<NamedZone>,
    pub redis: Option<Rc<Redis>>,
    pub ban_list: Option<Rc<AccessList>>,
    pub overrides: Option<&'a Rc<OverrideCopy>>,
    pub stats: Option<(&'a Stats, StatsBlock)>,
}

impl Rule {
    pub(super) fn new(spec: &Arc<RuleSpec>, parts: RuleParts<'_>) -> Self {
        let RuleParts { index, used, zone, redis, ban_list, overrides, stats } = parts;
        let usual = ResolvedLimit::new(spec, Settings::of(spec), None, false);
        let is_after_auth = spec.common.stage == Stage::AfterAuth;
        // Dry runs count apart wherever the rule may also be enforced, in another block or on
        // another node. Otherwise they could get someone refused.
        let dry_runs_count_apart = used == RuleUse::Enforced || redis.is_some();
        let is_saved =
            used != RuleUse::Unused && zone.table.expect_counts_of(usual.quota.rate.period);
        let secret = redis.as_ref().map_or("", |redis| &redis.spec.secret);
        let ban = ban_list.zip(spec.ban.as_ref()).map(|(list, ban)| Banning {
            list,
            threshold: RuleKind::SlidingWindow.quota(ban.after, None, 0),
        });
        Self {
            key: spec.common.key.reader,
            usual,
            varies: spec.has_variable_terms()
                || spec.common.condition.is_some()
                || spec.common.key.reader.when_empty == EmptyKey::Reject
                || spec.queue.is_some()
                || usual.is_closed(),
            needs_context: is_after_auth || spec.queue.is_some() || redis.is_some(),
            is_followed_up: spec.final_cost.is_some() || spec.feedback.learns() || redis.is_some(),
            table: zone.table.clone(),
            calendar: Calendar::new(spec.time_zone.clone()).into(),
            overrides: overrides.and_then(|copy| OverrideWatch::new(copy, spec.name())),
            enforced_spaces: key_spaces(spec, &zone.table, "", is_saved),
            dry_spaces: key_spaces(
                spec,
                &zone.table,
                if dry_runs_count_apart { "/dry" } else { "" },
                is_saved,
            ),
            feedback: spec.feedback,
            spec: spec.clone(),
            index,
            naming: list::naming(
                &spec.common,
                spec.kind.name(),
                secret,
                stats.as_ref().map(|(all, _)| *all),
            ),
            stats: stats.map(|(_, own)| own),
            zone,
            redis,
            ban,
            log_limiter: LogLimiter::default(),
            tiers: RefCell::default(),
        }
    }

    pub fn name(&self) -> &str {
        self.spec.name()
    }

    /// Whether it is a local rule with a constant limit, that needs nothing of a request but its key.
    pub fn is_plain(&self) -> bool {
        !self.varies
            && !self.needs_context
            && !self.is_followed_up
            && matches!(self.feedback, Feedback::None)
    }

    /// Where a request counts. A local rule that is itself `dry` uses its ordinary counts, so that
    /// they carry over when it begins to be enforced.
    #[inline(always)]
    pub(crate) fn spaces(&self, dry: bool, block_is_dry: bool) -> &KeySpaces {
        if dry && (block_is_dry || self.redis.is_some()) {
            &self.dry_spaces
        } else {
            &self.enforced_spaces
        }
    }

    /// Whether the rule, or any of its keys, has an override in force.
    #[inline(always)]
    pub(crate) fn has_overrides(&self, clock: impl FnOnce() -> Now) -> bool {
        self.overrides.as_ref().is_some_and(|watch| watch.may_have_any() && watch.has_any(clock()))
    }

    pub(crate) fn overrides_for(&self, key: Key<'_>, now: Now) -> KeyOverrides {
        let overrides = self.overrides.as_ref().and_then(|watch| watch.read(now));
        overrides.map(|it| it.for_key(|| self.naming.name(key), now)).unwrap_or_default()
    }

    /// Changes whenever an override of this rule may have.
    pub(crate) fn override_revision(&self) -> Option<&Revision> {
        self.overrides.as_ref().map(OverrideWatch::revision)
    }

    /// Reads what a request brings in `rate=$variable`.
    #[inline(always)]
    pub(crate) fn tier(&self, text: &[u8]) -> Tier {
        let known = self.tiers.borrow().get(text).copied();
        known.unwrap_or_else(|| self.learn_tier(text))
    }

    #[cold]
    fn learn_tier(&self, text: &[u8]) -> Tier {
        let tier = match self.spec.kind.parse_limit(text) {
            Ok(rate) => Tier::Rate(rate),
            Err(_) if text.trim_ascii().eq_ignore_ascii_case(b"off") => Tier::Unlimited,
            Err(_) => Tier::Missing,
        };
        let mut tiers = self.tiers.borrow_mut();
        if tiers.len() < MOST_TIERS_KEPT && text.len() <= LONGEST_TIER_KEPT {
            tiers.insert(text.into(), tier);
        }
        tier
    }
}

/// A rule's counts are known by its name, kind and key. `variant` sets its dry runs apart.
fn key_spaces(spec: &RuleSpec, zone: &Zone, variant: &str, is_saved: bool) -> KeySpaces {
    let (name, key) = (spec.name(), &spec.common.key);
    let kind = spec.feedback.stored_as().or(spec.kind.stored_as());
    KeySpaces::new(key.reader.subnet, |space| {
        let identity = format!("{name}{}{variant} {space} {}", spec.kind.mark(), key.written);
        zone.key_space(identity.as_bytes(), kind).in_rule(name).lasting(is_saved)
    })
}

//! A rule as a block applies it, with all that can be worked out before a request comes.

use std::cell::OnceCell;
use std::rc::Rc;

use limits::{Limit, Quota, RuleKind, SlidingWindow};
use store::{KeySpaces, Measure, QueueRank, StatsBlock, Terms, Zone};

use super::{KeyConfig, ListConfig, Rule, Steering, Watch, ZoneConfig};

pub struct Step {
    pub rule: Rc<Rule>,
    pub dry: bool,
    pub(super) block_is_dry: bool,
    /// Whether it appears in the `RateLimit` headers.
    pub shown: bool,
    /// Its item in `RateLimit-Policy`, at the rule's own rate.
    pub usual_policy: OnceCell<Box<str>>,
    /// Set once the zones are mapped, before any request.
    pub counts: OnceCell<Counts>,
    /// The same on the first few other terms that requests have brought.
    variants: [OnceCell<Box<Counts>>; 16],
    pub bans_on: Option<Rc<ListConfig>>,
    /// A sliding window over its refusals. Set with `counts`, if it bans.
    pub strikes: OnceCell<Terms>,
    /// What it becomes when a live change switches the rule's `dry_run`.
    pub twin: Option<Box<Self>>,
}

/// Where and how a step counts.
#[derive(Clone)]
pub struct Counts {
    pub key: KeyConfig,
    /// With the rule's defaults.
    pub terms: Terms,
    pub quota: Quota,
    /// Whether a request may need other terms.
    pub varies: bool,
    pub spaces: KeySpaces,
    pub zone_config: Rc<ZoneConfig>,
    pub panel: Option<StatsBlock>,
    pub watch: Option<Watch>,
}

impl Counts {
    /// Whether the rule is as the file has it.
    #[inline(always)]
    pub fn is_calm(&self) -> bool {
        self.watch.as_ref().is_none_or(Watch::is_calm)
    }
}

impl Step {
    /// `list` is the one that the rule bans on.
    pub(super) fn new(
        rule: &Rc<Rule>,
        block_is_dry: bool,
        shown: bool,
        list: Option<Rc<ListConfig>>,
    ) -> Self {
        let with = |rule_is_dry: bool, twin| {
            let (dry, (counts, strikes)) = (rule_is_dry || block_is_dry, Default::default());
            // A block's dry run leaves lists enforcing, but a rule that is itself dry brings none.
            let bans_on = list.clone().filter(|_| !rule_is_dry);
            Self {
                rule: rule.clone(),
                dry,
                block_is_dry,
                shown: shown && !dry && rule.kind != RuleKind::Breaker,
                usual_policy: OnceCell::new(),
                counts,
                variants: Default::default(),
                bans_on,
                strikes,
                twin,
            }
        };
        with(rule.scope.dry_run, (!block_is_dry).then(|| with(!rule.scope.dry_run, None).into()))
    }

    /// Its counts on other terms, for a request that has not waited. `None` if too many are kept.
    #[inline(always)]
    pub fn variant(&self, quota: Quota, cost: u32, priority: Option<u8>) -> Option<&Counts> {
        let usual = self.counts.get()?;
        let make = || {
            let seniority = priority.map(|priority| QueueRank { priority, since: None });
            let (measure, detailed) = (self.rule.measure(quota), self.shown || seniority.is_some());
            let terms = Terms { measure, cost, seniority, detailed, ..usual.terms.clone() };
            let spaces = self.spaces(&terms.zone, quota);
            Box::new(Counts { terms, quota, spaces, ..usual.clone() })
        };
        self.variants.iter().map(|it| &**it.get_or_init(make)).find(|it| {
            let (terms, its_priority) = (&it.terms, it.terms.seniority.map(|it| it.priority));
            it.quota == quota && terms.cost == cost && its_priority == priority
        })
    }

    /// Dry runs count apart wherever the rule may also be enforced, in another block or on
    /// another node, or they could get someone refused.
    fn spaces(&self, zone: &Zone, quota: Quota) -> KeySpaces {
        let rule = &*self.rule;
        let apart = if rule.sharing.is_some() {
            self.dry
        } else {
            self.block_is_dry && rule.enforced.get()
        };
        rule.spaces(zone, apart, zone.expect_counts_of(quota.rate.period))
    }

    pub(super) fn attach(&self, zone_config: &Rc<ZoneConfig>, steering: Option<&Rc<Steering>>) {
        let (rule, Some(zone)) = (&*self.rule, zone_config.zone.get()) else { return };
        let quota = rule.quota(rule.rate.default, rule.burst.default, self.dry);
        let terms = Terms::plain(zone.clone(), rule.measure(quota), rule.cost.default);
        self.counts.get_or_init(|| Counts {
            key: rule.scope.key.clone(),
            terms: Terms { dry: self.dry, detailed: self.shown, ..terms },
            quota,
            varies: rule.varies(),
            spaces: self.spaces(zone, quota),
            zone_config: zone_config.clone(),
            panel: rule.scope.panel.get().cloned(),
            watch: steering.and_then(|it| Watch::new(it, &rule.scope.name.text)),
        });
        if let Some(ban) = rule.ban.as_ref().filter(|_| !self.dry) {
            let window = Measure::Rate(Limit::SlidingWindow(SlidingWindow { rate: ban.after }));
            self.strikes.get_or_init(|| Terms::plain(zone.clone(), window, 1));
        }
        // Without live changes it can never be needed.
        self.twin
            .iter()
            .filter(|_| steering.is_some())
            .for_each(|twin| twin.attach(zone_config, steering));
    }
}

//! A rule as a block applies it, with all that can be worked out before a request comes.

use std::cell::OnceCell;
use std::rc::Rc;

use limits::{Kind, Limit, SlidingWindow};
use store::{KeySpace, Measure, Terms};

use super::{KeyConfig, ListConfig, Rule, Scope, ZoneConfig};

pub struct Step {
    pub rule: Rc<Rule>,
    pub dry: bool,
    /// Whether it appears in the `RateLimit` headers.
    pub shown: bool,
    /// Set once the zones are mapped, before any request.
    pub counts: OnceCell<Counts>,
    pub bans_on: Option<Rc<ListConfig>>,
    /// Set with `counts`, if it bans.
    pub strikes: OnceCell<Strikes>,
}

/// Where and how a step counts.
#[derive(Clone)]
pub struct Counts {
    pub key: KeyConfig,
    /// With the rule's defaults.
    pub terms: Terms,
    /// Whether a request may need other terms.
    pub varies: bool,
    pub spaces: KeySpaces,
    pub zone_config: Rc<ZoneConfig>,
}

/// A sliding window over a rule's refusals.
pub struct Strikes {
    pub terms: Terms,
    pub keys: KeySpace,
}

/// Apart, so that a key that spells an address cannot spend that address's count.
#[derive(Clone)]
pub struct KeySpaces {
    pub texts: KeySpace,
    pub clients: KeySpace,
}

impl Step {
    /// A rule is known by its name, kind and key. If it is enforced anywhere, its dry runs
    /// count apart, or they could get someone refused.
    pub(super) fn attach(&self, zone_config: &Rc<ZoneConfig>) {
        let (rule, Some(zone)) = (&*self.rule, zone_config.zone.get()) else { return };
        let Scope { name, key, .. } = &rule.scope;
        rule.scope.bind(rule.terms_variables());
        let apart = if self.dry && rule.enforced.get() { "/dry" } else { "" };
        let space = |of: &str, kind| {
            zone.key_space(
                format!("{}{}{apart} {of} {}", name.text, rule.kind.mark(), key.source).as_bytes(),
                kind,
            )
        };
        let counting = |of: &str| space(of, rule.kind.stored_as()).lasting(rule.is_lasting());
        let terms = |measure, cost, detailed| Terms {
            zone: zone.clone(),
            measure,
            cost,
            usual_cost: cost,
            seniority: None,
            dry: self.dry,
            detailed,
        };

        self.counts.get_or_init(|| Counts {
            key: key.clone(),
            terms: terms(
                rule.measure(rule.rate.default, rule.burst.default, self.dry),
                rule.cost.default,
                self.shown,
            ),
            varies: rule.varies(),
            spaces: KeySpaces {
                texts: counting("text"),
                clients: counting(&key.subnet.to_string()),
            },
            zone_config: zone_config.clone(),
        });
        if let Some(ban) = rule.ban.as_ref().filter(|_| !self.dry) {
            self.strikes.get_or_init(|| Strikes {
                terms: terms(
                    Measure::Rate(Limit::SlidingWindow(SlidingWindow { rate: ban.after })),
                    1,
                    false,
                ),
                keys: space("strikes", Some(Kind::SlidingWindow)),
            });
        }
    }
}

//! A rule as a block applies it, with all that can be worked out before a request comes.

use std::cell::OnceCell;
use std::rc::Rc;

use store::{KeySpace, Terms, Zone};

use super::{KeyConfig, Rule, ZoneConfig};
use crate::nginx::Value;

pub struct Step {
    pub rule: Rc<Rule>,
    pub dry: bool,
    /// Whether it appears in the `RateLimit` headers.
    pub shown: bool,
    /// Set once the zones are mapped, before any request.
    pub counts: OnceCell<Counts>,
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

/// Apart, so that a key that spells an address cannot spend that address's count.
#[derive(Clone)]
pub struct KeySpaces {
    pub texts: KeySpace,
    pub clients: KeySpace,
}

impl Step {
    /// A rule is known by its name, kind and key. If it is enforced anywhere, its dry runs
    /// count apart, or they could get someone refused.
    pub(super) fn attach(&self, zone_config: &Rc<ZoneConfig>, zone: &Rc<Zone>) {
        let rule = &*self.rule;
        rule.terms_variables().chain(&rule.key.value).for_each(Value::bind);
        let apart = if self.dry && rule.enforced.get() { "/dry" } else { "" };
        let space = |of: &str| {
            let identity = format!("{}{apart} {of} {}", rule.name.text, rule.key.source);
            zone.key_space(identity.as_bytes(), rule.kind)
        };
        self.counts.get_or_init(|| Counts {
            key: rule.key.clone(),
            terms: Terms {
                zone: zone.clone(),
                limit: rule.limit(rule.rate.default, rule.burst.default),
                cost: rule.cost.default,
                dry: self.dry,
                detailed: self.shown,
            },
            varies: rule.varies(),
            spaces: KeySpaces {
                texts: space("text"),
                clients: space(&rule.key.subnet.to_string()),
            },
            zone_config: zone_config.clone(),
        });
    }
}

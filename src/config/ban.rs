//! A rule's `ban=` and `ban_after=`.

use std::rc::Rc;

use limits::Rate;

use super::name::Name;
use super::parameters::Parameters;
use super::reading::Reading;
use super::{Config, ConfigError, ListConfig, Scope};

pub struct BanConfig {
    pub(super) list: Name,
    pub after: Rate,
}

impl BanConfig {
    pub(super) fn read(
        reading: &Reading<'_>,
        parameters: &mut Parameters<'_>,
    ) -> Result<Option<Self>, ConfigError> {
        match (parameters.word("ban")?, parameters.word("ban_after")?) {
            (None, None) => Ok(None),
            (Some(list), None) => {
                Err(list.invalid("expected ban_after= with it, such as ban_after=100r/m"))
            }
            (None, Some(after)) => Err(after.invalid("expected ban= with it, naming a blacklist")),
            (Some(list), Some(word)) => match word.parse(|text| Rate::parse(text.as_bytes()))? {
                Rate { count: 0, .. } => Err(word.invalid("expected a count of at least 1")),
                after => Ok(Some(Self { list: reading.name(list.value)?, after })),
            },
        }
    }

    /// The blacklist, if a ban on it would hit just the key that the rule refused.
    pub(super) fn list(
        &self,
        rule: &Scope,
        config: &Config,
    ) -> Result<Rc<ListConfig>, ConfigError> {
        let list = config.list(&self.list)?;
        let (ours, theirs) = (&rule.key.source, &list.scope.key.source);
        let advice = if list.settings.is_whitelist() {
            "expected a blacklist, not a whitelist".into()
        } else if rule.key.is_same_for_all() {
            format!(
                "expected a key= with a variable that tells clients apart: \"{ours}\" would ban everyone"
            )
        } else if ours != theirs {
            format!(
                "expected the same key= on both, but the rule has \"{ours}\" and the list \"{theirs}\""
            )
        } else {
            return Ok(list.clone());
        };
        Err(self.list.error("cannot ban on list", advice))
    }
}

//! The parameters that rules and lists share: whom they are for, when, and how they refuse.

use super::{EmptyKey, KeySpec};
use crate::spec::words::{ConfigError, Name, ValueId, Words, variables_only};

/// When, in a request, a rule or list is decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Early,
    AfterAuth,
}

impl Stage {
    pub const ALL: [Self; 2] = [Self::Early, Self::AfterAuth];
}

/// What a rule and a list both have.
pub struct CommonSpec {
    pub name: Name,
    pub key: KeySpec,
    /// `if=`.
    pub condition: Option<ValueId>,
    pub stage: Stage,
    /// The status of a refusal.
    pub status: u16,
    pub dry_run: bool,
}

impl CommonSpec {
    /// The values of its key and its condition.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> {
        [self.key.reader.value, self.condition].into_iter().flatten()
    }

    /// `usual_status` is the default for `status=`. A whitelist has none, since it never refuses.
    pub(super) fn read(
        name: Name,
        words: &mut Words<'_>,
        usual_status: Option<u16>,
    ) -> Result<Self, ConfigError> {
        let key = KeySpec::read(words)?;
        let mut condition = None;
        if let Some(word) = words.word("if")? {
            condition = Some(words.value(word)?);
            // With any text in it, such as `!$bot`, it would never be empty.
            if !variables_only(word.value) {
                return Err(
                    word.invalid("expected a variable, such as if=$is_bot. Write a test as a map")
                );
            }
        }
        let stage = if words.flag("after_auth")? { Stage::AfterAuth } else { Stage::Early };
        let (status, dry_run) = match usual_status {
            Some(usual) => {
                (words.parsed("status", parse_status)?.unwrap_or(usual), words.flag("dry_run")?)
            }
            None => (0, false),
        };
        Ok(Self { name, key, condition, stage, status, dry_run })
    }

    /// Whether it may count a client for want of a key. With `after_auth` even `empty_key=reject`
    /// does so, for a request that has had no chance to authenticate.
    pub fn may_fall_back(&self) -> bool {
        let rejects = self.key.reader.when_empty == EmptyKey::Reject;
        self.key.may_fall_back() || rejects && self.stage == Stage::AfterAuth
    }
}

/// nginx answers 408 and 499 by closing the connection, and turns 494 to 497 into 400.
fn parse_status(text: &str) -> Result<u16, &'static str> {
    match text.parse() {
        Ok(code @ (400..=407 | 409..=493 | 500..=599)) => Ok(code),
        _ => Err("expected a status from 400 to 599, but not 408 or 494 to 499"),
    }
}

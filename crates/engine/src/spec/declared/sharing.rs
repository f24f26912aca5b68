//! The `redis=`, `lease=` and `on_failure=` of a rule or list.

use crate::spec::words::{ConfigError, Name, Word, Words};

/// What a shared rule does while its Redis is out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// Each node keeps to its share of the limit.
    Local,
    Allow,
    Deny,
}

impl OnFailure {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        match text.to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            _ => Err("expected local, allow or deny"),
        }
    }
}

/// How a fleet shares a rule or list.
pub struct SharingSpec {
    pub redis: Name,
    pub leases: bool,
    /// `None` is what `throttle_redis` says.
    pub on_failure: Option<OnFailure>,
}

impl SharingSpec {
    /// A list is read locally, so it takes only `redis=`.
    pub(super) fn read_for_list(words: &mut Words<'_>) -> Result<Option<Self>, ConfigError> {
        words.word("redis")?.map(|redis| Self::with_defaults(words, redis)).transpose()
    }

    pub(super) fn read_for_rule(words: &mut Words<'_>) -> Result<Option<Self>, ConfigError> {
        let (redis, lease, on_failure) =
            (words.word("redis")?, words.word("lease")?, words.word("on_failure")?);
        let Some(redis) = redis else {
            return lease
                .or(on_failure)
                .map_or(Ok(None), |word| Err(word.invalid("expected redis= with it")));
        };
        let mut sharing = Self::with_defaults(words, redis)?;
        sharing.leases = lease.map_or(Ok(true), |word| word.parse(parse_switch))?;
        sharing.on_failure = on_failure.map(|word| word.parse(OnFailure::parse)).transpose()?;
        Ok(Some(sharing))
    }

    fn with_defaults(words: &Words<'_>, redis: Word<'_>) -> Result<Self, ConfigError> {
        // The message must not quote a URL, which may hold a password.
        if redis.value.contains([':', '@']) {
            let advice = "expected the name of a throttle_redis, not a URL";
            return Err(ConfigError::new("invalid parameter", "redis=", advice));
        }
        Ok(Self { redis: words.name(redis.value)?, leases: true, on_failure: None })
    }
}

fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err("expected on or off"),
    }
}

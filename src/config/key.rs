//! What a rule counts by: `key=`, `subnet=`, `empty_key=` and `show_key`.

use store::{Key, Subnet};

use super::ConfigError;
use super::parameters::Parameters;
use super::reading::Reading;
use crate::nginx::{Value, variables_only};

const CLIENT: &str = "$throttle_client";

#[derive(Clone)]
pub struct KeyConfig {
    /// `None` is the client's address.
    pub value: Option<Value>,
    /// A rule whose key is written otherwise starts afresh.
    pub written: String,
    /// The same, with a lone variable in its usual spelling.
    pub source: String,
    pub subnet: Subnet,
    pub when_empty: EmptyKey,
    pub shown: bool,
}

#[derive(Clone, Copy)]
pub enum EmptyKey {
    Client,
    Skip,
    Reject,
}

/// To nginx, `${Host}` is `$host`.
fn plainly(source: &str) -> String {
    if variables_only(source) && source.matches('$').count() == 1 {
        source.replace(['{', '}'], "").to_ascii_lowercase()
    } else {
        source.into()
    }
}

impl KeyConfig {
    pub(super) fn read(
        reading: &mut Reading<'_>,
        parameters: &mut Parameters<'_>,
    ) -> Result<Self, ConfigError> {
        let key = parameters.word("key")?.filter(|key| plainly(key.value) != CLIENT);
        let when_empty = |text: &str| match text.to_ascii_lowercase().as_str() {
            "client" => Ok(EmptyKey::Client),
            "skip" => Ok(EmptyKey::Skip),
            "reject" => Ok(EmptyKey::Reject),
            _ => Err("expected client, skip or reject"),
        };
        if let Some(word) = key {
            reading.config.check_key(reading.conf, word)?;
        }
        let written = key.map_or(CLIENT, |key| key.value);
        Ok(Self {
            value: key.map(|key| reading.config.compile(reading.conf, key)).transpose()?,
            written: written.into(),
            source: plainly(written),
            subnet: Subnet::default(),
            when_empty: parameters.parsed("empty_key", when_empty)?.unwrap_or(EmptyKey::Client),
            shown: parameters.flag("show_key")? || key.is_some_and(|key| !key.has_variable()),
        })
    }

    pub(super) fn read_subnet(
        &mut self,
        parameters: &mut Parameters<'_>,
    ) -> Result<(), ConfigError> {
        let Some(word) = parameters.word("subnet")? else { return Ok(()) };
        self.subnet = word.parse(Subnet::parse)?;
        if self.value.is_some() && !self.falls_back() {
            return Err(word.invalid(
                "expected it with no key=, or with one that falls back to the client when empty",
            ));
        }
        Ok(())
    }

    /// Whether a request that came to that key has fallen back to its client.
    pub fn was_empty(&self, key: Key<'_>) -> bool {
        self.value.is_some() && matches!(key, Key::Client(_))
    }

    /// Whether it can be empty, and then counts the client in its place.
    pub(super) fn falls_back(&self) -> bool {
        self.value.is_some()
            && matches!(self.when_empty, EmptyKey::Client)
            && variables_only(&self.source)
            && !self.is_address_variable()
    }

    pub(super) fn is_address_variable(&self) -> bool {
        matches!(self.source.as_str(), "$remote_addr" | "$binary_remote_addr")
    }

    /// Whether all of a site's clients have the same key.
    pub fn is_same_for_all(&self) -> bool {
        !self.source.contains('$')
            || matches!(
                self.source.as_str(),
                "$server_name" | "$host" | "$http_host" | "$hostname" | "$server_addr"
            )
    }
}

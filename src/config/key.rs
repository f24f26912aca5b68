//! What a rule counts by: `key=`, `subnet=`, `empty_key=` and `show_key`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use store::Entry;

use super::ConfigError;
use super::directives::Reading;
use super::parameters::Parameters;
use crate::nginx::{Value, variables_only};

const CLIENT: [&str; 2] = ["$throttle_client", "${throttle_client}"];

#[derive(Clone)]
pub struct KeyConfig {
    /// `None` is the client's address.
    pub value: Option<Value>,
    /// As it was written. A rule whose key changes starts afresh.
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

impl KeyConfig {
    pub(super) fn read(
        reading: &mut Reading<'_>,
        parameters: &mut Parameters<'_>,
    ) -> Result<Self, ConfigError> {
        let is_client = |text: &str| CLIENT.iter().any(|name| text.eq_ignore_ascii_case(name));
        let key = parameters.word("key")?.filter(|key| !is_client(key.value));
        let when_empty = |text: &str| match text.to_ascii_lowercase().as_str() {
            "client" => Ok(EmptyKey::Client),
            "skip" => Ok(EmptyKey::Skip),
            "reject" => Ok(EmptyKey::Reject),
            _ => Err("expected client, skip or reject"),
        };
        if let Some(word) = key {
            reading.config.check_key(reading.conf, word)?;
        }
        Ok(Self {
            value: key.map(|key| reading.config.compile(reading.conf, key)).transpose()?,
            source: key.map_or(CLIENT[0], |key| key.value).into(),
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
        let falls_back =
            matches!(self.when_empty, EmptyKey::Client) && variables_only(&self.source);
        if self.value.is_some() && (!falls_back || self.is_address_variable()) {
            return Err(word.invalid(
                "expected it with no key=, or with one that falls back to the client when empty",
            ));
        }
        Ok(())
    }

    pub(super) fn is_address_variable(&self) -> bool {
        matches!(self.source.as_str(), "$remote_addr" | "$binary_remote_addr")
    }

    /// Whether all of a site's clients have the same key.
    pub fn is_shared(&self) -> bool {
        !self.source.contains('$')
            || matches!(
                self.source.as_str(),
                "$server_name" | "$host" | "$http_host" | "$hostname" | "$server_addr"
            )
    }
}

/// How much of an address makes a client, as masks.
#[derive(Clone, Copy)]
pub struct Subnet {
    v4: Ipv4Addr,
    v6: Ipv6Addr,
}

impl Default for Subnet {
    /// Whoever has one IPv6 address has the rest of its /64 too.
    fn default() -> Self {
        Self { v4: u32::MAX.into(), v6: (u128::MAX << 64).into() }
    }
}

impl Subnet {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (v4, v6) = text.split_once(',').unwrap_or((text, "64"));
        let mask = |bits: &str, most: u32| {
            let bits =
                bits.trim().trim_start_matches('/').parse().ok().filter(|bits| *bits <= most);
            let advice =
                "expected prefix lengths for IPv4 (0 to 32) and IPv6 (0 to 128), such as 24,48";
            bits.map(|bits: u32| u128::MAX.unbounded_shl(most - bits)).ok_or(advice)
        };
        Ok(Self { v4: (mask(v4, 32)? as u32).into(), v6: mask(v6, 128)?.into() })
    }

    #[inline(always)]
    pub fn cut(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(address) => (address & self.v4).into(),
            IpAddr::V6(address) => (address & self.v6).into(),
        }
    }

    /// A client as people write it: `192.0.2.1`, `2001:db8::/64`, or `unix:` with no address.
    pub fn describe(&self, client: Option<IpAddr>) -> String {
        let Some(address) = client.map(|address| self.cut(address)) else { return "unix:".into() };
        Entry::Range(address, self.length_for(address)).to_string()
    }

    /// The length of the prefix that makes a client, in that address's family.
    pub fn length_for(&self, address: IpAddr) -> u8 {
        let length = if address.is_ipv4() {
            self.v4.to_bits().count_ones()
        } else {
            self.v6.to_bits().count_ones()
        };
        length as u8
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.v4.to_bits().count_ones(), self.v6.to_bits().count_ones())
    }
}

//! A range of addresses or a text, in the form that lists store and people write.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::keys::address::client_address;
use crate::keys::key::Key;

/// The longest text that is kept whole. A longer one is known by its start and a hash of the whole.
const LONGEST_TEXT: usize = 1024;

/// What a list holds. The order of the variants is part of the state format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Entry {
    /// The first address and the length of the prefix.
    Range(IpAddr, u8),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("expected an IP address or a CIDR range, such as 203.0.113.0/24")]
    Address,
    #[error("expected a prefix length of at most 32 for IPv4, or 128 for IPv6")]
    PrefixLength,
    #[error("expected some text")]
    Empty,
    #[error("expected a time such as 2030-01-31T12:00:00Z, or a date")]
    Time,
}

impl Entry {
    /// Reads an address or a range, or takes a text as it is.
    pub fn parse(text: &str, is_text: bool) -> Result<Self, EntryError> {
        if is_text {
            return if text.is_empty() {
                Err(EntryError::Empty)
            } else {
                Ok(Self::text(text.as_bytes()))
            };
        }
        Ok(Self::from(parse_range(text)?).canonical())
    }

    /// Returns the entry in the form that clients are looked up in: see [`client_address`].
    pub fn canonical(self) -> Self {
        match self {
            Self::Range(first, length) => {
                let (first, length) = canonical_range(first, length);
                Self::Range(first, length)
            }
            text => text,
        }
    }

    /// Returns the addresses that it covers, or `None` for a text.
    pub fn network(&self) -> Option<IpNet> {
        match self {
            Self::Range(first, length) => IpNet::new(*first, *length).ok(),
            Self::Text(_) => None,
        }
    }

    /// The range of that length around an address.
    pub fn range(address: IpAddr, length: u8) -> Option<Self> {
        Some(Self::Range(IpNet::new(address, length).ok()?.network(), length))
    }

    pub fn text(text: &[u8]) -> Self {
        Self::Text(readable(text).into())
    }

    /// The key that a ban of this would be for.
    pub fn key(&self) -> Key<'_> {
        match self {
            Self::Range(address, _) => Key::Client(Some(*address)),
            Self::Text(text) => Key::Text(text.as_bytes()),
        }
    }
}

impl From<IpNet> for Entry {
    fn from(range: IpNet) -> Self {
        Self::Range(range.network(), range.prefix_len())
    }
}

/// Reads an address or a CIDR range as it is written, host bits included.
pub(crate) fn parse_range(text: &str) -> Result<IpNet, EntryError> {
    let text = text.trim();
    let (address, length) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
    let address: IpAddr = address.trim_end().parse().map_err(|_| EntryError::Address)?;
    let Some(digits) = length else { return Ok(address.into()) };
    let length = digits.trim_start().parse().map_err(|_| EntryError::PrefixLength)?;
    IpNet::new(address, length).map_err(|_| EntryError::PrefixLength)
}

/// Converts a range of IPv6 addresses that stand for other addresses to a range of those.
pub(crate) fn canonical_range(first: IpAddr, length: u8) -> (IpAddr, u8) {
    let (IpAddr::V6(start), Some(v4_length @ 0..=32)) = (first, length.checked_sub(96)) else {
        return (first, length);
    };
    let host_bits = u32::MAX.unbounded_shr(v4_length.into());
    let last = IpAddr::V6((start.to_bits() | u128::from(host_bits)).into());
    match client_address(last) {
        // A whole NAT64 prefix means the visitors of one translator, and not all of IPv4.
        IpAddr::V4(_) if v4_length == 0 && start.to_ipv4_mapped().is_none() => (first, length),
        IpAddr::V4(last) => (IpAddr::V4((last.to_bits() & !host_bits).into()), v4_length),
        IpAddr::V6(_) => (client_address(first), length),
    }
}

/// Any key as a short text, so that the API can show it and take it back. The hash is the same
/// everywhere, since its result is stored.
#[inline]
pub(crate) fn readable(key: &[u8]) -> Cow<'_, str> {
    let text =
        str::from_utf8(key).map_or_else(|_| key.escape_ascii().to_string().into(), Cow::from);
    if text.len() <= LONGEST_TEXT {
        return text;
    }
    let (start, _) = text.split_at(text.floor_char_boundary(LONGEST_TEXT - 19));
    format!("{start}...{:016x}", rapidhash::v3::rapidhash_v3(key)).into()
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(address, length) if IpNet::from(*address).prefix_len() == *length => {
                address.fmt(f)
            }
            Self::Range(address, length) => write!(f, "{address}/{length}"),
            Self::Text(text) => text.fmt(f),
        }
    }
}

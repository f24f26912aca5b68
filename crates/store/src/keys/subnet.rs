//! How much of an address makes a client.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::keys::address::{is_6to4, shares_its_network};
use crate::keys::entry::Entry;

/// A rule's `subnet=`: the IPv4 and IPv6 masks that group addresses into one client.
#[derive(Clone, Copy, PartialEq)]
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
    pub fn parse(text: &str) -> Result<Self, &'static str> {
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

    /// Returns the first address of the client that `address` belongs to.
    #[inline(always)]
    pub fn cut(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(address) => (address & self.v4).into(),
            IpAddr::V6(address) => (address & self.v6_mask(address)).into(),
        }
    }

    /// Returns the mask for one IPv6 address. It is the same for the address once it is cut.
    #[inline(always)]
    fn v6_mask(&self, address: Ipv6Addr) -> Ipv6Addr {
        // 2001:db8::1, cut to 16 bits, only looks like Teredo.
        if shares_its_network(address) && address & self.v6 != address {
            u128::MAX.into()
        } else if is_6to4(address) && self.v6.to_bits() as u64 == 0 {
            self.v6 & Ipv6Addr::from(u128::MAX << 80)
        } else {
            self.v6
        }
    }

    /// A client as people write it: `192.0.2.1`, `2001:db8::/64`, or `unix:` with no address.
    pub fn describe(&self, client: Option<IpAddr>) -> String {
        let Some(address) = client.map(|address| self.cut(address)) else { return "unix:".into() };
        Entry::Range(address, self.length_for(address)).to_string()
    }

    /// The length of the prefix that makes a client, in that address's family.
    pub fn length_for(&self, address: IpAddr) -> u8 {
        let length = match address {
            IpAddr::V4(_) => self.v4.to_bits().count_ones(),
            IpAddr::V6(address) => self.v6_mask(address).to_bits().count_ones(),
        };
        length as u8
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.v4.to_bits().count_ones(), self.v6.to_bits().count_ones())
    }
}

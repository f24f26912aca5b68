//! Which client an IP address stands for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Returns the address by which rules and lists know the client at `address`.
///
/// An IPv6 address becomes IPv4 only if the server's own side wrote the IPv4 address into it: the
/// kernel, or a NAT64 translator. 6to4 and Teredo go through relays that anyone may run, and
/// nothing routes the old `::a.b.c.d` form. A sender could forge those, so they stay IPv6.
#[inline(always)]
pub fn client_address(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let last_32_bits = v6.to_bits() as u32;
    match v6.segments() {
        // Mapped (RFC 4291), and NAT64's well-known prefix (RFC 6052).
        [0, 0, 0, 0, 0, 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            Ipv4Addr::from(last_32_bits).into()
        }
        // NAT64's local-use prefix (RFC 8215), of which a translator may take 48, 56, 64 or 96
        // bits. Only with 96 are the last 24 bits used. The other layouts cannot be told apart.
        [0x64, 0xff9b, 1, ..] if last_32_bits << 8 != 0 => Ipv4Addr::from(last_32_bits).into(),
        // Teredo (RFC 4380). The client picks the server, flags and port in the middle.
        [0x2001, 0, .., high, low] => Ipv6Addr::new(0x2001, 0, 0, 0, 0, 0, high, low).into(),
        _ => address,
    }
}

/// Whether unrelated IPv4 hosts share this address's /64: NAT64, Teredo and `::a.b.c.d`.
#[inline(always)]
pub(crate) fn shares_its_network(address: Ipv6Addr) -> bool {
    matches!(address.segments(), [0x64, 0xff9b, ..] | [0x2001, 0, ..] | [0, 0, 0, 0, ..])
}

/// Whether this is a 6to4 address (RFC 3056), where one IPv4 host has a whole /48.
#[inline(always)]
pub(crate) fn is_6to4(address: Ipv6Addr) -> bool {
    matches!(address.segments(), [0x2002, ..])
}

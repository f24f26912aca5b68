//! Detects a proxy that realip does not see through, so that all its clients share one count.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{fmt, io};

use limits::{Millis, Now};

use crate::keys::address::client_address;
use crate::keys::proxies::PRIVATE;
use crate::memory::region::{Region, View, close_on_exec, memory_file};

/// How many sampled requests make a report. A stray header or a test by hand makes none.
const SAMPLES_NEEDED: u64 = 5;

/// The samples are counted afresh after a gap this long.
const LONGEST_GAP: Millis = 3_600_000;

/// The values of [`Words::found`]. Zero is no report.
const WRITING: u64 = 1;
const ADDRESS: u64 = 2;
const UNIX_SOCKET: u64 = 3;

/// A proxy whose clients are all taken for the proxy itself. `None` is a Unix socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UntrustedProxy(pub Option<IpAddr>);

impl UntrustedProxy {
    /// The address as `set_real_ip_from` takes it.
    pub fn address(&self) -> String {
        self.0.map_or("unix:".into(), |address| address.to_string())
    }
}

impl fmt::Display for UntrustedProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address();
        write!(
            f,
            "requests with X-Forwarded-For keep coming from {address}, so all clients behind it \
             are sharing one count and one address in lists. If it is your proxy, write \
             \"set_real_ip_from {address}; real_ip_header X-Forwarded-For; real_ip_recursive on;\""
        )
    }
}

/// Counts forwarded requests for all workers of one configuration, and keeps its one report.
#[derive(Clone)]
pub struct ProxyDetector(View<AtomicU64, AtomicU64>);

struct Words<'a> {
    found: &'a AtomicU64,
    samples: &'a AtomicU64,
    last_sample: &'a AtomicU64,
    /// The high and low halves of the reported address, as IPv6.
    address: [&'a AtomicU64; 2],
}

impl ProxyDetector {
    pub fn new() -> io::Result<Self> {
        const SIZE: usize = 4096;
        let memory = memory_file(".forwarding", SIZE as u64)?;
        close_on_exec(&memory)?;
        Ok(Self(View::new(Region::new(memory, SIZE)?.into())))
    }

    fn words(&self) -> Option<Words<'_>> {
        let [samples, last_sample, high, low] = self.0.items().first_chunk()?;
        Some(Words { found: self.0.header(), samples, last_sample, address: [high, low] })
    }

    /// Looks at one sampled request, whose `client` is its address after realip. Returns the
    /// report to one caller only.
    pub fn sample<'h>(
        &self,
        client: Option<IpAddr>,
        forwarded_for: impl FnOnce() -> Option<&'h [u8]>,
        now: Now,
    ) -> Option<UntrustedProxy> {
        let (header, words) = (forwarded_for()?, self.words()?);
        let is_private = client.is_none_or(|it| PRIVATE.iter().any(|range| range.contains(&it)));
        if !is_private || words.found.load(Relaxed) != 0 {
            return None;
        }
        // Where realip works, a client on a private network is the header's first address.
        if Some(first_address(header)?) == client {
            return None;
        }

        if now.steady.saturating_sub(words.last_sample.swap(now.steady, Relaxed)) > LONGEST_GAP {
            words.samples.store(0, Relaxed);
        }
        if words.samples.fetch_add(1, Relaxed) + 1 < SAMPLES_NEEDED
            || words.found.compare_exchange(0, WRITING, Relaxed, Relaxed).is_err()
        {
            return None;
        }
        let bits = match client {
            Some(IpAddr::V4(address)) => address.to_ipv6_mapped().to_bits(),
            Some(IpAddr::V6(address)) => address.to_bits(),
            None => 0,
        };
        let [high, low] = words.address;
        high.store((bits >> 64) as u64, Relaxed);
        low.store(bits as u64, Relaxed);
        words.found.store(if client.is_some() { ADDRESS } else { UNIX_SOCKET }, Release);
        Some(UntrustedProxy(client))
    }

    /// Returns the report, if a worker has made it.
    pub fn report(&self) -> Option<UntrustedProxy> {
        let words = self.words()?;
        match words.found.load(Acquire) {
            ADDRESS => {
                let [high, low] = words.address.map(|half| u128::from(half.load(Relaxed)));
                Some(UntrustedProxy(Some(client_address(IpAddr::V6((high << 64 | low).into())))))
            }
            UNIX_SOCKET => Some(UntrustedProxy(None)),
            _ => None,
        }
    }
}

/// The client that an `X-Forwarded-For` header names. Some proxies add its port.
fn first_address(header: &[u8]) -> Option<IpAddr> {
    let first = str::from_utf8(header).ok()?.split(',').next()?.trim();
    let address = first.parse().or_else(|_| first.parse().map(|it: SocketAddr| it.ip()));
    address.ok().map(client_address)
}

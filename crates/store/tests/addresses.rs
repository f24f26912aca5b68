//! Which client an address stands for, and which addresses are proxies.
#![cfg(test)]

mod support;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use support::at;
use tempfile::TempDir;
use throttle_store::*;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn proxies(ranges: &[&str]) -> TrustedProxies {
    TrustedProxies::new(ranges.iter().map(|range| range.parse().unwrap()))
}

fn blacklist() -> List {
    let settings = ListSettings {
        name: "banned".into(),
        role: Role::Blacklist,
        is_shared: false,
        is_text: false,
        max_entries: 10,
        ban_time: 600_000,
        ban_max: 600_000,
    };
    List::create(settings, at(0)).unwrap()
}

fn for_good(entry: Entry) -> Listing {
    Listing { entry, until: Until::FOREVER, source: Source::Api, note: String::new() }
}

#[test]
fn entries_are_read_as_the_clients_that_they_stand_for() {
    for (written, meant) in [
        ("64:ff9b::192.0.2.1", "192.0.2.1"),
        ("64:ff9b::10.0.0.0/104", "10.0.0.0/8"),
        ("64:ff9b:1:a::10.0.0.0/104", "10.0.0.0/8"),
        ("64:ff9b::/96", "64:ff9b::/96"),
        ("64:ff9b::/64", "64:ff9b::/64"),
        ("64:ff9b:1::/96", "64:ff9b:1::/96"),
        ("64:ff9b:1:0:c0:2:100:0", "64:ff9b:1:0:c0:2:100:0"),
        ("2001:0:4136:e378:8000:63bf:3fff:fdfe", "2001::3fff:fdfe"),
        ("2001::/32", "2001::/32"),
        ("2002:c000:201::/48", "2002:c000:201::/48"),
    ] {
        assert_eq!(Entry::parse(written, false).unwrap().to_string(), meant);
    }
}

#[test]
fn a_state_file_with_nat64_entries_bans_those_clients_and_no_others() {
    let directory = TempDir::new().unwrap();
    let folder = Folder::prepare(directory.path(), 0).unwrap();
    // `add` stores entries as they are given, so these are the records that version 0.1.0 wrote.
    let stored = [Entry::Range(ip("64:ff9b::"), 64), Entry::Range(ip("64:ff9b::192.0.2.1"), 128)];
    blacklist().add(stored.map(for_good).into(), Some(&folder), at(0), &mut drop).unwrap();

    let list = blacklist();
    list.load(&folder, at(0), &mut drop).unwrap();
    let is_listed = |text| list.find_client(client_address(ip(text))).is_some();
    assert!(is_listed("64:ff9b::192.0.2.1") && is_listed("192.0.2.1"));
    assert!(!is_listed("64:ff9b::192.0.2.2"));

    let (page, _) = list.page(None, 10, &|_| true, at(0)).unwrap();
    let shown: Vec<_> = page.iter().map(|it| it.entry.to_string()).collect();
    assert_eq!(shown, ["64:ff9b::/64", "192.0.2.1"]);
    let typed: Vec<_> = shown.iter().map(|text| Entry::parse(text, false).unwrap()).collect();
    assert_eq!(list.remove(&typed, Some(&folder), at(0), &mut drop).unwrap(), 2);
    assert!(!is_listed("192.0.2.1"));
}

#[test]
fn a_ban_spares_the_proxies_that_it_covers_but_an_operators_entry_does_not() {
    let list = blacklist().with_proxies(Arc::new(proxies(&["10.0.0.1/32"])));
    let subnet = Entry::Range(ip("10.0.0.0"), 24);
    list.ban(subnet.clone(), String::new(), at(0)).unwrap();
    assert!(list.find_client(ip("10.0.0.2")).is_some());
    assert_eq!(list.handle().unwrap().find_client(ip("10.0.0.1")), None);
    list.add(vec![for_good(subnet)], None, at(0), &mut drop).unwrap();
    assert_eq!(list.find_client(ip("10.0.0.1")), Some(Until::FOREVER));
}

#[test]
fn trusting_everyone_exempts_only_private_addresses() {
    let all = proxies(&["0.0.0.0/0"]);
    assert!(all.contains(ip("10.1.2.3")) && all.contains(ip("127.0.0.1")));
    assert!(!all.contains(ip("192.0.2.1")) && !all.contains(ip("fd00::1")));
}

#[test]
fn an_untrusted_proxy_is_reported_once() {
    let reports = |client: Option<&str>, header: Option<&'static str>, gap: u64| {
        let (detector, client) = (ProxyDetector::new().unwrap(), client.map(ip));
        let sample = |turn| detector.sample(client, || header.map(str::as_bytes), at(turn * gap));
        let reports: Vec<_> = (0..20).filter_map(sample).collect();
        assert_eq!(reports.first().copied(), detector.report());
        reports.iter().map(UntrustedProxy::address).collect::<Vec<_>>()
    };
    assert_eq!(reports(Some("10.0.0.1"), Some("192.0.2.1, 10.0.0.1"), 1), ["10.0.0.1"]);
    assert_eq!(reports(Some("fd00::1"), Some("192.0.2.1:4711"), 1), ["fd00::1"]);
    assert_eq!(reports(None, Some("192.0.2.1"), 1), ["unix:"]);

    assert!(reports(Some("10.0.0.1"), None, 1).is_empty());
    assert!(reports(Some("10.0.0.1"), Some("10.0.0.1, 10.0.0.2"), 1).is_empty());
    assert!(reports(Some("198.51.100.1"), Some("192.0.2.1"), 1).is_empty());
    assert!(reports(Some("10.0.0.1"), Some("192.0.2.1"), 86_400_000).is_empty());
}

/// In and around the prefixes that embed an IPv4 address.
fn v6_address() -> impl Strategy<Value = IpAddr> {
    let prefixes =
        select(&["::", "::ffff:0:0", "64:ff9b::", "64:ff9b:1::", "2001::", "2002::"][..]);
    (prefixes, any::<u128>(), select(&[8, 16, 32, 48, 64, 96][..])).prop_map(
        |(prefix, noise, kept)| {
            let prefix: Ipv6Addr = prefix.parse().unwrap();
            Ipv6Addr::from(prefix.to_bits() | noise >> kept).into()
        },
    )
}

fn range() -> impl Strategy<Value = IpNet> {
    let v4 =
        (0..1024u32, 22..=32u8).prop_map(|(bits, length)| (Ipv4Addr::from(bits).into(), length));
    let v6 =
        (0..1024u128, 118..=128u8).prop_map(|(bits, length)| (Ipv6Addr::from(bits).into(), length));
    prop_oneof![v4, v6].prop_map(|(address, length)| IpNet::new(address, length).unwrap().trunc())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_ban_matches_the_client_that_earned_it_and_can_be_typed_back(
        address in v6_address(),
        subnet in select(&["32,64", "24,48", "16,16", "32,128", "0,0"][..]),
    ) {
        let (client, subnet) = (client_address(address), Subnet::parse(subnet).unwrap());
        prop_assert_eq!(client_address(client), client);
        let key = subnet.cut(client);
        prop_assert_eq!(subnet.cut(key), key);
        let ban = Entry::range(key, subnet.length_for(key)).unwrap();
        prop_assert!(ban.network().unwrap().contains(&client));
        prop_assert_eq!(Entry::parse(&subnet.describe(Some(client)), false), Ok(ban));
    }

    #[test]
    fn an_entry_in_any_form_reads_back_as_it_is_shown(address in v6_address(), length in 90..=128u8) {
        let entry = Entry::parse(&format!("{address}/{length}"), false).unwrap();
        prop_assert_eq!(Entry::parse(&entry.to_string(), false), Ok(entry));
    }

    #[test]
    fn proxies_are_found_as_by_a_scan(trusted in prop::collection::vec(range(), 0..8), range in range()) {
        let overlaps = trusted.iter().any(|proxy| proxy.contains(&range) || range.contains(proxy));
        prop_assert_eq!(TrustedProxies::new(trusted).overlapping(range).is_some(), overlaps);
    }
}

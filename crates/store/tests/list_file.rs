//! What a list takes from its file.
#![cfg(test)]

mod support;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{fs, thread};

use ipnet::IpNet;
use limits::Millis;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use support::at;
use tempfile::NamedTempFile;
use throttle_store::*;

fn open(contents: impl AsRef<[u8]>, is_text: bool) -> Result<(List, NamedTempFile), FileError> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let (name, role, is_shared) = ("office".into(), Role::Whitelist, false);
    let settings =
        ListSettings { name, role, is_shared, is_text, max_entries: 1, ban_time: 1, ban_max: 1 };
    let source = ListFile { path: file.path().into(), key_is_address: false };
    Ok((List::create(settings, at(0)).unwrap().with_file(source, None, at(0))?.list, file))
}

fn read(contents: impl AsRef<[u8]>, is_text: bool) -> Vec<(String, Until, String)> {
    let (page, _) = open(contents, is_text).unwrap().0.page(None, 1000, &|_| true, at(0)).unwrap();
    page.into_iter().map(|it| (it.entry.to_string(), it.until, it.note)).collect()
}

/// Lets the list notice a change at `time`, and looks again once the file has settled.
fn reread(list: &List, time: Millis) -> Result<Option<u64>, FileError> {
    assert!(matches!(list.watch_file(at(time)), Ok(None)));
    assert!(matches!(list.watch_file(at(time + 700)), Ok(None)));
    Ok(list.watch_file(at(time + 1000))?.map(|loaded| loaded.entries))
}

fn has(list: &List, address: &str) -> bool {
    list.find_client(address.parse().unwrap()).is_some()
}

#[test]
fn messy_files_equal_clean_ones() {
    let clean = "192.0.2.7\n198.51.100.0/24 expires=2030-01-31 # a café\n2001:db8::/32\n";
    let expected = [
        ("192.0.2.7".into(), Until::FOREVER, "".into()),
        ("198.51.100.0/24".into(), Until(1_896_048_000_000), "a café".into()),
        ("2001:db8::/32".into(), Until::FOREVER, "".into()),
    ];
    let marked = format!("\u{feff}{clean}");
    let texts = [
        clean.into(),
        marked.clone(),
        clean.trim_end().into(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n\n# 10.0.0.1\n; 10.0.0.2\n\u{feff}\u{a0}"),
        clean.replace(" # ", ";"),
        clean.replace("db8", "0DB8").replace("expires", "Expires"),
        clean.replace(".0/24", ".99 / 24").replace("::/32", "::1/32"),
        clean.replace("192.0.2.7", "\"192.0.2.7/32\""),
        clean.replace("192.0.2.7", "::ffff:192.0.2.7"),
        clean
            .replace("192.0.2.7", "64:ff9b::c000:207")
            .replace("198.51.100.0/24", "64:ff9b:1::198.51.100.0/120"),
        clean.replace("2030-01-31", "2030-01-31T08:00:00+08:00"),
    ];
    for text in texts {
        assert_eq!(read(&text, false), expected, "{text:?}");
    }
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = marked.encode_utf16().flat_map(order).collect();
        assert_eq!(read(bytes, false), expected);
    }
}

#[test]
fn both_editions_of_the_drop_list_are_read() {
    let expected = [("192.0.2.0/24".into(), Until::FOREVER, "SBL1".into())];
    assert_eq!(read("; Spamhaus DROP List\n192.0.2.0/24 ; SBL1\n", false), expected);
    let json = r#"{"cidr":"192.0.2.0/24","sblid":"SBL1","rir":"arin"}
        {"type":"metadata","records":1}"#;
    assert_eq!(read(json, false), expected);
}

#[test]
fn texts_are_taken_as_they_are() {
    let texts = read("Some Bot/1.0 # a note\n\"a;b#c \"\n192.0.2.9/24\n", true);
    let texts: Vec<_> = texts.iter().map(|(text, ..)| text).collect();
    assert_eq!(texts, ["Some Bot/1.0", "a;b#c ", "192.0.2.9/24"]);
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    let addresses = ["192.0.2", "192.0.2.0/33", "::/129", "::1 ::2", "::1 expires=soon", "{}"];
    let texts = ["a#b", "\"open", "\"a\" b", "\"\"", "a\0b"];
    for (lines, is_text) in [(&addresses[..], false), (&texts[..], true)] {
        for line in lines {
            let error = open(format!("# title\r\n\r\n::1\r\n{line}\r\n::2"), is_text).err();
            assert!(matches!(error, Some(FileError::Line { number: 4, .. })), "{line}: {error:?}");
        }
    }
}

#[test]
fn a_file_that_turns_bad_empty_or_missing_changes_nothing() {
    let (list, file) = open("192.0.2.1\n", false).unwrap();
    fs::write(&file, "192.0.2.2\nnonsense\n").unwrap();
    assert!(matches!(reread(&list, 10_000), Err(FileError::Line { number: 2, .. })));
    fs::write(&file, "\n").unwrap();
    assert!(matches!(reread(&list, 20_000), Err(FileError::Empty(_))));
    fs::remove_file(&file).unwrap();
    assert!(matches!(reread(&list, 30_000), Err(FileError::Read(..))));
    assert!(has(&list, "192.0.2.1") && !has(&list, "192.0.2.2"));

    fs::write(&file, "# nobody\n").unwrap();
    assert_eq!(reread(&list, 40_000).unwrap(), Some(0));
    assert!(!has(&list, "192.0.2.1"));
}

fn numbered(count: u32) -> String {
    (0..count).map(|index| format!("{}\n", Ipv4Addr::from(0x0a00_0000 + index * 7))).collect()
}

#[test]
fn pages_cover_one_version_of_a_long_file() {
    let text = numbered(20_000);
    let (list, file) = open(&text, false).unwrap();
    let (mut seen, second) = list.page(None, 7000, &|_| true, at(0)).unwrap();
    let mut cursor = second;
    while cursor.is_some() {
        let (page, next) = list.page(cursor, 7000, &|_| true, at(0)).unwrap();
        seen.extend(page);
        cursor = next;
    }
    assert!(seen.iter().map(|it| it.entry.to_string()).eq(text.lines()));

    fs::write(&file, numbered(19_999)).unwrap();
    assert_eq!(reread(&list, 0).unwrap(), Some(19_999));
    assert!(matches!(list.page(second, 7000, &|_| true, at(0)), Err(CursorError::Outdated)));
}

#[test]
fn lookups_stay_right_while_another_thread_rereads() {
    let contents = |others| format!("192.0.2.1\n2001:db8::/32\n{}", numbered(others));
    let (list, file) = open(contents(0), false).unwrap();
    let watcher = list.handle().unwrap();
    thread::scope(|scope| {
        let rereading = scope.spawn(move || {
            for round in 1..200 {
                let others = round * 379 % 1000;
                fs::write(&file, contents(others)).unwrap();
                let entries = reread(&watcher, u64::from(round) * 2000).unwrap();
                assert_eq!(entries, Some(u64::from(others) + 2));
            }
        });
        while !rereading.is_finished() {
            assert!(has(&list, "192.0.2.1") && has(&list, "2001:db8::9"));
            assert!(!has(&list, "10.0.0.1") && !has(&list, "2001:db9::"));
        }
    });
}

/// Near a few points, among them both ends of the address space, so that ranges nest and touch.
fn range() -> impl Strategy<Value = IpNet> {
    let points = select(&[0, u128::MAX, 0x2001_0db8 << 96, 1 << 127][..]);
    let shortening = prop_oneof![5 => 0..6u8, 5 => 0..28u8, 1 => 0..=128u8];
    (points, any::<u128>(), 1..=128u32, any::<bool>(), shortening).prop_map(
        |(point, noise, kept, is_v4, shortening)| {
            let address: IpAddr = match is_v4 {
                true => Ipv4Addr::from(((point ^ noise >> (kept % 33)) >> 96) as u32).into(),
                false => Ipv6Addr::from(point ^ noise.unbounded_shr(kept)).into(),
            };
            let whole = IpNet::from(client_address(address));
            let length = whole.prefix_len().saturating_sub(shortening);
            let range = IpNet::new(whole.addr(), length).unwrap();
            // A very wide range with host bits is refused as cut off.
            if length <= 12 { range.trunc() } else { range }
        },
    )
}

fn until() -> impl Strategy<Value = Until> {
    prop_oneof![Just(Until::FOREVER), (0..9u64).prop_map(|hour| Until(at(hour * 3_600_000).wall))]
}

fn line(entry: impl std::fmt::Display, until: Until) -> String {
    let expiry = until.timestamp().map(|time| format!(" expires={time}"));
    format!("{entry}{}\n", expiry.unwrap_or_default())
}

fn with_neighbours(address: IpAddr) -> [IpAddr; 3] {
    [-1i8, 0, 1].map(|step| match address {
        IpAddr::V4(it) => Ipv4Addr::from(it.to_bits().wrapping_add_signed(step.into())).into(),
        IpAddr::V6(it) => Ipv6Addr::from(it.to_bits().wrapping_add_signed(step.into())).into(),
    })
}

fn check_against_a_scan(ranges: &[(IpNet, Until)], others: &[IpNet]) {
    let text: String = ranges.iter().map(|(range, until)| line(range, *until)).collect();
    let (list, _file) = open(text, false).unwrap();
    let probed = ranges.iter().map(|(range, _)| range).chain(others);
    for address in probed.flat_map(|it| [it.network(), it.broadcast()]).flat_map(with_neighbours) {
        let covering = ranges.iter().filter(|(range, _)| range.contains(&address));
        assert_eq!(list.find_client(address), covering.map(|it| it.1).max(), "{address}");
    }
}

#[test]
fn ranges_reach_both_ends_of_the_address_space() {
    let last = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128";
    let edges = ["0.0.0.0/0", "0.0.0.0/32", "255.255.255.255/32", "::/0", "::/128", last];
    let edges = edges.map(|text| text.parse::<IpNet>().unwrap());
    for (first, second) in edges.iter().flat_map(|first| edges.map(|second| (*first, second))) {
        check_against_a_scan(&[(first, Until(at(1000).wall)), (second, Until::FOREVER)], &edges);
    }
}

/// Pieces of the syntax, and bytes that trip careless slicing or decoding.
fn piece() -> impl Strategy<Value = Vec<u8>> {
    let words = "192.0.2.1|::|ffff:|/|24|999| |\t|\r|\n|#|;|\"|expires=|2030-01-31|T00:00Z|-009999|\
        {|}|\"cidr\":|é|\u{a0}|\u{feff}|\0";
    let words: Vec<_> = words.split('|').map(|word| word.as_bytes().to_vec()).collect();
    prop_oneof![9 => select(words), 1 => prop::collection::vec(any::<u8>(), 1..3)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn addresses_are_found_as_by_a_scan(
        ranges in prop_oneof![0..8usize, 0..600usize]
            .prop_flat_map(|count| prop::collection::vec((range(), until()), count)),
        others in prop::collection::vec(range(), 30),
    ) {
        check_against_a_scan(&ranges, &others);
    }

    #[test]
    fn texts_are_found_as_by_a_scan(
        texts in prop::collection::vec((0..200u32, until()), 0..150),
        padding in select(&[0, 510, 511, 600][..]),
    ) {
        // Around the length from which a text is known by its hash, and differing only at the end.
        let text = |number| format!("k{}{number}", "é".repeat(padding));
        let lines = texts.iter().map(|(number, until)| line(text(*number), *until));
        let (list, _file) = open(lines.collect::<String>(), true).unwrap();
        for number in 0..200 {
            let latest = texts.iter().filter(|it| it.0 == number).map(|it| it.1).max();
            prop_assert_eq!(list.find_text(text(number).as_bytes()), latest);
        }
    }

    #[test]
    fn any_line_is_refused_or_takes_effect(
        files in prop::collection::vec(prop::collection::vec(piece(), 0..7), 10),
        is_text: bool,
    ) {
        for pieces in files {
            match open(pieces.concat(), is_text) {
                Ok((list, _file)) => {
                    for Listing { entry, until, .. } in list.page(None, 10, &|_| true, at(0)).unwrap().0 {
                        prop_assert!(list.find(&entry) >= Some(until));
                    }
                }
                Err(error) => prop_assert!(matches!(error, FileError::Line { .. }), "{error}"),
            }
        }
    }
}

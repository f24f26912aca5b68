//! Calls to the API, one a line: `METHOD PATH[?QUERY] [BODY]`.
#![no_main]

use std::iter::zip;
use std::sync::Arc;

use admin::api::{Access, Call};
use admin::{Admin, Changes, ListView, RuleView, Written, ZoneView};
use libfuzzer_sys::fuzz_target;
use limits::{Calendar, RuleKind};
use store::{Feedback, KeySpaces, List, Naming, Stats, StatsBlock, Subnet, Zone};
use throttle_fuzz::{NOW, checked_listings, empty_list, small_region};

/// Each is named for its kind, and they are in the order of their names.
const RULES: [(RuleKind, &str, &str); 6] = [
    (RuleKind::Bandwidth, "100k", "$account"),
    (RuleKind::Concurrency, "5", "all"),
    (RuleKind::FixedWindow, "10r/d", "$account"),
    (RuleKind::LeakyBucket, "10r/s", "all"),
    (RuleKind::SlidingWindow, "5r/10m", "$throttle_client"),
    (RuleKind::TokenBucket, "10r/s", "$throttle_client"),
];

fn rule((kind, limit, key): (RuleKind, &str, &str), zone: &Zone, panel: StatsBlock) -> RuleView {
    let identity = |space: &str| format!("{} {space}", kind.name());
    let key_space = |space: &str| zone.key_space(identity(space).as_bytes(), kind.stored_as());
    RuleView {
        written: Written {
            name: kind.name().into(),
            kind,
            rate: kind.parse_limit(limit.as_bytes()).unwrap(),
            burst: None,
            dry_run: false,
            tiered: key == "$account",
            cost: None,
            care: Feedback::None,
            key: key.into(),
        },
        naming: Naming::new(b"secret", ["rule", kind.name(), key], Subnet::default()),
        spaces: KeySpaces::new(Subnet::default(), key_space),
        calendar: Calendar::utc(),
        zone: 0,
        link: None,
        ban: None,
        by_client: key == "$throttle_client",
        falls_back: key == "$account",
        has_queue: false,
        panel,
    }
}

fn admin() -> Admin {
    let (zone, board) = (Zone::create(small_region(), NOW).unwrap(), Stats::create().unwrap());
    let panels = board.blocks(&RULES.map(|(kind, ..)| kind.name().into()));
    let rules: Vec<_> = zip(RULES, panels).map(|(it, panel)| rule(it, &zone, panel)).collect();
    let changes = List::create(Changes::settings(None), NOW).unwrap();
    let changes = Changes::new(changes, rules.iter().map(|rule| rule.written.clone()), None, NOW);
    let (name, size) = ("default".into(), zone.size() as u64);
    let lists = [empty_list("ranges", false), empty_list("texts", true)];
    Admin {
        folder: None,
        zones: vec![ZoneView { name, zone, size, has_lasting_counts: false, panel: None }],
        lists: lists.map(|list| ListView { list, link: None, panel: None }).into(),
        board: Some(board),
        rules,
        clients: Vec::new(),
        changes: vec![changes.into()],
        strikes: Vec::new(),
        proxy_detector: None,
        clock: || NOW,
        notify: Arc::new(drop),
        leaving: Arc::default(),
    }
}

fn call(line: &[u8]) -> Option<Call> {
    let mut words = line.splitn(3, |byte| *byte == b' ');
    let method = words.next()?;
    let mut target = words.next()?.splitn(2, |byte| *byte == b'?');
    Some(Call {
        access: Arc::default(),
        method: String::from_utf8_lossy(method).into(),
        path: String::from_utf8_lossy(target.next()?).into(),
        query: target.next().unwrap_or_default().into(),
        body: words.next().unwrap_or_default().into(),
    })
}

fuzz_target!(|bytes: &[u8]| {
    let admin = admin();
    let listings = || {
        let changes = admin.changes[0].borrow();
        [&admin.lists[0].list, &admin.lists[1].list, &changes.list].map(checked_listings)
    };
    for call in bytes.split(|byte| *byte == b'\n').filter_map(call) {
        let before = listings();
        let reply = admin.answer(&call);
        let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap();
        assert_ne!(reply.status, 500, "{body}");
        let read_only = Access { read_only: true, ..Access::default() };
        if reply.status >= 400 || read_only.admit(&call.method, &call.path, |_| None).is_ok() {
            assert_eq!(listings(), before, "{body}");
        }
    }
    listings();
});

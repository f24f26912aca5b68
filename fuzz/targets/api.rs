//! Calls to the API, one a line: `METHOD PATH[?QUERY] [BODY]`.
#![no_main]

use std::sync::Arc;

use keeper::Keeper;
use keeper::api::{Access, Call};
use libfuzzer_sys::fuzz_target;
use throttle_fuzz::{NOW, checked_listings, empty_list};

fn keeper() -> Keeper {
    Keeper {
        folder: None,
        zones: Vec::new(),
        lists: vec![empty_list("ranges", false), empty_list("texts", true)],
        strikes: Vec::new(),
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
        access: Arc::new(Access { token: None, read_only: false, only: Vec::new() }),
        method: String::from_utf8_lossy(method).into(),
        path: String::from_utf8_lossy(target.next()?).into(),
        query: target.next().unwrap_or_default().into(),
        body: words.next().unwrap_or_default().into(),
    })
}

fuzz_target!(|bytes: &[u8]| {
    let keeper = keeper();
    let listings = || keeper.lists.iter().map(checked_listings).collect::<Vec<_>>();
    for call in bytes.split(|byte| *byte == b'\n').filter_map(call) {
        let before = listings();
        let reply = keeper.answer(&call);
        let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap();
        assert_ne!(reply.status, 500, "{body}");
        if reply.status >= 400 || call.method == "GET" {
            assert_eq!(listings(), before, "{body}");
        }
    }
    listings();
});

//! What format 1 has put in users' Redis servers. None of these values may ever change.
#![cfg(test)]

mod support;

use limits::*;
use store::{Key, Naming, Subnet};
use support::server::Redis;
use throttle_fleet::*;

#[test]
fn keys_keep_their_names() {
    let naming =
        Naming::new(b"throttle", ["perip", "token_bucket", "$throttle_client"], Subnet::default());
    let keys = [
        Key::Text(b"acme"),
        Key::Client("192.0.2.1".parse().ok()),
        Key::Client("2001:db8::".parse().ok()),
    ];
    assert_eq!(
        keys.map(|key| naming.name(key)),
        [5444797070714509373, 14670080258167979574, 489289908757646313]
    );
}

/// Little-endian numbers, each with its width.
fn packed(fields: &[(u64, usize)]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|(number, width)| number.to_le_bytes().into_iter().take(*width))
        .collect()
}

#[test]
fn counters_that_are_laid_out_as_documented_are_read() {
    // In 2035, so that nothing has come back by the server's own clock.
    const AT: u64 = 3700 * 86_400_000;
    let head = |form, used| {
        packed(&[(form, 1), (used, 4), (AT, 5), (AT, 5), (AT + 9000, 5), (AT, 5), (0, 4)])
    };
    let counters = [
        (Kind::TokenBucket, [head(1, 6), packed(&[(500, 4), (10, 4), (1000, 5)])].concat()),
        (Kind::FixedWindow, [head(2, 7), packed(&[(12_345, 4), (AT + 9000, 5)])].concat()),
        (Kind::SlidingWindow, [head(3, 7), packed(&[(1000, 5), (2, 4)]), vec![0; 36]].concat()),
    ];

    let redis = Redis::start();
    let mut client = redis.client(&store::Stats::create().unwrap());
    for (name, (kind, value)) in (10..).zip(counters) {
        let key = format!("throttle:1:c:000000000000000{name:x}");
        redis::cmd("SET").arg(key).arg(value).exec(&mut *redis.connection.borrow_mut()).unwrap();
        let reply = client.count(&[Order { name, steps: Vec::new() }]).remove(0).unwrap();
        assert_eq!((reply.usage.unwrap().0, reply.standing().used), (kind, 7));
    }
}

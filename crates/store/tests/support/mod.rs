//! A rule in a zone, on virtual time.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::rc::Rc;

use limits::*;
use throttle_store::*;

pub const KINDS: [RuleKind; 3] =
    [RuleKind::TokenBucket, RuleKind::FixedWindow, RuleKind::SlidingWindow];

pub fn at(time: Millis) -> Now {
    Now { steady: time, wall: 1_798_761_600_000 + time }
}

pub fn region(size: usize) -> Region {
    // nginx keeps the first page of a zone.
    Region::new(memory_file("test", size as u64).unwrap(), size - 4096).unwrap()
}

pub fn zone(size: usize) -> Rc<Zone> {
    Zone::create(region(size), at(0)).unwrap().into()
}

pub fn terms(zone: &Rc<Zone>, measure: Measure) -> Terms {
    Terms::plain(zone.clone(), measure, 1)
}

#[derive(Clone)]
pub struct Rule {
    pub terms: Terms,
    count: u32,
    keys: KeySpace,
}

impl Rule {
    pub fn new(zone: &Rc<Zone>, name: &str, kind: RuleKind, rate: &str) -> Self {
        let rate = Rate::parse(rate.as_bytes()).unwrap();
        let limit = kind.quota(rate, None, 0).limit(&Calendar::utc().into()).unwrap();
        let terms = terms(zone, Measure::Rate(limit));
        Self { terms, count: rate.count, keys: zone.key_space(name.as_bytes(), kind.stored_as()) }
    }

    pub fn costing(&self, cost: u32) -> Self {
        Self { terms: Terms { cost, ..self.terms.clone() }, ..self.clone() }
    }

    pub fn claim(&self, key: u32) -> Claim<'_> {
        Claim { terms: &self.terms, key: self.keys.fingerprint(&key.to_le_bytes()) }
    }

    pub fn ask(&self, key: u32, cost: u32, time: Millis) -> Verdict {
        decide_alone(self.costing(cost).claim(key), || at(time))
            .map_or_else(|it| it, Verdict::passed)
    }

    pub fn used(&self, key: u32, time: Millis) -> u32 {
        self.count - self.ask(key, 0, time).remaining
    }
}

pub fn verdicts(claims: &[Claim], time: Millis) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    decide::<8>(claims.iter().copied(), || at(time), |_, verdict| verdicts.push(verdict));
    verdicts
}

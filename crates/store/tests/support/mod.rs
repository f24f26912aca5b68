//! A rule in a zone, on virtual time.
#![allow(dead_code, reason = "each test file uses its own part")]

use limits::*;
use throttle_store::*;

pub fn at(time: Millis) -> Now {
    Now { steady: time, wall: 1_798_761_600_000 + time }
}

pub fn region(size: usize) -> Region {
    // nginx keeps the first page of a zone.
    Region::new("test", size - 4096).unwrap()
}

pub fn zone(size: usize) -> Zone {
    Zone::create(region(size), at(0)).unwrap()
}

pub struct Rule {
    pub name: &'static str,
    pub kind: Kind,
    pub rate: Rate,
    calendar: Calendar,
}

impl Rule {
    pub fn new(name: &'static str, kind: Kind, rate: &str) -> Self {
        Self { name, kind, rate: Rate::parse(rate.as_bytes()).unwrap(), calendar: Calendar::utc() }
    }

    pub fn limit(&self) -> Limit<'_> {
        Limit::new(self.kind, self.rate, self.rate.count, &self.calendar)
    }

    pub fn claim<'a>(&'a self, zone: &'a Zone, key: u32, cost: u32) -> Claim<'a> {
        let key = zone.key_space(self.name.as_bytes(), self.kind).fingerprint(&key.to_le_bytes());
        Claim { zone, key, limit: self.limit(), cost, dry: false, detailed: false }
    }

    pub fn ask(&self, zone: &Zone, key: u32, cost: u32, time: Millis) -> Verdict {
        verdicts(&[self.claim(zone, key, cost)], time)[0]
    }

    pub fn used(&self, zone: &Zone, key: u32, time: Millis) -> u32 {
        self.rate.count - self.ask(zone, key, 0, time).remaining
    }
}

pub fn verdicts(claims: &[Claim], time: Millis) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    decide::<8>(claims, || at(time), |_, verdict| verdicts.push(verdict));
    verdicts
}

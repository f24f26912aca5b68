//! The rates that requests have brought in `rate=$variable`.

use std::cell::RefCell;

use ahash::AHashMap;
use limits::{Rate, RuleKind};

/// A site has a handful of tiers. These only bound what a faulty source of them can cost.
const MOST_KEPT: usize = 256;
const LONGEST_KEPT: usize = 64;

#[derive(Clone, Copy)]
pub enum Tier {
    Rate(Rate),
    Unlimited,
    /// Empty, or no rate.
    Missing,
}

/// Saves a worker from parsing the same few texts for every request.
#[derive(Default)]
pub struct Tiers(RefCell<AHashMap<Box<[u8]>, Tier>>);

impl Tiers {
    pub fn read(&self, text: &[u8], kind: RuleKind) -> Tier {
        let mut known = self.0.borrow_mut();
        if let Some(rate) = known.get(text) {
            return *rate;
        }
        let unlimited = text.trim_ascii().eq_ignore_ascii_case(b"off");
        let rate = if unlimited {
            Tier::Unlimited
        } else {
            kind.parse_limit(text).map_or(Tier::Missing, Tier::Rate)
        };
        if known.len() < MOST_KEPT && text.len() <= LONGEST_KEPT {
            known.insert(text.into(), rate);
        }
        rate
    }
}

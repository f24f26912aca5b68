//! The kinds of rule: how each writes its limit, and what that is to the store.

use std::rc::Rc;

use limits::{
    Calendar, Kind, LeakyBucket, Limit, MAX_COUNT, Period, Rate, parse_count, parse_size,
};
use store::Measure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
    /// Its "rate" is a count of slots.
    Concurrency,
    /// Its rate and burst are in bytes.
    Bandwidth,
}

impl RuleKind {
    /// The parameter that gives the limit.
    pub(super) fn limit_name(self) -> &'static str {
        if self == Self::Concurrency { "max" } else { "rate" }
    }

    pub(super) fn has_burst(self) -> bool {
        matches!(self, Self::TokenBucket | Self::Bandwidth)
    }

    pub(super) fn has_queue(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket | Self::Concurrency)
    }

    pub(super) fn parse_limit(self, text: &[u8]) -> Result<Rate, String> {
        match self {
            Self::Concurrency => match parse_count(text) {
                Some(count) => Ok(Rate { count, period: Period::SECOND }),
                None => Err(format!("expected a whole number from 0 to {MAX_COUNT}")),
            },
            Self::Bandwidth => Rate::parse_bytes(text)
                .ok_or("expected bytes a second, such as 100k or 10m, up to 100g".into()),
            _ => Rate::parse(text).map_err(|error| error.to_string()),
        }
    }

    pub fn parse_burst(self, text: &[u8]) -> Option<u32> {
        match self {
            Self::Bandwidth => {
                parse_size(text).filter(|size| *size <= 1 << 30).map(|size| size as u32)
            }
            _ => parse_count(text),
        }
    }

    /// How its use is stored. Slots are not stored as any of these.
    pub(super) fn stored_as(self) -> Option<Kind> {
        match self {
            Self::TokenBucket | Self::LeakyBucket | Self::Bandwidth => Some(Kind::TokenBucket),
            Self::FixedWindow => Some(Kind::FixedWindow),
            Self::SlidingWindow => Some(Kind::SlidingWindow),
            Self::Concurrency => None,
        }
    }

    /// Tells apart the kinds that are stored alike.
    pub(super) fn mark(self) -> &'static str {
        match self {
            Self::LeakyBucket => "/leaky",
            Self::Bandwidth => "/bytes",
            _ => "",
        }
    }

    /// `extra` is room that stands in for a queue, in a dry run.
    pub(super) fn measure(
        self,
        rate: Rate,
        burst: Option<u32>,
        extra: u32,
        calendar: &Rc<Calendar>,
    ) -> Measure {
        let usual = match self {
            Self::LeakyBucket if extra == 0 => {
                return Measure::Rate(Limit::LeakyBucket(LeakyBucket::new(rate)));
            }
            Self::LeakyBucket => 1,
            // A tenth of a second is smooth, but less than a TLS record is wasteful.
            Self::Bandwidth => {
                (rate.per_second() / 10).clamp(16 << 10, 1 << 30).min(rate.per_second()) as u32
            }
            _ => rate.count,
        };
        let capacity = burst.unwrap_or(usual) + extra;
        self.stored_as().map_or(Measure::Slots(capacity), |kind| {
            Measure::Rate(Limit::new(kind, rate, capacity, calendar))
        })
    }
}

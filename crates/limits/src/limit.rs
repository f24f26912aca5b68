//! The kinds of rule, as values.

use std::rc::Rc;

use crate::fixed_window::Tally;
use crate::sliding_window::Slices;
use crate::token_bucket::Deficit;
use crate::{
    Calendar, FixedWindow, LeakyBucket, Millis, Now, Packed, Rate, SlidingWindow, TokenBucket,
    Usage,
};

/// The ways in which use is kept. The numbers are stored with each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    TokenBucket = 1,
    FixedWindow = 2,
    SlidingWindow = 3,
}

/// A rule's settings for one request.
#[derive(Clone, Debug)]
pub enum Limit {
    TokenBucket(TokenBucket),
    LeakyBucket(LeakyBucket),
    FixedWindow(FixedWindow),
    SlidingWindow(SlidingWindow),
}

impl Limit {
    /// Each kind takes the settings that it has a use for.
    #[inline(always)]
    pub fn new(kind: Kind, rate: Rate, burst: u32, calendar: &Rc<Calendar>) -> Self {
        match kind {
            Kind::TokenBucket => Self::TokenBucket(TokenBucket::new(rate, burst)),
            Kind::FixedWindow => Self::FixedWindow(FixedWindow::new(rate, calendar.clone())),
            Kind::SlidingWindow => Self::SlidingWindow(SlidingWindow { rate }),
        }
    }
}

/// Evaluates an expression with the [`Algorithm`](crate::Algorithm) inside a [`Limit`].
#[macro_export]
macro_rules! with_algorithm {
    ($limit:expr, |$algorithm:ident| $body:expr) => {
        match $limit {
            $crate::Limit::TokenBucket($algorithm) => $body,
            $crate::Limit::LeakyBucket($algorithm) => $body,
            $crate::Limit::FixedWindow($algorithm) => $body,
            $crate::Limit::SlidingWindow($algorithm) => $body,
        }
    };
}

/// How much would be lost by forgetting a key. Less orders first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    pub used: u64,
    pub empty_in: Millis,
}

macro_rules! with_usage {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            Kind::TokenBucket => $function::<Deficit>($($argument),*),
            Kind::FixedWindow => $function::<Tally>($($argument),*),
            Kind::SlidingWindow => $function::<Slices>($($argument),*),
        }
    };
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::TokenBucket, Self::FixedWindow, Self::SlidingWindow];

    #[inline]
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as u64 == number)
    }

    /// See [`Usage::WIDE`].
    #[inline]
    pub fn is_wide(self) -> bool {
        fn wide<U: Usage>() -> bool {
            U::WIDE
        }
        with_usage!(self, wide())
    }

    /// Whether all that a stored usage had spent has come back.
    #[inline]
    pub fn has_expired(self, words: Packed, now: Now) -> bool {
        fn expired<U: Usage>(words: Packed, now: Now) -> bool {
            drained::<U>(words, now).used() == 0
        }
        with_usage!(self, expired(words, now))
    }

    pub fn standing(self, words: Packed, now: Now) -> Standing {
        fn standing<U: Usage>(words: Packed, now: Now) -> Standing {
            let usage = drained::<U>(words, now);
            Standing { used: usage.used(), empty_in: usage.wait(0, now) }
        }
        with_usage!(self, standing(words, now))
    }
}

#[inline(always)]
fn drained<U: Usage>(words: Packed, now: Now) -> U {
    let mut usage = U::unpack(words);
    usage.drain(now);
    usage
}

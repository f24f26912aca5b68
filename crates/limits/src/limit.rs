//! The kinds of rule, as values.

use crate::{FixedWindow, LeakyBucket, SlidingWindow, TokenBucket, WarmBucket};

/// A rule's settings for one request.
#[derive(Clone, Debug)]
#[repr(u8)] // A tag of its own is quicker to match than one folded into a field.
pub enum Limit {
    TokenBucket(TokenBucket),
    LeakyBucket(LeakyBucket),
    FixedWindow(FixedWindow),
    SlidingWindow(SlidingWindow),
    WarmBucket(WarmBucket),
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
            $crate::Limit::WarmBucket($algorithm) => $body,
        }
    };
}

//! The kinds of rule, as values.

use crate::{Algorithm, FixedWindow, LeakyBucket, SlidingWindow, TokenBucket, WarmBucket};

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

/// An algorithm that a [`Limit`] may hold.
pub trait InLimit: Algorithm {
    fn within(limit: &Limit) -> Option<&Self>;
}

macro_rules! in_limit {
    ($($name:ident),*) => {$(
        impl InLimit for $name {
            #[inline(always)]
            fn within(limit: &Limit) -> Option<&Self> {
                if let Limit::$name(algorithm) = limit { Some(algorithm) } else { None }
            }
        }
    )*};
}

in_limit!(TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, WarmBucket);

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

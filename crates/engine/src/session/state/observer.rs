//! What a breaker or an adaptive limit waits to learn from a request that it has admitted.

use std::cell::Cell;

use limits::Millis;
use store::Admission;

use super::Check;

/// How far a request had come in its dealings with upstreams, so that only what follows is judged.
#[derive(Clone, Copy, Default)]
pub struct UpstreamMark {
    pub tries: usize,
    /// Stands for the upstream that the request had, or is zero.
    pub upstream: usize,
    pub in_error_page: bool,
}

/// A rule that is to learn from how the request's upstream answers.
pub struct UpstreamObserver<'r> {
    pub check: &'r Check<'r>,
    pub mark: UpstreamMark,
    /// When the last of a streamed request body came.
    pub uploaded: Cell<Option<Millis>>,
    /// Taken once the rule has been told of the answer.
    pub admission: Cell<Option<Admission>>,
}

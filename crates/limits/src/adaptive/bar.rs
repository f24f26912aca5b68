//! Whether a cut in the limit has met a queue.
//!
//! Without a queue, throughput falls with what is in flight. With one, it stays. The bar lies
//! between the two, and is set by the requests that were in flight at the cut.

use super::latencies::Latencies;

/// How far the bar lies from the first towards the second.
const HEIGHT: f32 = 0.4;

/// A throughput, as the quotient of two sums.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Bar {
    pub loads: f32,
    pub latencies: f32,
}

impl Bar {
    /// Adds a request that was admitted at `load`, before the cut to `limit`.
    pub fn with(self, limit: f32, latency: f32, load: f32) -> Self {
        let load = limit + HEIGHT * (load - limit);
        Self { loads: self.loads + load, latencies: self.latencies + latency }
    }

    /// Timeouts take as long after the cut as before, queue or no queue. So they lower the bar.
    pub fn with_failure(self, latency: f32) -> Self {
        Self { latencies: self.latencies + latency, ..self }
    }

    /// The mean latency of requests in flight is a horizon, in which quick answers hardly count.
    pub fn is_cleared_by(self, round: &Latencies) -> bool {
        round.load() / round.horizon() > self.loads / self.latencies
    }
}

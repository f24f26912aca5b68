//! Whether a cut in the limit has met a queue.
//!
//! Without a queue, throughput falls with what is in flight. With one, it stays. The threshold lies
//! between the two, and is set by the requests that were in flight at the cut.

use super::latencies::Latencies;

/// How far the threshold lies from the first towards the second.
const POSITION: f32 = 0.4;

/// A throughput, as the quotient of two sums.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Threshold {
    pub loads: f32,
    pub latencies: f32,
}

impl Threshold {
    /// Adds a request that was admitted at `load`, before the cut to `limit`.
    pub fn with(self, limit: f32, latency: f32, load: f32) -> Self {
        let load = limit + POSITION * (load - limit);
        Self { loads: self.loads + load, latencies: self.latencies + latency }
    }

    /// Adds a request that failed. Timeouts take as long after the cut as before, queue or no
    /// queue, so they lower the threshold.
    pub fn with_failure(self, latency: f32) -> Self {
        Self { latencies: self.latencies + latency, ..self }
    }

    /// Whether a round's throughput is above the threshold. It goes by the horizon, in which quick
    /// answers hardly count.
    pub fn is_cleared_by(self, round: &Latencies) -> bool {
        round.load() / round.horizon() > self.loads / self.latencies
    }
}

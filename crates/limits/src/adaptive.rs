//! The adaptive concurrency limit: the one that keeps a backend busy with a short queue.
//!
//! By Little's law, a backend that completes `throughput` requests a millisecond, each in
//! `baseline` when it has no queue, works on their product at once. The limit is a little more.
//!
//! Throughput shows only while the backend has a queue, and the baseline only while it has none.
//! So, as TCP BBR does, the limit dips now and then to empty the queue. A baseline taken only from
//! dips cannot drift up. None of this starts until a queue stands, so a backend that keeps up is
//! not limited. One that has merely turned slower looks the same, so the first cut is only by half.

mod gauge;
mod latencies;
mod threshold;
mod watch;

pub use gauge::Gauge;
use gauge::Mode;
use latencies::{Flow, Latencies};
use threshold::Threshold;
use watch::Streak;

use crate::Now;

/// The limit, over what the backend works on at once. Latency is then this many baselines.
const HEADROOM: f32 = 1.5;

/// The limit in a dip, over what the backend works on at once.
const DIP: f32 = 0.6;

/// One dip cuts what is in flight by at most this factor, in case the baseline is far too low.
const DEEPEST_CUT: f32 = 16.0;

/// A dip that leaves this much of the throughput has not emptied the queue.
const STILL_BUSY: f32 = 0.8;

/// The time between dips, over the length of one. They cost under 3% of the throughput.
const DIP_SPACING: f32 = 16.0;

/// Throughput that falls to this share calls for a dip at once.
const SLUMP: f32 = 0.72;

/// An answer that takes this many times as long as it should may have been in a queue.
const QUEUED: f32 = 2.0;

/// Halving leaves the backend at least this share of what it held.
const LEAST_LEFT: f32 = 0.25;

/// If halving shows no queue, this share of the latency is the baseline. So a queue that it missed
/// shows again once the load is back.
const DISCOUNT: f32 = 0.75;

/// From this share of `max`, that is what holds the load back.
const FULL: f32 = 0.9;

/// Within this many baselines there is no queue to speak of, and the limit grows by this factor.
const UNQUEUED: f32 = 1.2;

/// The bounds of an adaptive limit.
#[derive(Clone, Copy, Debug)]
pub struct Adaptive {
    pub min: u32,
    pub max: u32,
}

/// How the backend answered a request that held a slot.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Until the response's header.
    pub micros: u64,
    pub failed: bool,
    /// When it was admitted, itself included.
    pub in_flight: u32,
}

impl Adaptive {
    pub fn limit(&self, gauge: &Gauge, now: Now) -> u32 {
        let limit = match gauge.mode_at(now) {
            Mode::Watching(_) => return self.max,
            Mode::Halving { limit, .. }
            | Mode::Holding { limit, .. }
            | Mode::Dipping { limit, .. } => limit,
        };
        (limit.round() as u32).max(self.min).max(1).min(self.max)
    }

    pub fn record(&self, gauge: &mut Gauge, sample: Sample, now: Now) {
        let (latency, load) =
            (sample.micros.max(1) as f32 / 1000.0, sample.in_flight.max(1) as f32);
        // A quick failure would pass for spare capacity. A slow one is as telling as any answer.
        if sample.failed && (gauge.baseline == 0.0 || latency < QUEUED * gauge.baseline) {
            return;
        }
        let elapsed = gauge.advance(now);
        match gauge.mode {
            Mode::Watching(mut watch) => {
                watch.streak.lasted += if watch.streak.score > 0 { elapsed } else { 0.0 };
                watch.record(self, gauge, latency, load);
                gauge.mode = Mode::Watching(watch);
                if watch.streak.looks_queued() {
                    self.halve(gauge, watch.streak);
                }
            }
            Mode::Holding { limit, throughput, due } => {
                gauge.round.add(latency, load);
                gauge.mode = Mode::Holding { limit, throughput, due: due - elapsed };
                if let Some(round) = gauge.finish_round() {
                    self.hold(gauge, round, limit, throughput, due - elapsed);
                }
            }
            // One that was admitted before the cut has been in the queue.
            Mode::Halving { limit, threshold } if sample.in_flight > self.limit(gauge, now) => {
                let threshold = match sample.failed {
                    true => threshold.with_failure(latency),
                    false => threshold.with(limit, latency, load),
                };
                gauge.mode = Mode::Halving { limit, threshold };
                gauge.put_off_round();
            }
            Mode::Dipping { .. } if sample.in_flight > self.limit(gauge, now) => {
                gauge.put_off_round();
            }
            Mode::Halving { threshold, .. } => {
                gauge.round.add(latency, load);
                if let Some(round) = gauge.finish_round() {
                    self.end_halving(gauge, round, threshold);
                }
            }
            Mode::Dipping { limit, flow } => {
                gauge.round.add(latency, load);
                // A dip that proves too deep would waste capacity, and be slow to gather answers.
                let limit = limit.max(flow.limit_for(DIP * gauge.round.bounds(0.0).0));
                gauge.mode = Mode::Dipping { limit, flow };
                if let Some(round) = gauge.finish_round() {
                    self.end_dip(gauge, round, limit, flow);
                }
            }
        }
    }

    fn halve(&self, gauge: &mut Gauge, streak: Streak) {
        let Streak { count, lasted, latency, load, .. } = streak;
        let flow = Flow::new(load, latency, f32::from(count) / lasted);
        // Slots that linger do not give way, and the backend needs some beside them.
        let limit = self.bounded((load / 2.0).max(flow.limit_for(LEAST_LEFT * latency)).round());
        gauge.mode =
            Mode::Halving { limit, threshold: Threshold::default().with(limit, latency, load) };
        gauge.horizon = gauge.usual().max(gauge.round.horizon() / 2.0).max(latency / 2.0);
        gauge.variance = gauge.variance.max(gauge.round.variance());
        gauge.round = Latencies::default();
    }

    fn end_halving(&self, gauge: &mut Gauge, round: Latencies, threshold: Threshold) {
        if threshold.is_cleared_by(&round) {
            let (flow, most) = (round.flow(), round.mean() / QUEUED);
            // The backend works on `min` at once. A baseline that says less came from other
            // requests.
            let credible = flow.throughput * gauge.baseline >= self.min as f32;
            gauge.baseline = if credible { gauge.baseline.min(most) } else { most };
            // Most of this latency is the queue, but some may be slow requests not yet seen.
            gauge.horizon = (gauge.horizon * gauge.baseline).sqrt();
            return self.dip(gauge, flow, round.mean());
        }
        if self.is_full(2.0 * round.load()) {
            // Watching would only halve it again.
            gauge.learn(round.mean(), round.horizon(), 1.0);
            self.start_holding(gauge, round, self.max as f32, 2.0 * round.flow().throughput);
        } else {
            gauge.learn(DISCOUNT * round.mean(), DISCOUNT * round.horizon(), 1.0);
            gauge.mode = Mode::default();
        }
    }

    fn hold(&self, gauge: &mut Gauge, round: Latencies, limit: f32, throughput: f32, due: f32) {
        let (flow, headroom) = (round.flow(), gauge.headroom());
        let (fitting, slowdown) =
            (flow.limit_for(headroom * gauge.baseline), round.mean() / gauge.baseline);
        let slack = round.load() < limit / 2.0 && slowdown < headroom;
        // Fewer servers and slower ones look alike until the baseline is measured again.
        let doubt = 1.0 + round.error(gauge.variance);
        let steady = (SLUMP / doubt..headroom * doubt).contains(&(flow.throughput / throughput));
        if slack || slowdown < UNQUEUED {
            let least = limit + (UNQUEUED - 1.0) * (limit - flow.lingering);
            let limit = if slack { 2.0 * limit } else { fitting.min(2.0 * limit).max(least) };
            gauge.mode = match limit < self.max as f32 || self.is_full(round.load()) {
                true => Mode::Holding { limit: self.bounded(limit), throughput, due },
                false => Mode::default(),
            };
            gauge.round = Latencies::starting_in(gauge.horizon);
        } else if steady && due > 0.0 {
            let throughput = throughput.max(throughput.midpoint(flow.throughput));
            gauge.mode = Mode::Holding { limit: self.bounded(fitting), throughput, due };
        } else {
            self.dip(gauge, flow, round.mean());
        }
    }

    /// Lowers the limit to empty the queue. `latency` is the present one.
    fn dip(&self, gauge: &mut Gauge, flow: Flow, latency: f32) {
        let limit = flow.limit_for((DIP * gauge.baseline).max(latency / DEEPEST_CUT));
        gauge.mode = Mode::Dipping { limit: self.bounded(limit.round()), flow };
        gauge.round = Latencies::starting_in(gauge.horizon);
    }

    fn end_dip(&self, gauge: &mut Gauge, round: Latencies, limit: f32, before: Flow) {
        let expected = std::mem::replace(&mut gauge.baseline, round.mean());
        let confirmed = (1.0 / UNQUEUED..UNQUEUED).contains(&(round.mean() / expected));
        let still_busy = round.flow().throughput > STILL_BUSY * before.throughput;
        if still_busy && !confirmed && limit > self.bounded(0.0) {
            return self.dip(gauge, round.flow(), round.mean());
        }
        let limit = before.limit_for(gauge.headroom() * gauge.baseline);
        self.start_holding(gauge, round, limit, before.throughput);
    }

    /// Sets a limit until the next dip. `dip` is the round that gave the baseline.
    fn start_holding(&self, gauge: &mut Gauge, dip: Latencies, limit: f32, throughput: f32) {
        let due = DIP_SPACING * (dip.age() + 2.0 * gauge.horizon);
        gauge.mode = Mode::Holding { limit: self.bounded(limit), throughput, due };
        gauge.round = Latencies::starting_in(gauge.horizon);
    }

    fn is_full(&self, load: f32) -> bool {
        load >= FULL * self.max as f32
    }

    fn bounded(&self, limit: f32) -> f32 {
        limit.max(self.min.max(1) as f32).min(self.max as f32)
    }
}

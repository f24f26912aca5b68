//! The adaptive concurrency limit: the one that keeps a backend busy with a short queue.
//!
//! By Little's law, a backend that completes `throughput` requests a millisecond, each in
//! `baseline` when it has no queue, works on their product at once. The limit is a little more.
//!
//! Throughput shows only while the backend has a queue, and the baseline only while it has none.
//! So, as TCP BBR does, the limit dips now and then to empty the queue. A baseline taken only from
//! dips cannot drift up. None of this starts until a queue stands, so a backend that keeps up is
//! left alone.

mod gauge;
mod latencies;

pub use gauge::Gauge;
use gauge::{Mode, Watch};
use latencies::{Flow, Latencies};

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

/// A queue stands once this many answers in a row have taken [`QUEUED`] baselines. Slow endpoints
/// do not look like that, since quick answers come between theirs.
const STREAK: u16 = 40;
const QUEUED: f32 = 2.5;

/// Within this many baselines there is no queue to speak of, and the limit grows by this factor.
const UNQUEUED: f32 = 1.2;

/// The first baseline is the mean of this many answers, which come before any queue can.
const FIRST_ANSWERS: u32 = 8;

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
        let (Mode::Holding { limit, .. } | Mode::Dipping { limit, .. }) = gauge.mode_at(now) else {
            return self.max;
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
            Mode::Watching(watch) => self.watch(gauge, watch, latency, load, elapsed),
            Mode::Holding { limit, throughput, due } => {
                gauge.round.add(latency, load);
                gauge.mode = Mode::Holding { limit, throughput, due: due - elapsed };
                if let Some(round) = gauge.finish_round() {
                    self.hold(gauge, round, limit, throughput, due - elapsed);
                }
            }
            // One that was admitted before the dip has been in the queue.
            Mode::Dipping { .. } if sample.in_flight > self.limit(gauge, now) => {
                if gauge.round.count() == 0 {
                    gauge.round = Latencies::starting_in(gauge.horizon);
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

    fn watch(&self, gauge: &mut Gauge, mut watch: Watch, latency: f32, load: f32, elapsed: f32) {
        gauge.round.add(latency, load);
        if gauge.baseline == 0.0 {
            if gauge.round.count() >= FIRST_ANSWERS {
                let round = std::mem::take(&mut gauge.round);
                (gauge.baseline, gauge.horizon) = (round.mean(), round.horizon());
                watch.doubtful = round.load() > self.max as f32 / 2.0;
                gauge.mode = Mode::Watching(watch);
            }
            return;
        }

        let slowness = latency / (QUEUED * gauge.baseline * (1.0 + gauge.variance.sqrt()));
        if slowness > 1.0 && load > self.min as f32 {
            watch.lasted += if watch.streak > 0 { elapsed } else { 0.0 };
            watch.throughput += (load / latency - watch.throughput) / 8.0;
            watch.streak = watch.streak.saturating_add(1);
        } else {
            (watch.streak, watch.lasted, watch.quick_load) = (0, 0.0, load);
        }
        watch.overtaken |= latency < gauge.round.mean() / 2.0;
        gauge.mode = Mode::Watching(watch);
        // In a queue, latency grows with what is in flight. Otherwise a streak may well be chance.
        let grew = load > slowness.sqrt().max(UNQUEUED) * watch.quick_load;
        let streak = if grew { STREAK } else { 6 * STREAK };
        // The answers that a pause held up all come at once. A queue lasts.
        if watch.streak >= streak && watch.lasted >= (latency / 2.0).max(Latencies::SHORTEST) {
            // Most of this latency is the queue, but some may be slow requests not yet seen.
            gauge.horizon = (latency.max(gauge.round.horizon()) * gauge.baseline).sqrt();
            gauge.variance = gauge.variance.max(gauge.round.variance());
            let (latency, answers) =
                (load / watch.throughput, f32::from(watch.streak) / watch.lasted);
            return self.dip(gauge, Flow::new(load, latency, answers), latency);
        }

        let Some(round) = gauge.finish_round() else { return };
        gauge.mode = Mode::Watching(Watch { overtaken: false, ..watch });
        if watch.doubtful && round.load() > STILL_BUSY * self.max as f32 {
            self.dip(gauge, round.flow(), round.mean());
        } else if round.mean() < gauge.baseline
            || watch.overtaken
            || round.load() <= self.min as f32
        {
            // Only a round that a queue cannot explain may raise it.
            gauge.baseline += (round.mean() - gauge.baseline) / 4.0;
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
            gauge.mode = match limit < self.max as f32 {
                true => Mode::Holding { limit, throughput, due },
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

    /// `latency` is the present one.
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
        let limit = self.bounded(before.limit_for(gauge.headroom() * gauge.baseline));
        let due = DIP_SPACING * (round.age() + 2.0 * gauge.horizon);
        gauge.mode = Mode::Holding { limit, throughput: before.throughput, due };
        gauge.round = Latencies::starting_in(gauge.horizon);
    }

    fn bounded(&self, limit: f32) -> f32 {
        limit.max(self.min.max(1) as f32).min(self.max as f32)
    }
}

//! A round of a backend's answers, which lasts until its mean latency can be trusted.

use std::ops::Range;

const FEWEST: u32 = 32;

/// A round that has this many answers for each of up to so many slots is as precise as it will get.
const PLENTY: f32 = 200.0;
const PLENTY_SLOTS: f32 = 10.0;

/// The true mean very likely lies within this many standard errors.
const SURE: f32 = 3.0;

/// The most answers in a round. More terms would be lost in rounding a sum.
const MOST: u32 = 1 << 18;

/// If the answers account for such a share of what is in flight, the difference is noise.
const AGREEMENT: Range<f32> = 0.7..1.15;

/// Where the slots go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Flow {
    /// Answers a millisecond.
    pub throughput: f32,
    /// Slots of requests that have their answer: slow clients and long responses.
    pub lingering: f32,
}

impl Flow {
    /// By Little's law, the backend holds `latency` times the rate of `answers`. If that is less
    /// than `load`, the rest lingers. It is more when requests come in bursts, whose first find it
    /// empty.
    pub fn new(load: f32, latency: f32, answers: f32) -> Self {
        let measured = (answers * latency).min(2.0 * load);
        let at_backend = if AGREEMENT.contains(&(measured / load)) { load } else { measured };
        Self { throughput: at_backend / latency, lingering: (load - at_backend).max(0.0) }
    }

    /// The limit under which a request spends `latency` at the backend.
    pub fn limit_for(self, latency: f32) -> f32 {
        self.lingering + self.throughput * latency
    }
}

/// The sums over one round of answers. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Latencies {
    count: u32,
    /// Negative until the round starts.
    age: f32,
    sum: f32,
    sum_of_squares: f32,
    /// The sum of what was in flight as each was admitted.
    loads: f32,
}

impl Latencies {
    /// The shortest round. A shorter one would show the scheduler more than the backend.
    const SHORTEST: f32 = 50.0;

    /// A round that ignores the answers of the next `time`.
    pub fn starting_in(time: f32) -> Self {
        Self { age: -time, ..Self::default() }
    }

    pub fn pass(&mut self, time: f32) {
        self.age += time;
    }

    pub fn add(&mut self, latency: f32, load: f32) {
        if self.age >= 0.0 {
            self.count = self.count.saturating_add(1);
            self.sum += latency;
            self.sum_of_squares += latency * latency;
            self.loads += load;
        }
    }

    /// Whether the round has lasted that many horizons. Quick answers come first, and may be all
    /// that it has seen, so this and the next two also allow for what earlier rounds saw.
    pub fn outlasts(&self, horizons: f32, horizon: f32) -> bool {
        self.age >= (horizons * horizon.max(self.horizon())).max(Self::SHORTEST)
            || self.count >= MOST
    }

    pub fn is_within(&self, error: f32, variance: f32) -> bool {
        self.error(variance) <= error || self.count as f32 >= PLENTY * self.load().min(PLENTY_SLOTS)
    }

    /// What the true mean very likely lies between.
    pub fn bounds(&self, variance: f32) -> (f32, f32) {
        let margin = 1.0 + SURE * self.error(variance);
        (self.mean() / margin, self.mean() * margin)
    }

    /// The standard error of the mean, as a share of it.
    pub fn error(&self, variance: f32) -> f32 {
        let variance =
            if self.count < FEWEST { f32::INFINITY } else { variance.max(self.variance()) };
        (variance / self.count as f32).sqrt()
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn age(&self) -> f32 {
        self.age
    }

    pub fn mean(&self) -> f32 {
        self.sum / self.count as f32
    }

    /// The mean latency of the requests in flight at any moment, among which slow ones loom large.
    pub fn horizon(&self) -> f32 {
        if self.sum > 0.0 { self.sum_of_squares / self.sum } else { 0.0 }
    }

    /// Over the square of the mean: 0 if all took as long, and 1 for an exponential distribution.
    pub fn variance(&self) -> f32 {
        (self.horizon() / self.mean() - 1.0).max(0.0)
    }

    /// The mean number in flight.
    pub fn load(&self) -> f32 {
        self.loads / self.count as f32
    }

    /// Whether the rate of answers fits what was in flight.
    pub fn adds_up(&self) -> bool {
        AGREEMENT.contains(&(self.sum / self.age / self.load()))
    }

    pub fn flow(&self) -> Flow {
        Flow::new(self.load(), self.mean(), self.count as f32 / self.age)
    }

    pub fn pack(&self) -> (u32, [f32; 4]) {
        (self.count, [self.age, self.sum, self.sum_of_squares, self.loads])
    }

    pub fn unpack(count: u32, [age, sum, sum_of_squares, loads]: [f32; 4]) -> Self {
        Self { count, age, sum, sum_of_squares, loads }
    }
}

//! Detects a queue at the backend while the limit is `max`.

use super::{Adaptive, Gauge, QUEUED};

/// The first baseline is the mean of this many answers, which come before any queue can.
const FIRST_ANSWERS: u32 = 8;

/// One answer moves the baseline this share of the way.
const ANSWER_WEIGHT: f32 = 1.0 / 16.0;

/// It counts as at most this many times the usual. A baseline that an outlier raised would hide a
/// queue.
const OUTLIER: f32 = 8.0;

/// A round moves the baseline this share of the way.
const ROUND_WEIGHT: f32 = 1.0 / 4.0;

/// A slow answer adds this to a streak's score, and any other takes one off. Some skip the queue,
/// such as health checks, so it is enough that one in three is slow.
const GAIN: u8 = 2;

/// The score at which the backend seems to have a queue.
const QUEUED_SCORE: u8 = 40 * GAIN;

/// A queue that is gone within this many milliseconds needs no limit.
const BRIEFEST: f32 = 200.0;

/// A queue evens latencies out. If one answer in three waits in it, their variance is this.
const QUEUED_VARIANCE: f32 = GAIN as f32;

/// With `max` all but reached, an answer is slow from this share of the mean. Requests are refused
/// anyway, and the baseline may itself include a queue.
const SLOW_WHEN_FULL: f32 = 0.5;

/// A streak's latency and load are those of about this many of its latest slow answers.
const LATEST: u16 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Watch {
    pub streak: Streak,
    /// The first answers are those of the quickest requests. Slower ones that were admitted with up
    /// to this many in flight have yet to show in the baseline.
    pub stragglers: u8,
}

/// A run of answers in which slow ones have kept the score above zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Streak {
    pub score: u8,
    pub count: u16,
    pub lasted: f32,
    pub latency: f32,
    pub load: f32,
}

impl Streak {
    fn extend(&mut self, latency: f32, load: f32) {
        self.score = self.score.saturating_add(GAIN).min(QUEUED_SCORE);
        self.count = self.count.saturating_add(1);
        let among = f32::from(self.count.min(LATEST));
        self.latency += (latency - self.latency) / among;
        self.load += (load - self.load) / among;
    }

    /// Whether the streak shows a queue. Answers that a pause held up all come at once, but a queue
    /// lasts.
    pub fn looks_queued(&self) -> bool {
        self.score == QUEUED_SCORE && self.lasted >= self.latency.max(BRIEFEST)
    }
}

impl Watch {
    pub fn record(&mut self, rule: &Adaptive, gauge: &mut Gauge, latency: f32, load: f32) {
        gauge.round.add(latency, load);
        if gauge.baseline == 0.0 {
            return self.take_first_baseline(gauge);
        }
        self.follow_streak(rule, gauge, latency, load);
        self.follow_baseline(rule, gauge, latency, load);
    }

    fn take_first_baseline(&mut self, gauge: &mut Gauge) {
        if gauge.round.count() >= FIRST_ANSWERS {
            let round = std::mem::take(&mut gauge.round);
            gauge.learn(round.mean(), round.horizon(), 1.0);
            gauge.horizon = round.horizon();
            self.stragglers = (2.0 * round.load()) as u8;
        }
    }

    fn follow_streak(&mut self, rule: &Adaptive, gauge: &Gauge, latency: f32, load: f32) {
        let slow = match rule.is_full(load) {
            true => SLOW_WHEN_FULL * gauge.baseline.min(gauge.round.mean()),
            false => QUEUED * gauge.usual(),
        };
        if latency > slow && load > rule.min as f32 {
            self.streak.extend(latency, load);
        } else if self.streak.score > 1 {
            self.streak.score -= 1;
        } else {
            self.streak = Streak::default();
        }
    }

    /// Updates the baseline. Only what a queue cannot explain may raise it, or it would creep up
    /// with the queue.
    fn follow_baseline(&mut self, rule: &Adaptive, gauge: &mut Gauge, latency: f32, load: f32) {
        if load <= f32::from(self.stragglers) {
            gauge.learn(latency, latency, ANSWER_WEIGHT);
        } else if load <= rule.min as f32 {
            let latency = latency.min(OUTLIER * gauge.usual());
            gauge.learn(latency, latency, ANSWER_WEIGHT);
        }
        let Some(round) = gauge.finish_round() else { return };
        self.stragglers = if round.adds_up() { 0 } else { self.stragglers.saturating_sub(1) };
        let unqueued = self.streak.score < QUEUED_SCORE / 2 && round.variance() > QUEUED_VARIANCE;
        if unqueued || round.horizon() < gauge.usual() {
            gauge.learn(round.mean(), round.horizon(), ROUND_WEIGHT);
        }
    }
}

//! What an adaptive limit knows of one key's backend, and how it is stored.

use super::latencies::{Flow, Latencies};
use super::threshold::Threshold;
use super::watch::{Streak, Watch};
use super::{DIP_SPACING, HEADROOM};
use crate::algorithm::{STEADY_BITS, low};
use crate::{Millis, Now, Packed, Standing, Stored};

/// A key is forgotten after this many [silences](Gauge::silence).
const SILENCES_KEPT: f32 = 32.0;

/// A silence is this many milliseconds and this many horizons.
const SILENCE: f32 = 1000.0;
const SILENT_HORIZONS: f32 = 8.0;

/// The standard error of the mean that ends a round, as a share of the mean. A rough one can tell
/// whether there is a queue, though not how long.
const PRECISE: f32 = 0.07;
const ROUGH: f32 = 0.2;

/// Answers that waited in one queue take alike, though their mean is no surer for it.
const HIDDEN_VARIANCE: f32 = 4.0;

/// A latency that is surely this many times the aim ends a round early.
const FAR_OFF: f32 = 1.5;

/// Answers that come in batches give no sure rate in under this many horizons.
const BATCHED_HORIZONS: f32 = 3.0;

/// The share of one round's horizon and variance that the next keeps, at least.
const MEMORY: f32 = 0.5;

/// The widths of the counts that share a word. Each stops at its most.
const COUNT_BITS: [u32; 4] = [19, 14, 7, 8];

/// One key of an [`Adaptive`](super::Adaptive) limit. The default has seen nothing, and allows
/// `max`. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauge {
    pub(super) mode: Mode,
    /// Zero until the first answers are in.
    pub(super) baseline: f32,
    /// The [`Latencies::horizon`] and [`Latencies::variance`] of recent rounds.
    pub(super) horizon: f32,
    pub(super) variance: f32,
    pub(super) round: Latencies,
    /// When the last answer came.
    last_answer: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    /// The limit is `max`.
    Watching(Watch),
    /// To see whether there is a queue at all.
    Halving { limit: f32, threshold: Threshold },
    /// `throughput` is the best since the last dip, and the next is `due` in so long.
    Holding { limit: f32, throughput: f32, due: f32 },
    /// `flow` is that from before the dip.
    Dipping { limit: f32, flow: Flow },
}

impl Default for Mode {
    fn default() -> Self {
        Self::Watching(Watch::default())
    }
}

impl Gauge {
    /// How long until it is as good as the default.
    pub fn empty_in(&self, now: Now) -> Millis {
        if *self == Self::default() {
            return 0;
        }
        let kept = (SILENCES_KEPT * self.silence()) as Millis;
        self.last_answer.saturating_add(kept).saturating_sub(now.steady)
    }

    /// Latencies that vary make every measure less sure, and hide a longer queue in their own tail.
    pub(super) fn headroom(&self) -> f32 {
        HEADROOM + self.variance.min(1.0) / 2.0
    }

    /// The horizon without a queue: what slow endpoints take, however many quick answers there are.
    pub(super) fn usual(&self) -> f32 {
        self.baseline * (1.0 + self.variance)
    }

    /// Blends answers that met no queue into the baseline and the variance.
    pub(super) fn learn(&mut self, mean: f32, horizon: f32, weight: f32) {
        let (kept, added) = ((1.0 - weight) * self.baseline, weight * mean);
        let usual = (kept * self.usual() + added * horizon) / (kept + added);
        self.baseline = kept + added;
        self.variance = (usual / self.baseline - 1.0).max(0.0);
    }

    /// A gap between answers that a busy backend does not leave.
    fn silence(&self) -> f32 {
        SILENCE + SILENT_HORIZONS * self.horizon.max(self.round.horizon())
    }

    /// The limit doubles with each silence. The load has gone, or else long responses hold every
    /// slot, and nothing could be learned until they end.
    pub(super) fn mode_at(&self, now: Now) -> Mode {
        let silences =
            (now.steady.saturating_sub(self.last_answer) as f32 / self.silence()).floor();
        if silences < 1.0 {
            return self.mode;
        }
        let growth = silences.min(SILENCES_KEPT).exp2();
        match self.mode {
            Mode::Holding { limit, throughput, .. }
            | Mode::Dipping { limit, flow: Flow { throughput, .. } } => {
                let due = DIP_SPACING * self.silence();
                Mode::Holding { limit: limit * growth, throughput, due }
            }
            Mode::Halving { limit, threshold } => {
                Mode::Halving { limit: limit * growth, threshold }
            }
            mode @ Mode::Watching(_) => mode,
        }
    }

    /// Moves on to an answer at `now`, and gives the time since the last.
    pub(super) fn advance(&mut self, now: Now) -> f32 {
        if self.empty_in(now) == 0 {
            *self = Self { last_answer: now.steady, ..Self::default() };
        }
        let elapsed = now.steady.saturating_sub(self.last_answer) as f32;
        (self.mode, self.last_answer) = (self.mode_at(now), self.last_answer.max(now.steady));
        self.round.pass(elapsed);
        elapsed
    }

    /// Starts a round that has no answers yet a horizon from now.
    pub(super) fn put_off_round(&mut self) {
        if self.round.count() == 0 {
            self.round = Latencies::starting_in(self.horizon);
        }
    }

    pub(super) fn finish_round(&mut self) -> Option<Latencies> {
        let holding = matches!(self.mode, Mode::Holding { .. });
        let (least, most) = self.round.bounds(self.variance);
        let aim = self.headroom() * self.baseline;
        let far_off = holding && (least > FAR_OFF * aim || most < aim);
        let (enough, horizons) = match self.mode {
            Mode::Watching(_) => (self.round.is_within(ROUGH, 0.0), 1.0),
            Mode::Halving { .. } => (self.round.is_within(ROUGH, HIDDEN_VARIANCE), 1.0),
            Mode::Holding { .. } | Mode::Dipping { .. } => (
                far_off || self.round.is_within(PRECISE, self.variance),
                if self.round.adds_up() { 1.0 } else { BATCHED_HORIZONS },
            ),
        };
        (enough && self.round.outlasts(horizons, self.horizon)).then(|| {
            self.horizon = self.round.horizon().max(MEMORY * self.horizon);
            // A queue evens latencies out.
            if matches!(self.mode, Mode::Halving { .. } | Mode::Dipping { .. }) {
                self.variance = self.round.variance().max(MEMORY * self.variance);
            }
            std::mem::take(&mut self.round)
        })
    }
}

impl Stored for Gauge {
    const WIDE: bool = true;

    fn standing(self, now: Now) -> Standing {
        // Forgetting a limit that is in force would let traffic at an overloaded backend.
        let used = if matches!(self.mode, Mode::Watching(_)) { 1 } else { u32::MAX.into() };
        Standing::until(used, now.steady.saturating_add(self.empty_in(now)), now)
    }

    fn pack(&self) -> Packed {
        let (tag, [x, y, z]) = match self.mode {
            Mode::Watching(Watch { streak, .. }) => {
                (0, [streak.lasted, streak.latency, streak.load])
            }
            Mode::Holding { limit, throughput, due } => (1, [limit, throughput, due]),
            Mode::Dipping { limit, flow } => (2, [limit, flow.throughput, flow.lingering]),
            Mode::Halving { limit, threshold } => {
                (3, [limit, threshold.loads, threshold.latencies])
            }
        };
        let Watch { streak, stragglers } = match self.mode {
            Mode::Watching(watch) => watch,
            _ => Watch::default(),
        };
        let pair = |low: f32, high: f32| u64::from(low.to_bits()) | u64::from(high.to_bits()) << 32;
        let (count, [a, b, c, d]) = self.round.pack();
        let counts = [count, streak.count.into(), streak.score.into(), stragglers.into()];
        let counts = COUNT_BITS.iter().zip(counts).rfold(0, |word, (&bits, count)| {
            word << bits | u64::from(count).min(low(u64::MAX, bits))
        });
        [
            pair(x, y),
            pair(z, a),
            self.last_answer | tag << STEADY_BITS,
            pair(b, c),
            pair(d, self.variance),
            counts,
            pair(self.baseline, self.horizon),
        ]
    }

    fn unpack([xy, za, last_answer, bc, dv, mut counts, times]: Packed) -> Self {
        let float = |bits| Some(f32::from_bits(bits)).filter(|it| it.is_finite()).unwrap_or(0.0);
        let [[x, y], [z, a], [b, c], [d, variance], [baseline, horizon]] =
            [xy, za, bc, dv, times].map(|word| [word as u32, (word >> 32) as u32].map(float));
        let [answers, count, score, stragglers] = COUNT_BITS.map(|bits| {
            let count = low(counts, bits);
            counts >>= bits;
            count
        });
        let mode = match low(last_answer >> STEADY_BITS, 2) {
            1 => Mode::Holding { limit: x, throughput: y, due: z },
            2 => Mode::Dipping { limit: x, flow: Flow { throughput: y, lingering: z } },
            3 => Mode::Halving { limit: x, threshold: Threshold { loads: y, latencies: z } },
            _ => {
                let (score, count, stragglers) = (score as u8, count as u16, stragglers as u8);
                let streak = Streak { score, count, lasted: x, latency: y, load: z };
                Mode::Watching(Watch { streak, stragglers })
            }
        };
        let round = Latencies::unpack(answers as u32, [a, b, c, d]);
        Self {
            mode,
            baseline,
            horizon,
            variance,
            round,
            last_answer: low(last_answer, STEADY_BITS),
        }
    }
}

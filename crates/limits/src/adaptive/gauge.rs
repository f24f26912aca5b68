//! What an adaptive limit knows of one key's backend, and how it is stored.

use super::latencies::{Flow, Latencies};
use super::{DIP_SPACING, HEADROOM};
use crate::algorithm::{STEADY_BITS, low};
use crate::{Millis, Now, Packed, Standing, Stored};

/// A key is forgotten after this many [silences](Gauge::silence).
const SILENCES_KEPT: f32 = 32.0;

/// One key of an [`Adaptive`](super::Adaptive) limit. The default has seen nothing, and allows `max`.
/// Times are in milliseconds.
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
    heard: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    /// The limit is `max`.
    Watching(Watch),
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Watch {
    /// Slow answers in a row, and the time since the first of them.
    pub(super) streak: u16,
    pub(super) lasted: f32,
    /// What the latest of them suggest.
    pub(super) throughput: f32,
    /// What was in flight with the last quick answer.
    pub(super) quick_load: f32,
    /// An answer in this round took under half the mean, which a standing queue would not allow.
    pub(super) overtaken: bool,
    /// The baseline was taken under load, and may include a queue.
    pub(super) doubtful: bool,
}

impl Gauge {
    /// How long until it is as good as the default.
    pub fn empty_in(&self, now: Now) -> Millis {
        if *self == Self::default() {
            return 0;
        }
        let kept = (SILENCES_KEPT * self.silence()) as Millis;
        self.heard.saturating_add(kept).saturating_sub(now.steady)
    }

    /// Latencies that vary make every measure less sure, and hide a longer queue in their own tail.
    pub(super) fn headroom(&self) -> f32 {
        HEADROOM + self.variance.min(1.0) / 2.0
    }

    /// A gap between answers that a busy backend does not leave.
    fn silence(&self) -> f32 {
        1000.0 + 8.0 * self.horizon.max(self.round.horizon())
    }

    /// The limit doubles with each silence. The load has gone, or else long responses hold every
    /// slot, and nothing could be learned until they end.
    pub(super) fn mode_at(&self, now: Now) -> Mode {
        let silences = (now.steady.saturating_sub(self.heard) as f32 / self.silence()).floor();
        match self.mode {
            Mode::Holding { limit, throughput, .. }
            | Mode::Dipping { limit, flow: Flow { throughput, .. } }
                if silences >= 1.0 =>
            {
                let limit = limit * silences.min(SILENCES_KEPT).exp2();
                Mode::Holding { limit, throughput, due: DIP_SPACING * self.silence() }
            }
            mode => mode,
        }
    }

    /// Moves on to an answer at `now`, and gives the time since the last.
    pub(super) fn advance(&mut self, now: Now) -> f32 {
        if self.empty_in(now) == 0 {
            *self = Self { heard: now.steady, ..Self::default() };
        }
        let elapsed = now.steady.saturating_sub(self.heard) as f32;
        (self.mode, self.heard) = (self.mode_at(now), self.heard.max(now.steady));
        self.round.pass(elapsed);
        elapsed
    }

    pub(super) fn finish_round(&mut self) -> Option<Latencies> {
        let holding = matches!(self.mode, Mode::Holding { .. });
        let (least, most) = self.round.bounds(self.variance);
        let aim = self.headroom() * self.baseline;
        let far_off = holding && (least > 1.5 * aim || most < aim);
        let enough = far_off || self.round.is_precise(self.variance);
        // Over one horizon, answers that come in batches give no sure rate.
        let watching = matches!(self.mode, Mode::Watching(_));
        let horizons = if watching || self.round.adds_up() { 1.0 } else { 3.0 };
        (enough && self.round.outlasts(horizons, self.horizon)).then(|| {
            self.horizon = self.round.horizon().max(self.horizon / 2.0);
            // A queue evens latencies out.
            if !holding {
                self.variance = self.round.variance().max(self.variance / 2.0);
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
        let (tag, streak, [x, y, z]) = match self.mode {
            Mode::Watching(watch) => (
                u64::from(watch.doubtful) << 2 | u64::from(watch.overtaken) << 3,
                watch.streak,
                [watch.lasted, watch.throughput, watch.quick_load],
            ),
            Mode::Holding { limit, throughput, due } => (1, 0, [limit, throughput, due]),
            Mode::Dipping { limit, flow } => (2, 0, [limit, flow.throughput, flow.lingering]),
        };
        let pair = |low: f32, high: f32| u64::from(low.to_bits()) | u64::from(high.to_bits()) << 32;
        let (count, [a, b, c, d]) = self.round.pack();
        let (heard, counts) =
            (self.heard | tag << STEADY_BITS, u64::from(count) | u64::from(streak) << 32);
        [
            pair(x, y),
            pair(z, a),
            heard,
            pair(b, c),
            pair(d, self.variance),
            counts,
            pair(self.baseline, self.horizon),
        ]
    }

    fn unpack([xy, za, heard, bc, dv, counts, times]: Packed) -> Self {
        let float = |bits| Some(f32::from_bits(bits)).filter(|it| it.is_finite()).unwrap_or(0.0);
        let [[x, y], [z, a], [b, c], [d, variance], [baseline, horizon]] =
            [xy, za, bc, dv, times].map(|word| [word as u32, (word >> 32) as u32].map(float));
        let flags = heard >> STEADY_BITS;
        let mode = match low(flags, 2) {
            1 => Mode::Holding { limit: x, throughput: y, due: z },
            2 => Mode::Dipping { limit: x, flow: Flow { throughput: y, lingering: z } },
            _ => Mode::Watching(Watch {
                streak: (counts >> 32) as u16,
                lasted: x,
                quick_load: z,
                throughput: y,
                doubtful: flags >> 2 & 1 == 1,
                overtaken: flags >> 3 & 1 == 1,
            }),
        };
        let round = Latencies::unpack(counts as u32, [a, b, c, d]);
        Self { mode, baseline, horizon, variance, round, heard: low(heard, STEADY_BITS) }
    }
}

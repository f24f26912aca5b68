//! The circuit breaker: it refuses while a backend fails, and then lets one probe through.

use crate::algorithm::{STEADY_BITS, low};
use crate::number::split_digits;
use crate::{Millis, Now, Packed, Standing, Stored};

/// Answers are counted for each fifth of the window, and leave it a fifth at a time.
const SLICES: usize = 5;

/// The width of each of a slice's three counts.
const ANSWER_BITS: u32 = 21;

/// How long a circuit remembers a trip, so as to ignore the requests that hung before it.
const MEMORY: Millis = 3_600_000;

/// The wait that is quoted while a probe is out.
const PROBE_WAIT: Millis = 1000;

/// A share above none and up to all, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ratio(u64);

impl Ratio {
    const ALL: u64 = 1_000_000;
    pub const HALF: Self = Self(Self::ALL / 2);

    /// Reads `50%`, `0.1%` or `0.5`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let (text, unit) =
            text.strip_suffix(b"%").map_or((text, Self::ALL), |it| (it, Self::ALL / 100));
        let (whole, fraction) = match split_digits(text) {
            (whole, []) => (whole?, 0),
            (whole, [b'.', digits @ ..]) => {
                let (Some(fraction), []) = split_digits(digits) else { return None };
                let scale = 10u64.checked_pow(digits.len() as u32).filter(|it| *it <= unit)?;
                (whole.unwrap_or(0), fraction * (unit / scale))
            }
            _ => return None,
        };
        let share = whole.checked_mul(unit)?.checked_add(fraction)?;
        (1..=Self::ALL).contains(&share).then_some(Self(share))
    }

    fn is_reached(self, part: u64, whole: u64) -> bool {
        part * Self::ALL >= whole * self.0
    }
}

/// A breaker's settings.
#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub error_ratio: Ratio,
    /// The share of slow answers that opens it, and the time beyond which an answer is slow.
    pub slow: Option<(Ratio, Millis)>,
    /// At most [`Breaker::MAX_MIN_REQUESTS`].
    pub min_requests: u32,
    pub window: Millis,
    pub open: Millis,
}

/// One key of a [`Breaker`]. The default is closed, and has seen nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Circuit {
    state: State,
    /// When it last opened or closed. A request admitted before then says nothing of the present.
    since: Millis,
    /// When it last changed.
    changed: Millis,
    /// It matters for 2 to this power of milliseconds after that: there is room for no more.
    lifetime: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Latest first, from the slice that holds `changed`.
    Closed([Answers; SLICES]),
    Open(Option<Probe>),
}

impl Default for State {
    fn default() -> Self {
        Self::Closed(Default::default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The ticket of the process that has it.
    pub owner: u32,
    pub admitted: Millis,
}

/// What a circuit would do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    Pass,
    Probe,
    Refuse { wait: Millis },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Closed,
    Open,
    /// A probe is out, or the next request will be one.
    Probing,
}

/// How the backend answered an admitted request.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub failed: bool,
    pub millis: Millis,
    pub probe: bool,
    /// The steady time that [`Breaker::admit`] was given.
    pub admitted: Millis,
}

/// What an outcome did to a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Tripped,
    /// The probe failed.
    Reopened,
    Closed,
}

impl Breaker {
    /// The largest `min_requests`. A full slice is halved, so a window can be relied on to hold
    /// only this many.
    pub const MAX_MIN_REQUESTS: u32 = 1_000_000;

    pub fn judge(&self, circuit: &Circuit, now: Now) -> Passage {
        let left = |from: Millis, length: Millis| (from + length).saturating_sub(now.steady);
        let wait = match circuit.state {
            State::Closed(_) => return Passage::Pass,
            State::Open(None) => left(circuit.since, self.open),
            // A probe that hangs is joined by another.
            State::Open(Some(probe)) => left(probe.admitted, self.probe_timeout()).min(PROBE_WAIT),
        };
        if wait == 0 { Passage::Probe } else { Passage::Refuse { wait } }
    }

    /// As [`Breaker::judge`], and takes the probe if that is the answer. Nothing else changes it.
    pub fn admit(&self, circuit: &mut Circuit, owner: u32, now: Now) -> Passage {
        let passage = self.judge(circuit, now);
        if passage == Passage::Probe {
            circuit.state = State::Open(Some(Probe { owner, admitted: now.steady }));
            circuit.keep_for(self.probe_timeout() + MEMORY, now);
        }
        passage
    }

    pub fn phase(&self, circuit: &Circuit, now: Now) -> Phase {
        match (self.judge(circuit, now), circuit.probe()) {
            (Passage::Pass, _) => Phase::Closed,
            (Passage::Refuse { .. }, None) => Phase::Open,
            _ => Phase::Probing,
        }
    }

    pub fn is_slow(&self, millis: Millis) -> bool {
        self.slow.is_some_and(|(_, limit)| millis > limit)
    }

    pub fn record(
        &self,
        circuit: &mut Circuit,
        outcome: Observation,
        now: Now,
    ) -> Option<Transition> {
        if outcome.admitted < circuit.since {
            return None;
        }
        let slow = self.is_slow(outcome.millis);
        let transition = match circuit.state {
            State::Closed(slices) => {
                let begun =
                    self.slice_of(now.steady).saturating_sub(self.slice_of(circuit.changed));
                let answer = Answers { all: 1, failed: outcome.failed.into(), slow: slow.into() };
                let slices = Answers::added(slices, begun as usize, answer);
                circuit.state = State::Closed(slices);
                let remembered = circuit.tripped_lately(now);
                circuit.keep_for(self.window.max(if remembered { MEMORY } else { 0 }), now);
                self.trips(slices).then_some(Transition::Tripped)?
            }
            State::Open(_) if !outcome.probe => return None,
            // Even a probe that was given up on counts, or a backend slower than the timeout
            // could never close the circuit.
            State::Open(_) if !outcome.failed && !slow => Transition::Closed,
            State::Open(probe) => {
                (probe?.admitted == outcome.admitted).then_some(Transition::Reopened)?
            }
        };
        circuit.state =
            if transition == Transition::Closed { State::default() } else { State::Open(None) };
        circuit.since = now.steady;
        circuit.keep_for(self.open + MEMORY, now);
        Some(transition)
    }

    fn trips(&self, slices: [Answers; SLICES]) -> bool {
        let Answers { all, failed, slow } =
            slices.into_iter().fold(Answers::default(), Answers::plus);
        all >= self.min_requests.into()
            && (self.error_ratio.is_reached(failed, all)
                || self.slow.is_some_and(|(ratio, _)| ratio.is_reached(slow, all)))
    }

    fn probe_timeout(&self) -> Millis {
        self.open.max(self.window)
    }

    fn slice_of(&self, time: Millis) -> u64 {
        time * SLICES as u64 / self.window.max(1)
    }
}

impl Circuit {
    pub fn probe(&self) -> Option<Probe> {
        match self.state {
            State::Open(probe) => probe,
            State::Closed(_) => None,
        }
    }

    /// Makes the next request the probe, unless another has taken this one's place already.
    pub fn abandon_probe(&mut self, probe: Probe) {
        if self.probe() == Some(probe) {
            self.state = State::Open(None);
        }
    }

    /// How long until the circuit can be forgotten.
    pub fn empty_in(&self, now: Now) -> Millis {
        (self.changed + (1 << self.lifetime) - 1).saturating_sub(now.steady)
    }

    fn tripped_lately(&self, now: Now) -> bool {
        self.since > 0 && now.steady < self.since + MEMORY
    }

    fn keep_for(&mut self, time: Millis, now: Now) {
        self.changed = self.changed.max(now.steady);
        self.lifetime = time.max(1).ilog2() + 1;
    }
}

impl Stored for Circuit {
    const WIDE: bool = true;

    fn standing(self, now: Now) -> Standing {
        // Forgetting an open circuit would let traffic at a failing backend.
        let used = if matches!(self.state, State::Open(_)) { u32::MAX.into() } else { 1 };
        Standing::until(used, now.steady + self.empty_in(now), now)
    }

    fn pack(&self) -> Packed {
        let (tag, [a, b, c, d, e]) = match self.state {
            State::Closed(slices) => (0, slices.map(Answers::pack)),
            State::Open(None) => (1, [0; SLICES]),
            State::Open(Some(probe)) => (2, [probe.owner.into(), probe.admitted, 0, 0, 0]),
        };
        let changed = self.changed | u64::from(self.lifetime) << STEADY_BITS;
        [a, b, self.since | tag << STEADY_BITS, c, d, changed, e]
    }

    fn unpack([a, b, since, c, d, changed, e]: Packed) -> Self {
        let state = match low(since >> STEADY_BITS, 2) {
            1 => State::Open(None),
            2 => State::Open(Some(Probe { owner: a as u32, admitted: low(b, STEADY_BITS) })),
            _ => State::Closed([a, b, c, d, e].map(Answers::unpack)),
        };
        Self {
            state,
            since: low(since, STEADY_BITS),
            changed: low(changed, STEADY_BITS),
            lifetime: low(changed >> STEADY_BITS, 6) as u32,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Answers {
    all: u64,
    failed: u64,
    slow: u64,
}

impl Answers {
    /// The slices once `begun` more have begun, with an answer in the latest.
    fn added(mut slices: [Self; SLICES], begun: usize, answer: Self) -> [Self; SLICES] {
        slices.rotate_right(begun.min(SLICES));
        slices.iter_mut().take(begun).for_each(|slice| *slice = Self::default());
        slices[0] = slices[0].plus(answer);
        if slices[0].all >> ANSWER_BITS == 0 { slices } else { slices.map(Self::halved) }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            all: self.all + other.all,
            failed: self.failed + other.failed,
            slow: self.slow + other.slow,
        }
    }

    fn halved(self) -> Self {
        Self { all: self.all / 2, failed: self.failed / 2, slow: self.slow / 2 }
    }

    fn pack(self) -> u64 {
        self.all | self.failed << ANSWER_BITS | self.slow << (2 * ANSWER_BITS)
    }

    fn unpack(word: u64) -> Self {
        let [all, failed, slow] = [0, 1, 2].map(|at| low(word >> (at * ANSWER_BITS), ANSWER_BITS));
        Self { all, failed: failed.min(all), slow: slow.min(all) }
    }
}

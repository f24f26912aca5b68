//! The keys that a rule has refused most, in the head of its panel.
//!
//! This is the Space-Saving algorithm: a newcomer takes the lightest seat and inherits its weight,
//! so a key with over one in [`SEATS`] of the refusals always keeps one. What is reported is only
//! what a key did while seated, and so is never too much.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use limits::{Millis, Now};

use crate::{Fingerprint, Label, Panel};

const SEATS: usize = 30;
const LABEL_WORDS: usize = 26;

/// A key that has not been refused for this long is not reported.
const MEMORY: Millis = 600_000;

/// An idle seat loses half its weight in this time, so that a past flood hides no present one.
const HALF_LIFE: Millis = 10_000;

/// A worker that has held the lock for this long has died.
const ABANDONED: Millis = 1000;

/// After each key, apart so that they are quick to search, comes the rest of each seat.
type Seat = [AtomicU64; 5 + LABEL_WORDS];

pub struct Offender {
    pub key: Fingerprint,
    /// See [`Naming::name`](crate::Naming::name).
    pub name: u64,
    pub label: Label,
    pub refused: u64,
}

impl Panel {
    fn seats(&self) -> Option<(&AtomicU64, &[AtomicU64; SEATS], &[Seat])> {
        let (keys, rest) = self.head().split_first_chunk()?;
        let (lock, seats) = rest.split_first()?;
        Some((lock, keys, seats.as_chunks().0))
    }

    /// Counts a refusal. `describe` gives the name and label of a key that is new here.
    pub fn note_refusal(
        &self,
        key: Fingerprint,
        now: Now,
        describe: impl FnOnce() -> Option<(u64, Label)>,
    ) -> Option<()> {
        let (lock, keys, seats) = self.seats()?;
        let seated = || {
            let at = keys.iter().position(|seated| seated.load(Relaxed) == key.0)?;
            let [count, last, ..] = seats.get(at)?;
            (now.steady.saturating_sub(last.load(Relaxed)) < MEMORY).then_some(())?;
            count.fetch_add(1, Relaxed);
            last.store(now.steady, Relaxed);
            Some(())
        };
        if seated().is_some() {
            return Some(());
        }

        let (name, label) = describe()?;
        let held = lock.load(Relaxed);
        (held == 0 || held + ABANDONED < now.steady).then_some(())?;
        lock.compare_exchange(held, now.steady.max(1), Acquire, Relaxed).ok()?;
        let weight = |(seated, [count, last, inherited, ..]): &(&AtomicU64, &Seat)| {
            let halvings = now.steady.saturating_sub(last.load(Relaxed)) / HALF_LIFE;
            let weight = count.load(Relaxed) + inherited.load(Relaxed);
            (seated.load(Relaxed) != key.0, weight.unbounded_shr(halvings.min(64) as u32))
        };
        if seated().is_none()
            && let Some(lightest) = keys.iter().zip(seats).min_by_key(weight)
        {
            let (seated, seat) = lightest;
            let words = label
                .bytes
                .chunks(8)
                .map(|chunk| chunk.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)));
            let shape = (label.bytes.len() as u64) << 1 | u64::from(label.masked);
            let fields = [1, now.steady, weight(&lightest).1, name, shape];
            seated.store(0, Release);
            seat.iter()
                .zip(fields.into_iter().chain(words))
                .for_each(|(to, it)| to.store(it, Relaxed));
            seated.store(key.0, Release);
        }
        lock.store(0, Release);
        Some(())
    }

    /// Most refused first.
    pub fn offenders(&self, now: Now) -> Vec<Offender> {
        let Some((_, keys, seats)) = self.seats() else { return Vec::new() };
        let read = |(seated, seat): (&AtomicU64, &Seat)| {
            let key = seated.load(Acquire);
            let [refused, last, _, name, shape, words @ ..] =
                seat.each_ref().map(|it| it.load(Acquire));
            let is_whole = key != 0 && seated.load(Acquire) == key;
            (is_whole && now.steady.saturating_sub(last) < MEMORY).then_some(())?;
            let bytes = words.map(u64::to_le_bytes);
            let bytes = bytes.as_flattened().get(..shape as usize >> 1)?.to_vec();
            let label = Label { bytes, masked: shape & 1 == 1 };
            Some(Offender { key: Fingerprint(key), name, label, refused })
        };
        let mut offenders: Vec<_> = keys.iter().zip(seats).filter_map(read).collect();
        offenders.sort_by_key(|offender| std::cmp::Reverse(offender.refused));
        offenders
    }
}

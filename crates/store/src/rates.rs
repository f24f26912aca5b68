//! A claim on a rate: one of the algorithms, on the key's cell.

use std::num::NonZeroU64;

use limits::{Algorithm, Kind, Lease, Millis, Now, Stored, TokenBucket, Usage, with_algorithm};

use crate::bucket::{Cell, Entry};
use crate::chain::Chain;
use crate::placement::Placement;
use crate::tag::is_heavy;
use crate::{Claim, Fingerprint, Measure, Verdict, Zone};

#[inline(always)]
pub(crate) fn settle<A: Algorithm>(rule: &A, cell: Option<Cell<'_>>, now: Now) -> A::Usage {
    rule.settle(cell.map(|cell| cell.read(A::Usage::WIDE)), now)
}

pub(crate) fn has_used_half<A: Algorithm>(rule: &A, usage: &A::Usage) -> bool {
    usage.used().saturating_mul(2) >= rule.capacity().into()
}

/// Whether the usage was spent under a longer period, and would outlast this `period`.
pub(crate) fn outlasts<A: Algorithm>(rule: &A, cell: Cell<'_>, period: Millis, now: Now) -> bool {
    let mut usage = A::Usage::unpack(cell.read(A::Usage::WIDE));
    usage.drain(now);
    !rule.is_current(&usage, now) && usage.span().min(usage.wait(0, now)) > period
}

impl Claim<'_> {
    /// See [`Claim::pass`].
    #[inline(always)]
    pub(crate) fn pass_rate<A: Algorithm>(
        self,
        rule: &A,
        chain: Chain<'_>,
        clock: impl Fn() -> Now,
    ) -> Option<u32> {
        let cell = chain.find_exactly(self.key)?;
        let now = chain.zone.local(clock());
        let mut usage = A::Usage::unpack(cell.read(A::Usage::WIDE));
        rule.is_current(&usage, now).then_some(())?;
        usage.drain(now);
        let remaining = rule.remaining_after(&usage, self.terms.cost)?;
        usage.charge(self.terms.cost, now);
        cell.update(usage.pack(), A::Usage::WIDE);
        if is_heavy(remaining, rule.capacity()) {
            chain.mark_heavy(cell, self.key.1);
        }
        Some(remaining)
    }

    /// See [`Claim::apply`]. `ahead` requests of the same cost are to be served first.
    #[inline(always)]
    pub(crate) fn apply_rate<A: Algorithm>(
        self,
        rule: &A,
        chain: Chain,
        may_charge: bool,
        ahead: u32,
        now: Now,
    ) -> Verdict {
        let (cell, cost) = (chain.find(self.key), self.terms.cost);
        let mut usage = settle(rule, cell, now);
        let fits = rule.remaining_after(&usage, cost).is_some();
        let charge = if fits && may_charge { cost } else { 0 };
        let remaining = rule.remaining_after(&usage, charge).unwrap_or(0);

        // A key is an offender until all that it used has come back.
        let offender =
            !fits || cell.is_some_and(|it| it.fingerprint().was_refused()) && usage.used() > 0;
        usage.charge(charge, now);
        let entry = Entry { fingerprint: self.key.with_refused(offender), words: usage.pack() };
        let placement = match cell {
            // Written even when nothing is charged: use under a new period counts from now.
            Some(cell) => {
                chain.zone.note_rewrite(cell.fingerprint(), self.key);
                cell.write(entry, A::Usage::WIDE);
                Placement::Known
            }
            None if charge > 0 => chain.insert(entry, now),
            None => Placement::Known,
        };
        chain.set_heavy(self.key, has_used_half(rule, &usage));

        let mut verdict = Verdict {
            fits: fits && placement != Placement::NoRoom,
            placement,
            remaining,
            ..Verdict::default()
        };
        if self.terms.detailed {
            verdict.more_in = rule.wait_for(&usage, remaining + 1, now).unwrap_or(0);
        }
        if !fits || ahead > 0 {
            usage.charge(ahead.saturating_mul(self.terms.usual_cost), now);
            verdict.retry_in =
                rule.wait_for(&usage, cost, now).and_then(|wait| NonZeroU64::new(wait.max(1)));
        }
        verdict
    }

    /// Corrects a charge that was made at `paid`. More is charged even if that leaves a debt, and
    /// a refund calls the first who waits.
    pub fn amend(self, change: i64, paid: Now, now: Now) {
        let (Measure::Rate(limit), zone) = (&self.terms.measure, &self.terms.zone) else { return };
        let (paid, now) = (zone.local(paid), zone.local(now));
        let next = zone.changing(self.key, |chain, cell| {
            let was_refused = cell.is_some_and(|it| it.fingerprint().was_refused());
            let placement = with_algorithm!(limit, |rule| {
                let mut usage = settle(rule, cell, now);
                amend(rule, &mut usage, change, paid, now);
                let key = self.key.with_refused(was_refused && usage.used() > 0);
                let placement = chain.put(key, usage, now);
                chain.set_heavy(key, has_used_half(rule, &usage));
                placement
            });
            let may_help = change < 0 && self.terms.seniority.is_some();
            (may_help.then(|| chain.call_first(self.key, now)).flatten(), placement)
        });
        if let Some(worker) = next {
            zone.ring(worker, self.key);
        }
    }
}

pub(crate) fn amend<A: Algorithm>(
    rule: &A,
    usage: &mut A::Usage,
    change: i64,
    paid: Now,
    now: Now,
) {
    let units = change.unsigned_abs().try_into().unwrap_or(u32::MAX);
    if change > 0 { usage.charge(units, now) } else { rule.refund(usage, units, paid) }
}

impl Zone {
    /// Takes `amount` from a bucket even if that leaves a debt, and says how long until the debt
    /// is paid. So those who draw are served in turn.
    pub fn draw(&self, key: Fingerprint, bucket: &TokenBucket, amount: u32, now: Now) -> Millis {
        let now = self.local(now);
        let wait = self.with_key(key, |chain, cell| {
            let mut deficit = settle(bucket, cell, now);
            // A node that has lost Redis goes on from the fleet's debt.
            let known = chain.get::<Lease>(key.companion(Kind::Lease)).known(now);
            if known.used > deficit.used() && known.empty_in > deficit.wait(0, now) {
                deficit = bucket.resume(known, now);
            }
            deficit.charge(amount, now);
            let wait = deficit.wait(bucket.capacity().into(), now);
            let entry = Entry { fingerprint: key.with_refused(wait > 0), words: deficit.pack() };
            match cell {
                Some(cell) => cell.write(entry, false),
                // With no room to count in, each response still keeps to the rate.
                None if chain.insert(entry, now) == Placement::NoRoom => {
                    return deficit.wait(0, now);
                }
                None => {}
            }
            chain.set_heavy(key, has_used_half(bucket, &deficit));
            wait
        });
        self.grow();
        wait.unwrap_or(0)
    }
}

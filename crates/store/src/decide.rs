//! The one decision path: lock every rule's key, judge, and charge all or none.

use arrayvec::ArrayVec;
use limits::{Algorithm, Limit, Millis, Now, Usage, with_algorithm};

use crate::bucket::{Cell, Entry};
use crate::chain::Chain;
use crate::region::prefetch;
use crate::table::home_index;
use crate::{Fingerprint, Zone};

/// What one request asks of one rule.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub zone: &'a Zone,
    pub key: Fingerprint,
    pub limit: Limit<'a>,
    pub cost: u32,
    /// A dry claim is judged as if all were enforced, and holds back no enforced claim.
    pub dry: bool,
    /// Whether to work out [`Verdict::more_in`] for a claim that fits.
    pub detailed: bool,
}

/// How one rule sees a request, after any charge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub fits: bool,
    pub remaining: u32,
    /// Until a claim that does not fit would. `None` if it fits, or never will.
    pub retry_in: Option<Millis>,
    /// Until `remaining` rises. Zero if it cannot.
    pub more_in: Millis,
    /// The key was new to its zone, which may have forgotten another for it.
    pub added: bool,
}

impl<'a> Claim<'a> {
    /// Starts to fetch the key's bucket, so that several claims wait for memory together.
    #[inline(always)]
    pub fn prefetch(&self) {
        if let Some(chain) = self.chain(self.zone.homes()) {
            prefetch(chain.home);
        }
    }

    #[inline(always)]
    fn chain(&self, homes: u32) -> Option<Chain<'a>> {
        self.zone.chain(home_index(self.key, homes))
    }

    #[inline(always)]
    fn fits(&self, chain: Chain<'_>, now: Now) -> bool {
        with_algorithm!(&self.limit, |rule| {
            let (_, usage) = self.look_up(rule, chain, now);
            has_room(rule, &usage, self.cost)
        })
    }

    #[inline(always)]
    fn look_up<'c, A: Algorithm>(
        &self,
        rule: &A,
        chain: Chain<'c>,
        now: Now,
    ) -> (Option<Cell<'c>>, A::Usage) {
        let cell = chain.find(self.key);
        (cell, rule.settle(cell.map(|cell| cell.read(A::Usage::WIDE)), now))
    }

    /// Judges the claim, and charges it if it fits and the `others_fit`.
    #[inline(always)]
    fn apply<A: Algorithm>(&self, rule: &A, chain: Chain, others_fit: bool, now: Now) -> Verdict {
        let (cell, mut usage) = self.look_up(rule, chain, now);
        let (capacity, before) = (u64::from(rule.capacity()), usage.used());
        let fits = has_room(rule, &usage, self.cost);
        let charge = if fits && others_fit { self.cost } else { 0 };
        usage.charge(charge, now);
        let used = before + u64::from(charge);

        // Written even when nothing is charged: use under a new period counts from now.
        let was_refused = cell.is_some_and(|cell| cell.fingerprint().was_refused()) && before > 0;
        let fingerprint = self.key.with_refused(was_refused || !fits);
        let entry = Entry { fingerprint, words: usage.pack() };
        match cell {
            Some(cell) => cell.write(entry, A::Usage::WIDE),
            None if charge > 0 => chain.insert(entry, now),
            None => {}
        }

        let mut verdict = Verdict {
            fits,
            remaining: capacity.saturating_sub(used) as u32,
            added: cell.is_none() && charge > 0,
            ..Verdict::default()
        };
        if !fits {
            verdict.retry_in = rule.wait_for(&usage, self.cost, now);
        }
        if self.detailed {
            verdict.more_in = rule.wait_for(&usage, verdict.remaining + 1, now).unwrap_or(0);
        }
        verdict
    }
}

#[inline(always)]
fn has_room<A: Algorithm>(rule: &A, usage: &A::Usage, cost: u32) -> bool {
    usage.used().saturating_add(cost.into()) <= rule.capacity().into()
}

/// Decides the claims of one request together, and reports each verdict with its index.
///
/// `N` bounds the number of claims. `clock` is read once the locks are held, so that a key's
/// times never run backwards by more than the clock's grain. `report` runs under them too.
#[inline(always)]
pub fn decide<const N: usize>(
    claims: &[Claim<'_>],
    clock: impl FnOnce() -> Now,
    mut report: impl FnMut(usize, Verdict),
) {
    let mut held = ArrayVec::<Held, N>::new();
    while let Err(busy) = lock_all(claims, &mut held) {
        // Waiting with empty hands cannot deadlock.
        unlock_all(&mut held);
        busy.home.lock.await_release(busy.zone.region());
    }
    let now = clock();

    // The first claim is judged as it is applied, so a lone claim is looked up once.
    let (mut enforced_fit, mut all_fit) = (true, true);
    for (claim, held) in claims.iter().zip(&held).skip(1) {
        if !claim.fits(held.chain, claim.zone.local(now)) {
            (enforced_fit, all_fit) = (enforced_fit && claim.dry, false);
        }
    }
    let mut added = false;
    for (index, (claim, held)) in claims.iter().zip(&held).enumerate() {
        let (others_fit, now) =
            (if claim.dry { all_fit } else { enforced_fit }, claim.zone.local(now));
        let verdict =
            with_algorithm!(&claim.limit, |rule| claim.apply(rule, held.chain, others_fit, now));
        if !verdict.fits {
            (enforced_fit, all_fit) = (enforced_fit && claim.dry, false);
        }
        added |= verdict.added;
        report(index, verdict);
    }
    unlock_all(&mut held);

    if added {
        claims.iter().for_each(|claim| claim.zone.grow(claim.zone.local(now)));
    }
}

struct Held<'a> {
    chain: Chain<'a>,
    /// False where an earlier claim has the same home.
    locked: bool,
}

/// Locks the home of each claim, or names one that is busy.
#[inline(always)]
fn lock_all<'a, const N: usize>(
    claims: &[Claim<'a>],
    held: &mut ArrayVec<Held<'a>, N>,
) -> Result<(), Chain<'a>> {
    for claim in claims.iter().take(N) {
        let (me, homes) = (claim.zone.ticket(), claim.zone.homes());
        let Some(chain) = claim.chain(homes) else { break };
        let locked = match chain.home.lock.try_acquire(me) {
            Ok(()) => true,
            Err(owner) if owner == me.get() => false,
            Err(_) => return Err(chain),
        };
        let _ = held.try_push(Held { chain, locked });
        // A split may have moved the key before the lock was taken. Start again: this home
        // will be free at once.
        if claim.zone.homes() != homes {
            return Err(chain);
        }
    }
    Ok(())
}

#[inline(always)]
fn unlock_all<const N: usize>(held: &mut ArrayVec<Held<'_>, N>) {
    held.iter().filter(|held| held.locked).for_each(|held| held.chain.home.lock.release());
    held.clear();
}

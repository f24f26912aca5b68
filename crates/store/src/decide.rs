//! The decision: lock every rule's key, judge, and charge all or none.

use arrayvec::ArrayVec;
use limits::{Algorithm, Now};

use crate::chain::Chain;
use crate::{Claim, Placement, QueueRank, Verdict};

/// Decides the claims of one request together, and reports each verdict with its index.
///
/// `N` bounds the number of claims. `clock` is read once the locks are held, so that a key's
/// times never run backwards by more than the clock's grain. `report` runs under them too.
#[inline(always)]
pub fn decide<'a, const N: usize>(
    claims: impl Iterator<Item = Claim<'a>> + Clone,
    clock: impl FnOnce() -> Now,
    mut report: impl FnMut(usize, Verdict),
) {
    let mut held = ArrayVec::<Held, N>::new();
    while let Err(busy) = lock_all(claims.clone(), &mut held) {
        // Waiting with empty hands cannot deadlock.
        unlock_all(&mut held);
        busy.await_release();
    }
    let now = clock();

    // The first claim is judged as it is applied, before any other is.
    let mut mood = Mood { enforced_fit: true, all_fit: true };
    for Held { claim, chain, .. } in held.get(1..).unwrap_or_default() {
        mood.note(*claim, claim.foresee(*chain, chain.zone.local(now)));
    }
    let mut added = false;
    for (index, &Held { claim, chain, .. }) in held.iter().enumerate() {
        let others_fit = if claim.terms.dry { mood.all_fit } else { mood.enforced_fit };
        let passed = if others_fit { claim.pass(chain, || now) } else { None };
        let now = chain.zone.local(now);
        let verdict = passed.map_or_else(|| claim.apply(chain, others_fit, now), Verdict::passed);
        mood.note(claim, verdict);
        added |= verdict.placement != Placement::Known;
        report(index, verdict);
    }
    unlock_all(&mut held);

    if added {
        claims.for_each(|claim| claim.terms.zone.grow());
    }
}

/// [`decide`] for one claim, which has no others to wait for or agree with. The commonest
/// verdict comes as `Ok`, with what remains: it fits, and there is nothing more to say.
#[inline(always)]
pub fn decide_alone(claim: Claim<'_>, clock: impl Fn() -> Now + Copy) -> Result<u32, Verdict> {
    decide_by(
        claim,
        clock,
        #[inline(always)]
        |chain| claim.pass(chain, clock),
    )
}

/// [`decide_alone`] for a claim that is not `detailed`, where the caller knows its algorithm.
#[inline(always)]
pub fn decide_rate_alone(
    claim: Claim<'_>,
    rule: &impl Algorithm,
    clock: impl Fn() -> Now + Copy,
) -> Result<u32, Verdict> {
    decide_by(
        claim,
        clock,
        #[inline(always)]
        |chain| claim.pass_rate(rule, chain, clock),
    )
}

/// The commonest verdict of [`decide_alone`], unless the rule `has_queue` and anyone waits in it.
/// For any other, it changes nothing.
#[inline(always)]
pub fn pass_alone(claim: Claim<'_>, has_queue: bool, clock: impl Fn() -> Now) -> Option<u32> {
    let chain = claim.terms.zone.lock_home(claim.key)?;
    let (now, last) = (clock(), QueueRank { priority: 0, since: None });
    let is_first = !has_queue || chain.ahead_of(claim.key, last, chain.zone.local(now)) == 0;
    let remaining = if is_first { claim.pass(chain, || now) } else { None };
    chain.home.lock.release();
    remaining
}

#[inline(always)]
fn decide_by(
    claim: Claim<'_>,
    clock: impl Fn() -> Now,
    pass: impl FnOnce(Chain<'_>) -> Option<u32>,
) -> Result<u32, Verdict> {
    let Some(chain) = claim.terms.zone.lock_home(claim.key) else { return Err(Verdict::default()) };
    match pass(chain) {
        Some(remaining) => {
            chain.home.lock.release();
            Ok(remaining)
        }
        None => Err(finish_alone(claim, chain, clock)),
    }
}

#[cold]
#[inline(never)]
fn finish_alone(claim: Claim<'_>, chain: Chain<'_>, clock: impl Fn() -> Now) -> Verdict {
    let verdict = claim.apply(chain, true, chain.zone.local(clock()));
    chain.home.lock.release();
    if verdict.placement != Placement::Known {
        chain.zone.grow();
    }
    verdict
}

struct Mood {
    enforced_fit: bool,
    all_fit: bool,
}

impl Mood {
    #[inline(always)]
    fn note(&mut self, claim: Claim<'_>, verdict: Verdict) {
        if !verdict.fits {
            // A pending claim is decided again, with all the others.
            let harmless = claim.terms.dry && !verdict.pending;
            *self = Self { enforced_fit: self.enforced_fit && harmless, all_fit: false };
        }
    }
}

struct Held<'a> {
    claim: Claim<'a>,
    chain: Chain<'a>,
    /// False where an earlier claim has the same home.
    locked: bool,
}

/// Locks the home of each claim, or names one that is busy.
#[inline(always)]
fn lock_all<'a, const N: usize>(
    claims: impl Iterator<Item = Claim<'a>>,
    held: &mut ArrayVec<Held<'a>, N>,
) -> Result<(), Chain<'a>> {
    for claim in claims.take(N) {
        let zone = &*claim.terms.zone;
        let (me, homes) = (zone.ticket(), zone.homes());
        let Some(chain) = zone.home_of(claim.key, homes) else { break };
        let locked = match chain.home.lock.try_acquire(me) {
            Ok(()) => true,
            Err(owner) if owner == me.get() => false,
            Err(_) => return Err(chain),
        };
        let _ = held.try_push(Held { claim, chain, locked });
        // A split may have moved the key meanwhile. Start again: this home will be free at once.
        if zone.homes() != homes {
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

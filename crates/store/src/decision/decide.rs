//! The decision: lock every claim's key, prepare each charge, and commit all of them or none.

use arrayvec::ArrayVec;
use limits::Now;

use crate::decision::claim::{Claim, Intent};
use crate::decision::pending::PendingWrite;
use crate::decision::verdict::{Outcome, Verdict};
use crate::table::chain::Chain;
use crate::table::placement::Placement;

/// A claim's chain, while it is locked.
struct Held<'a> {
    chain: Chain<'a>,
    /// False where an earlier claim has the same home, and so has taken the lock.
    owns_lock: bool,
    write: PendingWrite<'a>,
}

/// Decides the claims of one request together, and gives each its verdict. Returns whether the
/// request was admitted, in which case every claim that fits has been charged.
///
/// `N` bounds the number of claims. `clock` is read once the locks are held, so that a key's
/// times never run backwards by more than the clock's resolution.
#[inline(always)]
pub fn decide<'a, const N: usize>(
    claims: &mut [impl AsMut<Claim<'a>>],
    clock: impl FnOnce() -> Now,
) -> bool {
    let mut held = ArrayVec::<Held, N>::new();
    while let Err(busy) = lock_all(claims, &mut held) {
        // Waiting with no lock held cannot deadlock.
        unlock_all(&mut held);
        busy.await_release();
    }
    let now = clock();

    let (mut admitted, mut has_new_key, mut shares_a_chain) = (true, false, false);
    for (claim, held) in claims.iter_mut().zip(&mut held).take(N) {
        let claim = claim.as_mut();
        (claim.verdict, held.write) = claim.prepare(held.chain, Intent::Charge, now);
        admitted &= !claim.holds_back_others();
        has_new_key |= held.write.may_add_a_key();
        shares_a_chain |= !held.owns_lock;
    }
    if admitted && has_new_key {
        admitted = reserve_cells(claims, &held, now);
    }

    for (claim, held) in claims.iter_mut().zip(&held).take(N) {
        let claim = claim.as_mut();
        if admitted {
            let moved = (shares_a_chain && has_new_key).then_some(claim.key);
            held.write.commit(held.chain, moved, claim.zone.local(now));
        } else if claim.verdict.fits() {
            claim.verdict = claim.look(held.chain, now);
        }
    }
    unlock_all(&mut held);

    if has_new_key {
        claims.iter_mut().take(N).for_each(|claim| claim.as_mut().zone.grow());
    }
    admitted
}

impl Claim<'_> {
    /// [`decide`] for a claim by itself, away from the path of an ordinary request.
    #[inline(never)]
    pub fn decide(self, now: Now) -> Verdict {
        let mut claims = [self];
        decide::<1>(&mut claims, || now);
        claims[0].verdict
    }
}

/// Gives each new key its cell. If an enforced claim finds no room, none keeps one.
#[inline(always)]
fn reserve_cells<'a, const N: usize>(
    claims: &mut [impl AsMut<Claim<'a>>],
    held: &ArrayVec<Held<'a>, N>,
    now: Now,
) -> bool {
    for (index, (claim, Held { chain, write, .. })) in
        claims.iter_mut().zip(held).take(N).enumerate()
    {
        let claim = claim.as_mut();
        match write.reserve(*chain, claim.zone.local(now)) {
            Placement::Known | Placement::Added => {}
            Placement::Displacing => claim.verdict.evicted = true,
            Placement::NoRoom => claim.verdict = claim.without_room(),
        }
        if claim.holds_back_others() {
            held.iter().take(index).for_each(|earlier| earlier.write.cancel(earlier.chain));
            return false;
        }
    }
    true
}

impl Claim<'_> {
    /// The verdict on a claim that has no cell. A slot may come free at any time.
    #[inline(always)]
    fn without_room(&self) -> Verdict {
        let wait = self.key.is_owned().then_some(crate::decision::slots::ESTIMATED_WAIT);
        Verdict { adapted: self.verdict.adapted, ..Verdict::declined(Outcome::NoRoom, wait) }
    }
}

/// Locks the home of each claim, or names one that is busy.
#[inline(always)]
fn lock_all<'a, const N: usize>(
    claims: &mut [impl AsMut<Claim<'a>>],
    held: &mut ArrayVec<Held<'a>, N>,
) -> Result<(), Chain<'a>> {
    for claim in claims.iter_mut().take(N) {
        let Claim { zone, key, .. } = *claim.as_mut();
        let (me, homes) = (zone.ticket(), zone.homes());
        let Some(chain) = zone.home_of(key, homes) else { break };
        let owns_lock = match chain.home.lock.try_acquire(me) {
            Ok(()) => true,
            Err(owner) if N > 1 && owner == me.get() => false,
            Err(_) => return Err(chain),
        };
        let _ = held.try_push(Held { chain, owns_lock, write: PendingWrite::None });
        // A split may have moved the key meanwhile. Start again: this home will be free at once.
        if zone.homes() != homes {
            return Err(chain);
        }
    }
    Ok(())
}

#[inline(always)]
fn unlock_all<const N: usize>(held: &mut ArrayVec<Held<'_>, N>) {
    for held in held.iter().take(N).filter(|held| held.owns_lock) {
        held.chain.home.lock.release();
    }
    held.clear();
}

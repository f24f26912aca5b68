//! The decision: lock every claim's key, prepare each charge, and commit all of them or none.

use arrayvec::ArrayVec;
use limits::Now;

use crate::decision::claim::{Claim, Intent, Terms};
use crate::decision::pending::PendingWrite;
use crate::decision::verdict::{Outcome, Verdict};
use crate::table::chain::Chain;
use crate::table::placement::Placement;

/// The chains of a request's claims, while they are locked. Claims may share one.
struct Locks<'a, const N: usize> {
    chains: ArrayVec<Chain<'a>, N>,
    /// A bit for each claim whose chain an earlier claim has locked.
    repeated: u64,
}

/// Decides the claims of one request together, and gives each its verdict. Returns whether the
/// request was admitted, in which case every claim that fits has been charged.
///
/// `N` bounds the number of claims, and is at most 64. `clock` is read once the locks are held, so
/// that a key's times never run backwards by more than the clock's resolution.
#[inline(always)]
pub fn decide<'a, const N: usize>(
    claims: &mut [impl AsMut<Claim<'a>>],
    clock: impl FnOnce() -> Now,
) -> bool {
    let Some(claims @ [_, ..]) = claims.get_mut(..claims.len().min(N)) else { return true };
    let mut locks = Locks::<N> { chains: ArrayVec::new(), repeated: 0 };
    while let Err(busy) = locks.try_all(claims) {
        // Waiting with no lock held cannot deadlock.
        locks.release();
        if let Some(chain) = busy {
            chain.await_release();
        }
    }
    let now = clock();

    let mut writes = ArrayVec::<PendingWrite, N>::new();
    let (mut admitted, mut has_new_key) = (true, false);
    for (claim, chain) in claims.iter_mut().zip(locks.chains.iter()) {
        let claim = claim.as_mut();
        let (verdict, write) = claim.prepare(*chain, Intent::Charge, now);
        claim.verdict = verdict;
        admitted &= !claim.holds_back_others();
        has_new_key |= write.may_add_a_key();
        let _ = writes.try_push(write);
    }
    if admitted && has_new_key {
        admitted = reserve_cells(claims, &locks.chains, &writes, now);
    }

    if admitted {
        let may_have_moved = has_new_key && locks.repeated != 0;
        for ((claim, chain), write) in claims.iter_mut().zip(locks.chains.iter()).zip(writes.iter())
        {
            write.commit(claim.as_mut(), *chain, may_have_moved, now);
        }
    } else {
        for (claim, chain) in claims.iter_mut().zip(locks.chains.iter()) {
            let claim = claim.as_mut();
            if claim.verdict.fits() {
                claim.verdict = claim.look(*chain, now);
            }
        }
    }
    locks.release();

    if has_new_key {
        for (claim, write) in claims.iter_mut().zip(writes.iter()) {
            if write.may_add_a_key() {
                claim.as_mut().zone.grow();
            }
        }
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

    /// The verdict on a claim that has no cell. A slot may come free at any time.
    #[inline(always)]
    fn without_room(&self) -> Verdict {
        let wait = self.key.is_owned().then_some(super::slots::ESTIMATED_WAIT);
        Verdict { adapted: self.verdict.adapted, ..Verdict::declined(Outcome::NoRoom, wait) }
    }
}

/// Gives each new key its cell. If an enforced claim finds no room, none keeps one.
#[inline(always)]
fn reserve_cells<'a>(
    claims: &mut [impl AsMut<Claim<'a>>],
    chains: &[Chain<'a>],
    writes: &[PendingWrite<'a>],
    now: Now,
) -> bool {
    for (index, ((claim, chain), write)) in claims.iter_mut().zip(chains).zip(writes).enumerate() {
        let claim = claim.as_mut();
        match write.reserve(*chain, claim.zone.local(now)) {
            Placement::Known | Placement::Added => continue,
            Placement::Displacing => claim.verdict.evicted = true,
            Placement::NoRoom => claim.verdict = claim.without_room(),
        }
        if claim.holds_back_others() {
            writes.iter().zip(chains).take(index).for_each(|(write, chain)| write.cancel(*chain));
            return false;
        }
    }
    true
}

impl<'a, const N: usize> Locks<'a, N> {
    /// Locks the home of each claim. The error has the home that is busy, if that is why it failed.
    #[inline(always)]
    fn try_all(&mut self, claims: &mut [impl AsMut<Claim<'a>>]) -> Result<(), Option<Chain<'a>>> {
        for (index, claim) in claims.iter_mut().enumerate() {
            let Claim { terms: Terms { zone, .. }, key, .. } = *claim.as_mut();
            let (me, homes) = (zone.ticket(), zone.homes());
            // Only a damaged header has a home outside the zone. The claim then keeps its verdict.
            let Some(chain) = zone.home_of(key, homes) else { break };
            match chain.home.lock.try_acquire(me) {
                Ok(()) => {}
                Err(owner) if N > 1 && owner == me.get() => self.repeated |= 1 << index,
                Err(_) => return Err(Some(chain)),
            }
            let _ = self.chains.try_push(chain);
            // A split may have moved the key meanwhile.
            if zone.homes() != homes {
                return Err(None);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn release(&mut self) {
        for (index, chain) in self.chains.iter().enumerate() {
            if self.repeated >> index & 1 == 0 {
                chain.home.lock.release();
            }
        }
        self.chains.clear();
        self.repeated = 0;
    }
}

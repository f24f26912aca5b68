//! The decision: lock every claim's key, prepare each charge, and commit all of them or none.
//!
//! [`Locked::judge`] prepares one claim, calls itself for the rest, and then commits or cancels.
//! So each pending write stays in the stack frame of its own algorithm, and is never copied.

use limits::Now;

use super::claim::{Claim, Intent, Terms};
use super::pending::{Action, PendingWrite};
use super::slots::ESTIMATED_WAIT;
use super::verdict::{Outcome, Verdict};
use crate::table::bucket::Bucket;
use crate::table::chain::Chain;
use crate::table::placement::Placement;

/// A request's claims, while their keys are locked.
struct Locked<'a, 'c, C, const N: usize> {
    claims: &'c mut [C],
    /// For each claim. Claims may share a home.
    homes: [Option<&'a Bucket>; N],
    /// A bit for each claim whose home an earlier claim has locked.
    repeated: u64,
    /// A bit for each claim whose key is new, and found no vacant cell in its home.
    needs_room: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Ruling {
    Admitted,
    /// Room was made for a new key, which may have moved other keys.
    AdmittedWithMoves,
    Refused,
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
    let mut locked = Locked::<_, N> { claims, homes: [None; N], repeated: 0, needs_room: 0 };
    while let Err((count, busy)) = locked.try_lock() {
        // Waiting with no lock held cannot deadlock.
        locked.unlock(count);
        if let Some(chain) = busy {
            chain.await_release();
        }
    }
    let ruling = locked.judge(0, Intent::Charge, clock());
    locked.unlock(locked.claims.len());

    if ruling == Ruling::AdmittedWithMoves {
        locked.claims.iter_mut().for_each(|claim| claim.as_mut().zone.grow());
    }
    ruling != Ruling::Refused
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

impl<'a, C: AsMut<Claim<'a>>, const N: usize> Locked<'a, '_, C, N> {
    /// Locks the home of each claim. The error has the number of claims to unlock, and the home
    /// that is busy, if that is why it failed.
    #[inline(always)]
    fn try_lock(&mut self) -> Result<(), (usize, Option<Chain<'a>>)> {
        self.repeated = 0;
        for (index, (claim, home)) in self.claims.iter_mut().zip(&mut self.homes).enumerate() {
            let Claim { terms: Terms { zone, .. }, key, .. } = *claim.as_mut();
            let (me, homes) = (zone.ticket(), zone.homes());
            let chain = zone.home_of(key, homes);
            *home = chain.map(|chain| chain.home);
            match chain.map(|chain| chain.home.lock.try_acquire(me)) {
                Some(Err(owner)) if N > 1 && owner == me.get() => self.repeated |= 1 << index,
                Some(Err(_)) => return Err((index, chain)),
                _ => {}
            }
            // A split may have moved the key meanwhile.
            if zone.homes() != homes {
                return Err((index + 1, None));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn unlock(&self, count: usize) {
        for (index, home) in self.homes.iter().take(count).enumerate() {
            if let Some(home) = home.filter(|_| self.repeated >> index & 1 == 0) {
                home.lock.release();
            }
        }
    }

    /// `None` only if the zone's header is damaged, and names a home outside the zone.
    #[inline(always)]
    fn claim_at(&mut self, index: usize) -> Option<(Claim<'a>, Chain<'a>)> {
        let claim = *self.claims.get_mut(index)?.as_mut();
        Some((claim, Chain { zone: &claim.terms.zone, home: (*self.homes.get(index)?)? }))
    }

    #[inline(always)]
    fn set_verdict(&mut self, index: usize, verdict: Verdict) {
        if let Some(claim) = self.claims.get_mut(index) {
            claim.as_mut().verdict = verdict;
        }
    }

    /// Decides the claims from `index` on. `intent` is to look only, once an earlier one has refused.
    #[inline(always)]
    fn judge(&mut self, index: usize, intent: Intent, now: Now) -> Ruling {
        let Some((claim, chain)) = self.claim_at(index) else { return Ruling::Refused };
        claim.prepare(
            chain,
            intent,
            now,
            #[inline(always)]
            |verdict, write| {
                self.set_verdict(index, verdict);
                self.needs_room |= u64::from(write.action == Action::NeedsRoom) << index;
                let intent =
                    if verdict.holds_back_others(claim.dry) { Intent::Look } else { intent };
                let ruling = match intent {
                    _ if N > 1 && index + 1 < self.claims.len() => {
                        self.judge_rest(index + 1, intent, now)
                    }
                    Intent::Look => Ruling::Refused,
                    Intent::Charge if self.needs_room == 0 => Ruling::Admitted,
                    Intent::Charge => self.make_room(now),
                };
                self.finish(index, claim, chain, write, ruling, now)
            },
        )
    }

    #[inline(never)]
    fn judge_rest(&mut self, index: usize, intent: Intent, now: Now) -> Ruling {
        self.judge(index, intent, now)
    }

    /// Commits or cancels one claim's write, as the whole request has been ruled.
    #[inline(always)]
    fn finish(
        &mut self,
        index: usize,
        claim: Claim<'a>,
        chain: Chain<'a>,
        write: PendingWrite<'a>,
        ruling: Ruling,
        now: Now,
    ) -> Ruling {
        if ruling == Ruling::Refused {
            write.cancel(chain);
            if self.claims.get_mut(index).is_some_and(|it| it.as_mut().verdict.is_charged()) {
                let verdict = self.claim_at(index).map(|(claim, chain)| claim.look(chain, now));
                self.set_verdict(index, verdict.unwrap_or_default());
            }
        } else if write.action == Action::Fallback {
            claim.terms.claim(claim.key).commit_fallback(chain, chain.zone.local(now));
            return Ruling::AdmittedWithMoves;
        } else {
            write.commit(chain, ruling == Ruling::AdmittedWithMoves, now);
        }
        ruling
    }

    /// Gives a cell to each new key that found none vacant. That may evict another key, so it
    /// waits until every claim is known to fit. It is the only part of a charge that can fail.
    #[inline(always)]
    fn make_room(&mut self, now: Now) -> Ruling {
        let needs_room = self.needs_room;
        for index in (0..self.claims.len()).filter(|index| needs_room >> index & 1 != 0) {
            let Some((claim, chain)) = self.claim_at(index) else { continue };
            let verdict = claim.with_room(chain, now);
            self.set_verdict(index, verdict);
            if verdict.holds_back_others(claim.dry) {
                return Ruling::Refused;
            }
        }
        Ruling::AdmittedWithMoves
    }
}

impl<'a> Claim<'a> {
    /// Stores the charge of a new key that needs room, and returns its verdict after that.
    #[inline(never)]
    fn with_room(self, chain: Chain<'a>, now: Now) -> Verdict {
        let (verdict, write) = (self.verdict, self.prepare_apart(chain, Intent::Charge, now).1);
        if write.action != Action::NeedsRoom {
            return verdict;
        }
        match chain.insert(write.entry, chain.zone.local(now)) {
            Placement::Known | Placement::Added => verdict,
            Placement::Displacing => Verdict { evicted: true, ..verdict },
            Placement::NoRoom => {
                // A slot may come free at any time.
                let wait = self.key.is_owned().then_some(ESTIMATED_WAIT);
                Verdict { adapted: verdict.adapted, ..Verdict::declined(Outcome::NoRoom, wait) }
            }
        }
    }
}

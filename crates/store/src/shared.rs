//! A claim on a shared rule: on the node's lease, on an answer from Redis, or on its own.

use std::num::NonZeroU64;

use limits::{
    Address, Algorithm, Debt, Kind, Lease, Limit, MAX_COUNT, Millis, Now, Opinion, Stored, Usage,
    with_algorithm,
};

use crate::bucket::Entry;
use crate::chain::Chain;
use crate::slots::ESTIMATED_WAIT;
use crate::tag::is_heavy;
use crate::{Claim, Fingerprint, Verdict, Zone, rates};

/// What a shared claim is judged by.
#[derive(Clone, Copy, Debug)]
pub enum Shared {
    /// What the node holds of the key, under terms with that mark.
    Lease(u16),
    /// Redis has judged it, and charged it if it fits.
    Answer(Verdict),
    /// Redis is out of reach.
    Fallback(Fallback),
}

#[derive(Clone, Copy, Debug)]
pub struct Fallback {
    pub address: Address,
    /// The node has one part in this many of what is left.
    pub nodes: u32,
    /// Without this, a claim that does not fit passes uncounted.
    pub enforced: bool,
}

fn retry(wait: Option<Millis>) -> Option<NonZeroU64> {
    NonZeroU64::new(wait?.max(1))
}

impl Claim<'_> {
    /// See [`Claim::apply`].
    #[inline(never)]
    pub(crate) fn apply_shared_rate<A: Algorithm>(
        self,
        rule: &A,
        shared: Shared,
        chain: Chain<'_>,
        may_charge: bool,
        ahead: u32,
        now: Now,
    ) -> Verdict {
        let (key, cost) = (self.key.companion(Kind::Lease), self.terms.cost);
        let terms = match shared {
            Shared::Fallback(alone) => {
                return self.apply_alone(rule, alone, chain, may_charge, ahead, now);
            }
            Shared::Answer(verdict) if ahead == 0 => {
                chain.set_heavy(key, is_heavy(verdict.remaining, rule.capacity()));
                return verdict;
            }
            Shared::Answer(_) => 0,
            Shared::Lease(terms) => terms,
        };
        let mut lease: Lease = chain.get(key);
        let opinion = lease.judge(cost, terms, now);
        if opinion != Opinion::Unknown && may_charge {
            if opinion == Opinion::Fits {
                lease.spend(cost)
            } else {
                lease.note_demand(cost)
            }
            chain.put(key, lease, now);
        }

        let mut usage = rule.resume(lease.known(now), now);
        let remaining = rule.remaining_after(&usage, 0).unwrap_or(0) + lease.units();
        let remaining = remaining.min(rule.capacity());
        chain.set_heavy(key, is_heavy(remaining, rule.capacity()));
        let more_in = lease.more_in(now).max((remaining < rule.capacity()).into());
        let verdict = Verdict { remaining, more_in, ..Verdict::default() };
        usage.charge(ahead.saturating_mul(self.terms.usual_cost), now);
        match (opinion, rule.wait_for(&usage, cost, now)) {
            (_, wait) if ahead > 0 || wait.is_none() => {
                Verdict { retry_in: retry(wait), ..verdict }
            }
            (Opinion::Fits, _) => Verdict { fits: true, ..verdict },
            (Opinion::Refused(wait), _) => Verdict { retry_in: retry(Some(wait)), ..verdict },
            // What is known may stand in for an answer, if another rule refuses anyway.
            (Opinion::Unknown, wait) => {
                let sure = wait.filter(|wait| *wait > 0 && lease.more_in(now) > 0);
                Verdict { pending: true, retry_in: retry(sure), ..verdict }
            }
        }
    }

    /// The key's local usage starts as the count that was last heard, and is charged as if
    /// every node admitted what this one does.
    fn apply_alone<A: Algorithm>(
        self,
        rule: &A,
        alone: Fallback,
        chain: Chain<'_>,
        may_charge: bool,
        ahead: u32,
        now: Now,
    ) -> Verdict {
        let (cost, nodes) = (self.terms.cost, alone.nodes.max(1));
        let mut books = Books::open(rule, self.key, alone, chain, now);
        // A share is at least one request.
        let needed = |debt: Debt| match debt.owed + debt.paying {
            0 => cost,
            _ => cost.saturating_mul(nodes),
        };
        let fits = rule.remaining_after(&books.usage, needed(books.debt)).is_some();
        if fits && may_charge && cost > 0 {
            books.amend(rule, cost.into(), now, now);
        }

        let mut usage = books.usage;
        let left = rule.remaining_after(&usage, 0).unwrap_or(0);
        let more_in = rule.wait_for(&usage, left + 1, now).unwrap_or(0);
        usage.charge(ahead.saturating_mul(self.terms.usual_cost).saturating_mul(nodes), now);
        let wait = rule
            .wait_for(&usage, cost, now)
            .map(|_| rule.wait_for(&usage, needed(books.debt), now).unwrap_or(usage.wait(0, now)));
        let (fits, remaining) = (fits || !alone.enforced, left / nodes);
        let retry_in = retry(wait.filter(|_| !fits || ahead > 0));
        Verdict { fits, remaining, retry_in, more_in, ..Verdict::default() }
    }

    /// See [`Claim::apply`]. The node counts its own slots too, for its queues and its share.
    pub(crate) fn apply_shared_slots(
        self,
        max: u32,
        shared: Shared,
        chain: Chain<'_>,
        may_charge: bool,
        behind: bool,
        now: Now,
    ) -> Verdict {
        let cost = self.terms.cost;
        let take = |most| self.apply_slots(most, chain, may_charge, behind, now);
        let retry_in = retry(Some(ESTIMATED_WAIT).filter(|_| cost <= max));
        let refused = Verdict { retry_in, ..Verdict::default() };
        match shared {
            _ if behind || cost > max => refused,
            Shared::Fallback(Fallback { enforced: true, nodes, .. }) => {
                take((max / nodes.max(1)).max(cost))
            }
            Shared::Fallback(_) => Verdict { remaining: 0, ..take(MAX_COUNT) },
            Shared::Answer(answer) if answer.fits => {
                Verdict { remaining: answer.remaining, ..take(MAX_COUNT) }
            }
            Shared::Answer(answer) if answer.pending => answer,
            Shared::Answer(answer) => Verdict { unreachable: answer.unreachable, ..refused },
            Shared::Lease(terms) => {
                let lease: Lease = chain.get(self.key.companion(Kind::Lease));
                // A waiter has been called, or has let the time pass.
                let waited = self.terms.seniority.is_some_and(|it| it.since.is_some());
                match lease.judge(cost, terms, now) {
                    Opinion::Refused(_) if !waited => refused,
                    _ => Verdict { pending: true, ..Verdict::default() },
                }
            }
        }
    }
}

/// A key's accounts on a node that is on its own.
struct Books<'a, U> {
    chain: Chain<'a>,
    key: Fingerprint,
    nodes: u32,
    usage: U,
    debt: Debt,
}

impl<'a, U: Usage> Books<'a, U> {
    fn open<A: Algorithm<Usage = U>>(
        rule: &A,
        key: Fingerprint,
        Fallback { address, nodes, .. }: Fallback,
        chain: Chain<'a>,
        now: Now,
    ) -> Self {
        let debt: Debt = chain.get_live(key.companion(Kind::Debt), now);
        let usage = match debt.counting {
            true => rates::settle(rule, chain.find(key), now),
            false => rule.resume(chain.get::<Lease>(key.companion(Kind::Lease)).known(now), now),
        };
        // What has come back meanwhile is owed no more.
        let nodes = nodes.max(1);
        let owed = usage.used().div_ceil(nodes.into()).min(debt.owed.into()) as u32;
        Self { chain, key, nodes, usage, debt: Debt { address, owed, ..debt } }
    }

    fn amend<A: Algorithm<Usage = U>>(&mut self, rule: &A, change: i64, paid: Now, now: Now) {
        rates::amend(rule, &mut self.usage, change.saturating_mul(self.nodes.into()), paid, now);
        let owed = (i64::from(self.debt.owed) + change).clamp(0, MAX_COUNT.into()) as u32;
        let ends = now.steady.saturating_add(self.usage.wait(0, now));
        self.debt = Debt { owed, ends, counting: true, ..self.debt };
        self.chain.put(self.key, self.usage, now);
        self.chain.put(self.key.companion(Kind::Debt), self.debt, now);
        for key in [self.key, self.key.companion(Kind::Debt)] {
            self.chain.set_heavy(key, rates::has_used_half(rule, &self.usage));
        }
    }
}

impl Zone {
    /// [`Claim::amend`] while Redis is out of reach, or for what it has yet to hear of.
    /// Gives the part of a refund that the node no longer owes.
    pub fn amend_debt(
        &self,
        key: Fingerprint,
        limit: &Limit,
        alone: Fallback,
        (change, paid): (i64, Now),
        now: Now,
    ) -> u32 {
        let (paid, now) = (self.local(paid), self.local(now));
        let made = self.with_key(key, |chain, _| {
            with_algorithm!(limit, |rule| {
                let mut books = Books::open(rule, key, alone, chain, now);
                let made = change.max(-i64::from(books.debt.owed));
                if made != 0 {
                    books.amend(rule, made, paid, now);
                }
                made
            })
        });
        self.grow();
        (made.unwrap_or(0) - change).try_into().unwrap_or(0)
    }

    /// Changes a key's lease. `change` is given the time on the zone's clock.
    pub fn with_lease<R: Default>(
        &self,
        key: Fingerprint,
        now: Now,
        change: impl FnOnce(&mut Lease, Now) -> R,
    ) -> R {
        self.edit(key.companion(Kind::Lease), now, change)
    }

    /// As [`Zone::with_lease`], for its debt.
    pub fn with_debt<R: Default>(
        &self,
        key: Fingerprint,
        now: Now,
        change: impl FnOnce(&mut Debt, Now) -> R,
    ) -> R {
        self.edit(key.companion(Kind::Debt), now, change)
    }

    /// The keys that have a live value of that kind. It visits the whole table.
    pub fn keys_with(&self, kind: Kind, now: Now) -> Vec<Fingerprint> {
        let (now, mut keys) = (self.local(now), Vec::new());
        self.for_each_cell(|cell| {
            if cell.fingerprint().kind() == Some(kind) && !cell.entry().has_expired(now) {
                keys.push(self.tagged(cell).fingerprint);
            }
        });
        keys
    }
}

impl Entry {
    /// A copy of a lease must not spend, or give back, what the original does.
    pub(crate) fn without_units(self) -> Self {
        if self.fingerprint.kind() != Some(Kind::Lease) {
            return self;
        }
        let mut lease = Lease::unpack(self.words);
        lease.take();
        Self { words: lease.pack(), ..self }
    }
}

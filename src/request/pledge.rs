//! Keeps a client from taking more places in a queue than its own limit would admit.
//!
//! A waiter is charged only at its turn. So each limit of its own is applied a second time, to
//! nothing but the key's waiters. A client that arrives within its limit never meets that.

use limits::{Limit, Now};
use store::{Claim, Fingerprint, Measure, Placement, Terms, Verdict, decide_alone};

use super::ask::Ask;
use crate::nginx::now;

/// It is given back when dropped.
pub struct Pledge {
    terms: Terms,
    key: Fingerprint,
    made: Now,
}

impl Pledge {
    /// For a request that is about to wait for `awaited`. `None` leaves a refusal in one of the `asks`.
    pub fn all(asks: &[Ask<'_>], awaited: &Ask<'_>) -> Option<Vec<Self>> {
        asks.iter().filter(|ask| is_own_limit(ask, awaited)).map(Self::make).collect()
    }

    fn make(ask: &Ask<'_>) -> Option<Self> {
        let Claim { terms, key } = ask.claim();
        let terms = Terms::plain(terms.zone.clone(), terms.measure.clone(), terms.cost);
        let (key, made) = (key.of_reservations(), now());
        match decide_alone(Claim { terms: &terms, key }, || made) {
            Err(verdict) if !verdict.fits => {
                ask.verdict.set(Verdict { placement: Placement::Known, ..verdict });
                None
            }
            _ => Some(Self { terms, key, made }),
        }
    }
}

impl Drop for Pledge {
    fn drop(&mut self) {
        let claim = Claim { terms: &self.terms, key: self.key };
        claim.amend(-i64::from(self.terms.cost), self.made, now());
    }
}

/// A cost that may come back, and a rate that is still rising, foretell nothing.
fn is_own_limit(ask: &Ask<'_>, awaited: &Ask<'_>) -> bool {
    let (rule, measure) = (&ask.step.rule, &ask.claim().terms.measure);
    let is_foreseeable = rule.final_cost.is_none()
        && matches!(measure, Measure::Rate(limit) if !matches!(limit, Limit::WarmBucket(_)));
    let key = &rule.scope.key;
    let is_own = !key.is_same_for_all() && key.source != awaited.step.rule.scope.key.source;
    is_foreseeable && is_own && rule.queue.is_none() && !ask.step.dry
}

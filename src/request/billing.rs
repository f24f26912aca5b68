//! `final_cost=`: a request is charged its `cost` first, and the difference when it ends.

use fleet::{Errand, Manner};
use limits::{Millis, Now, Unspent, parse_cost};
use store::{Claim, Fingerprint, Terms};

use super::ask::Ask;
use super::asking::Share;
use super::record::{Event, Record};
use crate::nginx::{OutOfMemory, Request, Value, now};

/// It is dropped with the request.
pub struct Bill<'r> {
    final_cost: &'r Value,
    terms: Terms,
    key: Fingerprint,
    paid: Now,
    /// With the time of the charge on Redis's clock.
    shared: Option<(Share<'r>, Millis)>,
}

impl<'r> Bill<'r> {
    /// For an ask that has been charged.
    pub fn open(
        record: Record<'r>,
        ask: &Ask<'r>,
        final_cost: &'r Value,
    ) -> Result<(), OutOfMemory> {
        let (Claim { terms, key }, paid) = (ask.claim(), now());
        let heard_at = || terms.zone.with_lease(key, paid, |lease, _| lease.report().at);
        let shared = ask.shared.map(|share| (share, heard_at()));
        let bill =
            record.request.own(Self { final_cost, terms: terms.clone(), key, paid, shared })?;
        record.add(Event::Billed(bill))
    }

    pub fn settle(&self, request: Request<'r>) {
        let cost =
            (!request.was_cut_short()).then(|| parse_cost(self.final_cost.evaluate(request)));
        let change = cost.flatten().map_or(0, |cost| i64::from(cost) - i64::from(self.terms.cost));
        let claim = Claim { terms: &self.terms, key: self.key };
        match self.shared {
            _ if change == 0 => {}
            None => claim.amend(change, self.paid, now()),
            Some((share, _)) if change > 0 && !share.link.is_alone() => {
                let cost = change.try_into().unwrap_or(u32::MAX);
                share.send(Errand::Ask(
                    None,
                    fleet::Ask { cost, manner: Manner::Forced, ..share.ask },
                ));
            }
            Some((share, paid_at)) => {
                let units = claim.amend_debt(share.alone(), change, self.paid, now());
                if change > 0 {
                    share.owe();
                } else if units > 0 {
                    share.send(Errand::Refund(share.ask.target, Unspent { units, paid_at }));
                }
            }
        }
    }
}

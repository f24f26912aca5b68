//! `final_cost=`: a request is charged its `cost` first, and the difference when it ends.

use std::rc::Rc;

use fleet::{Errand, Manner};
use limits::{Millis, Now, Unspent, parse_cost};

use super::ask::Own;
use super::record::{Event, Record};
use crate::nginx::{OutOfMemory, Request, Value, now};

/// It is dropped with the request.
pub struct Bill<'r> {
    final_cost: &'r Value,
    own: Rc<Own<'r>>,
    paid: Now,
    /// For a shared rule, the same on Redis's clock.
    paid_at: Millis,
}

impl<'r> Bill<'r> {
    /// For an ask that has been charged.
    pub fn open(
        record: Record<'r>,
        own: &Rc<Own<'r>>,
        final_cost: &'r Value,
    ) -> Result<(), OutOfMemory> {
        let paid = now();
        let heard_at = |_| own.terms.zone.with_lease(own.key, paid, |lease, _| lease.report().at);
        let bill =
            Self { final_cost, own: own.clone(), paid, paid_at: own.shared.map_or(0, heard_at) };
        record.add(Event::Billed(record.request.own(bill)?))
    }

    pub fn settle(&self, request: Request<'r>) {
        let (claim, paid_at) = (self.own.claim(), self.paid_at);
        let cost =
            (!request.was_cut_short()).then(|| parse_cost(self.final_cost.evaluate(request)));
        let change = cost.flatten().map_or(0, |cost| i64::from(cost) - i64::from(claim.terms.cost));
        match self.own.shared {
            _ if change == 0 => {}
            None => claim.amend(change, self.paid, now()),
            Some(share) if change > 0 && !share.link.is_alone() => {
                let cost = change.try_into().unwrap_or(u32::MAX);
                share.send(Errand::Ask(
                    None,
                    fleet::Ask { cost, manner: Manner::Forced, ..share.ask },
                ));
            }
            Some(share) => {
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

//! `final_cost=`: a request is charged its `cost` first, and the difference when it ends.

use std::rc::Rc;

use fleet::{Errand, Grant};
use limits::{Now, parse_cost};
use store::{Measure, Terms};

use super::asking::Sharer;
use super::own::Own;
use super::record::{Event, Record};
use crate::nginx::{OutOfMemory, Request, Value, now};

/// It is dropped with the request.
pub struct Bill<'r> {
    final_cost: &'r Value,
    own: Rc<Own<'r>>,
    paid: Now,
    /// For a shared rule, the same in Redis.
    grant: Option<Grant>,
}

impl<'r> Bill<'r> {
    /// For an ask that has been charged.
    pub fn open(
        record: Record<'r>,
        own: &Rc<Own<'r>>,
        final_cost: &'r Value,
    ) -> Result<(), OutOfMemory> {
        let paid = now();
        // Units from a lease were paid for when the node last heard of a grant.
        let leased = |sharer: Sharer<'_>| {
            let paid_at = own.terms.zone.with_lease(own.key, paid, |lease, _| lease.report().at);
            Grant { target: sharer.ask.target, units: own.terms.cost, paid_at: Some(paid_at) }
        };
        let grant = own.grant.get().or_else(|| own.shared.map(leased));
        let bill = Self { final_cost, own: own.clone(), paid, grant };
        record.add(Event::Billed(record.request.own(bill)?))
    }

    pub fn settle(&self, request: Request<'r>) {
        let claim = self.own.claim();
        let cost =
            (!request.was_cut_short()).then(|| parse_cost(self.final_cost.evaluate(request)));
        let change = cost.flatten().map_or(0, |cost| i64::from(cost) - i64::from(claim.terms.cost));
        match self.own.shared.zip(self.grant) {
            _ if change == 0 => {}
            None => claim.amend(change, self.paid, now()),
            Some((sharer, Grant { target, .. })) if change > 0 && !sharer.link.is_alone() => {
                let cost = change.try_into().unwrap_or(u32::MAX);
                sharer.send(Errand::Ask(
                    None,
                    fleet::Ask { target, cost, forced: true, ..sharer.ask },
                ));
            }
            Some((sharer, grant @ Grant { target, .. })) => {
                let Terms { zone, measure: Measure::Rate(limit), .. } = claim.terms else { return };
                let alone = Sharer { ask: fleet::Ask { target, ..sharer.ask }, ..sharer }.alone();
                let units = zone.amend_debt(target.key, limit, alone, (change, self.paid), now());
                if change > 0 {
                    sharer.owe();
                } else if units > 0 {
                    sharer.send(Grant { units, ..grant }.undo());
                }
            }
        }
    }
}

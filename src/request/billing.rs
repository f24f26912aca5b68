//! `final_cost=`: a request is charged its `cost` first, and the difference when it ends.

use fleet::{Command, Grant};
use limits::{Now, parse_cost};
use store::{Claim, Measure, Terms};

use super::ask::Ask;
use super::asking::Sharer;
use super::record::{Event, Record};
use crate::nginx::{OutOfMemory, Request, Value, now};

/// It is dropped with the request.
pub struct Bill<'r> {
    final_cost: &'r Value,
    ask: Ask<'r>,
    paid: Now,
    /// For a shared rule, the same in Redis.
    grant: Option<Grant>,
}

impl<'r> Bill<'r> {
    /// For an ask that has been charged.
    pub fn open(
        record: Record<'r>,
        ask: &Ask<'r>,
        final_cost: &'r Value,
    ) -> Result<(), OutOfMemory> {
        let (paid, Claim { terms, key }) = (now(), ask.claim());
        // Units from a lease were paid for when the node last heard of a grant.
        let leased = |sharer: Sharer<'_>| {
            let paid_at = terms.zone.with_lease(key, paid, |lease, _| lease.report().at);
            Grant { target: sharer.ask.target, units: terms.cost, paid_at: Some(paid_at) }
        };
        let grant =
            ask.own.as_ref().and_then(|own| own.grant.get().or_else(|| own.shared.map(leased)));
        let bill = Self { final_cost, ask: ask.clone(), paid, grant };
        record.add(Event::Billed(record.request.own(bill)?))
    }

    pub fn settle(&self, request: Request<'r>) {
        let claim = self.ask.claim();
        let cost = parse_cost(self.final_cost.evaluate(request));
        let change = cost.map_or(0, |cost| i64::from(cost) - i64::from(claim.terms.cost));
        // Hanging up neither earns a refund nor spares a charge.
        let change = if request.was_cut_short() { change.max(0) } else { change };
        match self.ask.shared().zip(self.grant) {
            _ if change == 0 => {}
            Some((sharer, grant)) => self.settle_shared(sharer, grant, change),
            None => claim.amend(change, self.paid, now()),
        }
    }

    fn settle_shared(&self, mut sharer: Sharer<'_>, grant: Grant, change: i64) {
        sharer.ask.target = grant.target;
        if change > 0 && !sharer.link.is_down() {
            let cost = change.try_into().unwrap_or(u32::MAX);
            return sharer
                .send(Command::Ask(None, fleet::Ask { cost, forced: true, ..sharer.ask }));
        }
        // A refund comes first off what the node has yet to be charged.
        let Terms { zone, measure: Measure::Rate(limit), .. } = self.ask.claim().terms else {
            return;
        };
        let units =
            zone.amend_debt(grant.target.key, limit, sharer.alone(), (change, self.paid), now());
        if change > 0 {
            sharer.owe();
        } else if units > 0 {
            sharer.send(Grant { units, ..grant }.undo());
        }
    }
}

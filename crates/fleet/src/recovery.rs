//! What a node makes good after an outage: the counts that Redis has lost, and its own debts.

use limits::{Debt, Kind, Millis, Now};
use store::{Fingerprint, Zone};

use crate::leasing::{opening, overhear};
use crate::{Client, Failure, Order, Step, Target};

/// A count that ends sooner is restored only when its key is next asked about.
const WORTH_RESTORING: Millis = 2000;

/// Others' calls get their turn between ours.
const PER_CALL: usize = 128;

impl Client {
    /// Sends the counts that the node knows of. Those that Redis still has are left as they are.
    pub(crate) fn restore(&mut self, zone: &Zone, clock: fn() -> Now) -> Result<(), Failure> {
        let link = self.server.mark();
        zone.keys_with(Kind::Lease, clock()).chunks(PER_CALL).try_for_each(|keys| {
            let order = |key: &Fingerprint| {
                zone.with_lease(*key, clock(), |lease, now| {
                    let wanted =
                        lease.address.link == link && lease.known(now).empty_in >= WORTH_RESTORING;
                    wanted.then(|| Order { name: lease.address.name, steps: opening(lease, now) })
                })
            };
            let orders: Vec<_> = keys.iter().filter_map(order).collect();
            self.count(&orders).into_iter().try_for_each(|reply| reply.map(drop))
        })
    }

    /// Charges what the node admitted on its own. A payment that goes unanswered is not made again.
    pub(crate) fn pay(&mut self, zone: &Zone, clock: fn() -> Now) -> Result<(), Failure> {
        let link = self.server.mark();
        zone.keys_with(Kind::Debt, clock()).chunks(PER_CALL).try_for_each(|keys| {
            let order = |key: &Fingerprint| {
                let (name, step) = zone.with_debt(*key, clock(), |debt, now| {
                    let Debt { address, owed: units, doubt, doubt_since: since, ends, .. } = *debt;
                    (address.link == link).then_some(())?;
                    (debt.owed, debt.paying) = (0, units);
                    let empty_in = ends.saturating_sub(now.steady);
                    Some((address.name, Step::Owe { units, doubt, since, empty_in }))
                })?;
                let mut steps = zone.with_lease(*key, clock(), |lease, now| opening(lease, now));
                steps.push(step);
                Some((Target { zone: 0, key: *key, name }, Order { name, steps }))
            };
            let (targets, orders): (Vec<_>, Vec<_>) = keys.iter().filter_map(order).unzip();
            let mut outcome = Ok(());
            for (target, reply) in targets.into_iter().zip(self.count(&orders)) {
                reply.iter().for_each(|reply| overhear(zone, target, link, reply, clock()));
                zone.with_debt(target.key, clock(), |debt, _| {
                    let paying = std::mem::take(&mut debt.paying);
                    match &reply {
                        Err(Failure { doubt_since: None, .. }) => {
                            debt.owed = debt.owed.saturating_add(paying)
                        }
                        _ if debt.owed == 0 => *debt = Debt::default(),
                        _ => debt.doubt = 0,
                    }
                });
                outcome = outcome.and(reply.map(drop));
            }
            outcome
        })
    }
}

//! Recovery after an outage: restoring the counts that Redis has lost, and paying debts.

use limits::{Debt, Kind, Millis, Now};
use store::{Fingerprint, Zone};

use crate::leasing::{refresh_lease, restore_steps};
use crate::{Client, Failure, Order, Step, Target};

/// The least time that a count must have left to be restored at once. Others are restored when
/// their keys are next charged.
const WORTH_RESTORING: Millis = 2000;

/// The most keys in one call, so that other nodes' calls get their turn in between.
const PER_CALL: usize = 128;

impl Client {
    /// Sends the counts that the node knows of. Those that Redis still has are left as they are.
    pub(crate) fn restore(&mut self, zone: &Zone, clock: fn() -> Now) -> Result<(), Failure> {
        let redis = self.server.mark();
        zone.keys_with(Kind::Lease, clock()).chunks(PER_CALL).try_for_each(|keys| {
            let order = |key: &Fingerprint| {
                zone.with_lease(*key, clock(), |lease, now| {
                    let wanted = lease.address.redis == redis
                        && lease.known(now).empty_in >= WORTH_RESTORING;
                    wanted.then(|| Order {
                        name: lease.address.name,
                        steps: restore_steps(lease, now),
                    })
                })
            };
            let orders: Vec<_> = keys.iter().filter_map(order).collect();
            self.count(&orders).into_iter().try_for_each(|reply| reply.map(drop))
        })
    }

    /// Charges what the node admitted during the fallback. A payment that goes unanswered is not
    /// made again.
    pub(crate) fn pay(&mut self, zone: &Zone, clock: fn() -> Now) -> Result<(), Failure> {
        let redis = self.server.mark();
        zone.keys_with(Kind::Debt, clock()).chunks(PER_CALL).try_for_each(|keys| {
            let order = |key: &Fingerprint| {
                let (name, step) = zone.with_debt(*key, clock(), |debt, now| {
                    let Debt { address, owed: units, doubt, doubt_since: since, ends, .. } = *debt;
                    if address.redis != redis {
                        return None;
                    }
                    (debt.owed, debt.paying) = (0, units);
                    let empty_in = ends.saturating_sub(now.steady);
                    Some((address.name, Step::Owe { units, doubt, since, empty_in }))
                })?;
                let mut steps =
                    zone.with_lease(*key, clock(), |lease, now| restore_steps(lease, now));
                steps.push(step);
                Some((Target { zone: 0, key: *key, name }, Order { name, steps }))
            };
            let (targets, orders): (Vec<_>, Vec<_>) = keys.iter().filter_map(order).unzip();
            let mut outcome = Ok(());
            for (target, reply) in targets.into_iter().zip(self.count(&orders)) {
                reply.iter().for_each(|reply| refresh_lease(zone, target, redis, reply, clock()));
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

//! A node's thread for one Redis: the heartbeat, recovery, and the lists.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use limits::Now;
use store::{Lead, List, Zone};

use crate::resets::heed_pardons;
use crate::{Client, Event, Failure, Notify, Script, Topology, sentinels};

static BEAT: LazyLock<Script> = LazyLock::new(|| Script::timed(include_str!("scripts/beat.lua")));

const BETWEEN_BEATS: Duration = Duration::from_millis(250);

/// After an outage the other nodes get this long to be seen again, before they count as dead.
const REGROUPING: Duration = Duration::from_secs(5);

const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(60);

pub struct FleetSync {
    pub lead: Arc<Lead>,
    pub client: Client,
    pub zones: Vec<Zone>,
    /// The live changes come last.
    pub lists: Vec<List>,
    pub clock: fn() -> Now,
    pub notify: Notify,
}

impl FleetSync {
    pub fn run(mut self) -> ! {
        let (mut trouble, mut failing, mut complained) = (Instant::now(), false, None);
        let mut pulse = u64::MAX;
        // A state file may have brought some.
        self.client.health.owe();
        let Client { server, health, .. } = &self.client;
        if matches!(server.topology, Topology::Sentinel(..))
            && let Err(error) = sentinels::watch(server, health, &self.lead, &self.notify)
        {
            let line = format!("redis \"{}\" cannot follow a failover: {error}", server.name);
            (self.notify)(Event::Error(line));
        }
        loop {
            // A worker that is draining may know of another server, or an old password.
            if !self.lead.is_held() {
                thread::sleep(BETWEEN_BEATS);
                continue;
            }
            let (began, was_alone) = (Instant::now(), self.client.health.is_down());
            if was_alone && !failing {
                // The calls that were under way get time to fail, and to say what is in doubt.
                thread::sleep(BETWEEN_BEATS);
                trouble = began;
            }
            let tended = self.tend(was_alone, trouble.elapsed() < REGROUPING);
            failing = tended.is_err();
            let Client { server, health, .. } = &self.client;
            match &tended {
                Err(failure) => {
                    self.client.fail(failure, &self.notify);
                    trouble = began;
                }
                Ok(()) if was_alone => {
                    if health.recover() {
                        (self.notify)(Event::Warning(format!("redis \"{}\" is back", server.name)));
                    }
                    // At once, for what was admitted during the last payment.
                    continue;
                }
                Ok(()) => {}
            }
            if failing || !self.exchange_lists(&mut complained) {
                pulse = self
                    .lists
                    .last()
                    .map_or(pulse, |changes| heed_pardons(changes, pulse, &self.zones, self.clock));
                thread::sleep(BETWEEN_BEATS.saturating_sub(began.elapsed()));
            }
        }
    }

    fn tend(&mut self, was_alone: bool, regrouping: bool) -> Result<(), Failure> {
        let (health, client) = (self.client.health.clone(), &mut self.client);
        // One key vouches for one server, and a Cluster has several.
        let is_cluster = matches!(client.server.topology, Topology::Cluster);
        client.check(was_alone || is_cluster)?;

        let (key, node) = (client.server.key("nodes"), format!("{:016x}", health.node()));
        let mut replies = client.run(
            &BEAT,
            1,
            |_| key.clone(),
            |_, command, _, deadline| {
                command.arg(1).arg(&key).arg(deadline).arg(&node);
            },
        );
        let reply = replies.pop().transpose()?.unwrap_or_default();
        let (nodes, beat, last): (u32, u64, u64) =
            redis::from_redis_value(reply).map_err(Failure::new)?;
        health.set_nodes(if regrouping { nodes.max(health.nodes()) } else { nodes });

        let acknowledged = health.beat().swap(0, Relaxed);
        if acknowledged == 0 || last < acknowledged || was_alone && is_cluster {
            self.zones.iter().try_for_each(|zone| client.restore(zone, self.clock))?;
            // So that each worker tells of its slots again.
            health.renew();
        }
        health.beat().store(beat, Relaxed);
        if health.take_owing() {
            let paid = self.zones.iter().try_for_each(|zone| client.pay(zone, self.clock));
            paid.inspect_err(|_| health.owe())?;
        }
        Ok(())
    }

    /// True if some list has more to trade. Trouble with a list does not stop the counting.
    fn exchange_lists(&mut self, complained: &mut Option<Instant>) -> bool {
        let (began, mut busy) = (Instant::now(), self.lists.iter().collect::<Vec<_>>());
        while !busy.is_empty() && began.elapsed() < BETWEEN_BEATS {
            busy.retain(|list| match self.client.exchange(list, self.clock) {
                Ok(has_more) => has_more,
                Err(failure) => {
                    if complained.is_none_or(|last| last.elapsed() > BETWEEN_COMPLAINTS) {
                        let (name, redis) = (&list.settings.name, &self.client.server.name);
                        let line = format!("list \"{name}\" could not be kept in step with redis \"{redis}\": {failure}");
                        (self.notify)(Event::Warning(line));
                        *complained = Some(began);
                    }
                    false
                }
            });
        }
        !busy.is_empty()
    }
}

//! What a worker's background threads work on. Each has handles of its own.

use std::cell::RefCell;
use std::sync::Arc;

use admin::{Admin, ListView, RuleView, Strikes, Watcher, ZoneView};
use fleet::{Client, FleetSync, RedisWorker};
use limits::Calendar;
use store::{Lead, List, Zone, ZoneError};

use super::{Config, Link, ListConfig, Rule, Sharing, ZoneConfig};
use crate::nginx::system_now;

pub struct Threads {
    pub admin: Admin,
    pub watcher: Option<Watcher>,
    /// One for each Redis, in order.
    pub askers: Vec<RedisWorker>,
    pub stewards: Vec<FleetSync>,
}

impl Config {
    pub fn needs_threads(&self) -> bool {
        self.needs_board() || self.folder.get().is_some() || !self.lists.is_empty()
    }

    /// The `first` worker also does what a node does once. nginx replaces it if it dies.
    pub fn threads(
        &self,
        first: bool,
        notify: &admin::Notify,
        tell: &fleet::Notify,
    ) -> Result<Threads, ZoneError> {
        let (clock, lists) = (system_now, self.list_handles(|it| it.file.is_some())?);
        let watcher = (!lists.is_empty()).then(|| Watcher { lists, clock, notify: notify.clone() });
        let lead = self
            .board
            .get()
            .filter(|_| first && !self.links.is_empty())
            .map(Lead::take)
            .map(Arc::new);
        let (mut askers, mut stewards) = (Vec::new(), Vec::new());
        for (link, client) in self.links.iter().zip(self.clients()) {
            let (zones, calendars) = (self.zone_handles(|_| true)?, self.calendars());
            askers.push(RedisWorker { client, zones, calendars, clock, notify: tell.clone() });
            stewards.extend(
                lead.clone().map(|lead| self.steward(link, lead, tell)).transpose()?.flatten(),
            );
        }
        Ok(Threads { admin: self.admin(notify)?, watcher, askers, stewards })
    }

    fn clients(&self) -> impl Iterator<Item = Client> {
        self.links
            .iter()
            .filter_map(|link| Some(Client::new(link.server.clone(), link.health.get()?.clone())))
    }

    /// By [`Rule::index`].
    fn calendars(&self) -> Vec<Calendar> {
        self.rules_in_order().iter().map(|rule| Calendar::clone(&rule.calendar)).collect()
    }

    fn steward(
        &self,
        link: &Link,
        lead: Arc<Lead>,
        notify: &fleet::Notify,
    ) -> Result<Option<FleetSync>, ZoneError> {
        let index = usize::from(link.server.index);
        let is_ours =
            |sharing: &Option<Sharing>| sharing.as_ref().and_then(Sharing::index) == Some(index);
        let counts_here = |zone: &ZoneConfig| {
            self.rules
                .values()
                .any(|rule| is_ours(&rule.sharing) && rule.zone.text == zone.name.text)
        };
        let (zones, mut lists) =
            (self.zone_handles(counts_here)?, self.list_handles(|it| is_ours(&it.sharing))?);
        lists.extend(link.steering.get().map(|it| it.changes.borrow().list.handle()).transpose()?);
        let (clock, notify) = (system_now, notify.clone());
        Ok(self.clients().nth(index).map(|client| FleetSync {
            lead,
            client,
            zones,
            lists,
            clock,
            notify,
        }))
    }

    fn admin(&self, notify: &admin::Notify) -> Result<Admin, ZoneError> {
        let zones =
            self.zones.iter().zip(self.zone_handles(|_| true)?).map(|(config, zone)| ZoneView {
                name: config.name.text.clone(),
                zone,
                size: config.size as u64,
                has_lasting_counts: self.folder.get().is_some(),
                panel: config.panel.get().cloned(),
            });
        let lists =
            self.lists.iter().zip(self.list_handles(|_| true)?).map(|(config, list)| ListView {
                list,
                link: config.sharing.as_ref().and_then(Sharing::index),
                panel: config.scope.panel.get().cloned(),
            });
        let mut strikes = Vec::new();
        for rule in self.rules.values() {
            let list = rule.ban.as_ref().and_then(|ban| self.list(&ban.list).ok());
            let zone = self.zone(&rule.zone).ok().and_then(|config| config.zone.get());
            if let (Some(list), Some(zone), Some(keys)) = (list, zone, rule.enforced_spaces.get()) {
                strikes.push(Strikes { list: list.index, zone: zone.handle()?, keys: *keys });
            }
        }
        let mut rules: Vec<_> = self.rules.values().filter_map(|rule| self.view(rule)).collect();
        rules.sort_by(|a, b| a.written.name.cmp(&b.written.name));
        let changes =
            self.steerings().map(|it| it.changes.borrow().handle(system_now()).map(RefCell::new));
        Ok(Admin {
            folder: self.folder.get().cloned(),
            zones: zones.collect(),
            lists: lists.collect(),
            board: self.board.get().cloned(),
            rules,
            clients: self.clients().map(RefCell::new).collect(),
            changes: changes.collect::<Result<_, _>>()?,
            strikes,
            proxy_detector: self.proxy_detector.get().cloned(),
            clock: system_now,
            notify: notify.clone(),
            leaving: Default::default(),
        })
    }

    fn view(&self, rule: &Rule) -> Option<RuleView> {
        let (scope, zone) = (&rule.scope, self.zone(&rule.zone).ok()?);
        Some(RuleView {
            panel: scope.panel.get()?.clone(),
            written: rule.written(),
            naming: scope.naming.get()?.clone(),
            spaces: *rule.enforced_spaces.get()?,
            calendar: Calendar::clone(&rule.calendar),
            zone: zone.index.into(),
            link: rule.sharing.as_ref().and_then(Sharing::index),
            ban: rule.ban.as_ref().map(|ban| ban.list.text.clone()),
            by_client: scope.key.value.is_none(),
            falls_back: scope.falls_back(),
            has_queue: rule.queue.is_some(),
        })
    }

    fn zone_handles(&self, wanted: impl Fn(&ZoneConfig) -> bool) -> Result<Vec<Zone>, ZoneError> {
        self.zones
            .iter()
            .filter(|it| wanted(it))
            .filter_map(|it| it.zone.get())
            .map(|it| it.handle())
            .collect()
    }

    fn list_handles(&self, wanted: impl Fn(&ListConfig) -> bool) -> Result<Vec<List>, ZoneError> {
        self.lists
            .iter()
            .filter(|it| wanted(it))
            .filter_map(|it| it.list.get())
            .map(List::handle)
            .collect()
    }
}

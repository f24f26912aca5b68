//! An accepted configuration, on its way into the workers.

use std::io;

use keeper::{Keeper, Notify, Strikes, Watcher};
use store::{List, ZoneError};

use super::{Config, ListConfig};
use crate::nginx::system_now;

impl Config {
    /// The configuration has been accepted. Ties each rule to its zone.
    pub fn attach(&self) {
        self.lists.iter().for_each(|list| list.scope.bind(std::iter::empty()));
        for config in &self.zones {
            config.replaces.take().inspect(|old| old.retire());
            config.forgotten_reported.set(config.zone.get().map_or(0, |zone| zone.forgotten()));
        }
        for step in self.steps.values() {
            self.zone(&step.rule.zone).into_iter().for_each(|zone| step.attach(zone));
        }
    }

    /// Prepares a freshly forked process.
    pub fn join(&self) -> io::Result<()> {
        self.folder.get().iter().try_for_each(|folder| folder.join())?;
        self.lists.iter().filter_map(|config| config.list.get()).try_for_each(List::join)?;
        self.zones.iter().filter_map(|config| config.zone.get()).try_for_each(|zone| zone.join())
    }

    pub fn needs_keeper(&self) -> bool {
        self.has_api || self.folder.get().is_some() || !self.lists.is_empty()
    }

    /// What a worker's background threads work on.
    pub fn background(&self, notify: &Notify) -> Result<(Keeper, Watcher), ZoneError> {
        let mut zones = Vec::new();
        for config in self.zones.iter().filter(|zone| self.has_lasting_rule(zone)) {
            if let Some(zone) = config.zone.get() {
                zones.push((config.name.text.clone(), zone.handle()?));
            }
        }
        let mut strikes = Vec::new();
        for step in self.steps.values() {
            if let (Some(list), Some(own)) = (&step.bans_on, step.strikes.get()) {
                strikes.push(Strikes {
                    list: list.index,
                    zone: own.terms.zone.handle()?,
                    keys: own.keys,
                });
            }
        }

        let (folder, clock, leaving) = (self.folder.get().cloned(), system_now, Default::default());
        let (lists, with_files) =
            (self.list_handles(|_| true)?, self.list_handles(|it| it.file.is_some())?);
        let keeper =
            Keeper { folder, zones, lists, strikes, clock, notify: notify.clone(), leaving };
        Ok((keeper, Watcher { lists: with_files, clock, notify: notify.clone() }))
    }

    fn list_handles(&self, wanted: fn(&ListConfig) -> bool) -> Result<Vec<List>, ZoneError> {
        self.lists
            .iter()
            .filter(|it| wanted(it))
            .filter_map(|it| it.list.get())
            .map(List::handle)
            .collect()
    }
}

//! Gives a configuration its zones and lists: from the one before it, from the binary before
//! it, from the state folder, or empty.
//!
//! This runs in the master while old workers are live, and is not undone if the reload fails.
//! So it changes only what is new.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use keeper::{Keeper, Notice, Strikes};
use store::{Folder, Inheritance, List, Pages, Region, Zone, ZoneError, memory_file};

use super::{Config, ConfigError, ListConfig, ZoneConfig};
use crate::nginx::{Level, now, system_now};

/// What nginx knows of the surroundings.
pub struct Site<'a> {
    pub previous: Option<&'a Config>,
    pub inheritance: Inheritance,
    /// The zones that nginx has just mapped. The others have the memory that they had.
    pub fresh: Vec<(String, Pages)>,
    pub worker_user: u32,
    /// `nginx -t`, perhaps beside a running nginx, whose state it must leave alone.
    pub testing: bool,
    pub log: &'a dyn Fn(Level, String),
}

impl Site<'_> {
    fn or_afresh<T>(&self, name: &str, inherited: Option<Result<T, ZoneError>>) -> Option<T> {
        let warn =
            |error| (self.log)(Level::Warn, format!("\"{name}\" does not carry over: {error}"));
        inherited?.map_err(warn).ok()
    }
}

impl Config {
    pub fn set_up(&self, mut site: Site<'_>) -> Result<(), ConfigError> {
        if let Some((path, origin)) =
            self.state_path.as_ref().filter(|(path, _)| self.needs_folder(path))
        {
            let previous = site.previous.and_then(|config| config.folder.get()).map(Arc::as_ref);
            let folder = Folder::prepare(path, site.worker_user).and_then(|folder| {
                (!site.testing).then(|| folder.lock(previous, &mut site.inheritance)).transpose()
            });
            let folder = folder.map_err(|error| {
                let advice = format!("{error}; expected \"throttle_state_path\" to name a folder that is this nginx's own and that its workers can write, or to be \"off\"");
                ConfigError::new("cannot keep state in", &path.to_string_lossy(), advice).at(origin)
            })?;
            folder.map(|folder| self.folder.set(folder.into()));
        }

        let failed = |name: &super::Name, error: &dyn Display| name.error("cannot set up", error);
        for config in &self.zones {
            let zone =
                self.zone_for(config, &mut site).map_err(|error| failed(&config.name, &error))?;
            config.zone.get_or_init(|| zone);
        }
        for config in &self.lists {
            let name = &config.scope.name;
            let mut list =
                self.list_for(config, &mut site).map_err(|error| failed(name, &error))?;
            if let Some(path) = &config.file {
                list = list.with_file(path).map_err(|error| {
                    ConfigError::plain(format!("{error}, for list \"{}\"", name.text))
                        .at(&name.origin)
                })?;
            }
            config.list.get_or_init(|| list);
        }
        site.previous.inspect(|previous| self.warn_of_moved_rules(previous, &site));
        Ok(())
    }

    /// A list that only has a file has no state, unless an earlier configuration gave it some.
    fn needs_folder(&self, path: &Path) -> bool {
        let changes = self.has_api || self.steps.values().any(|step| step.rule.ban.is_some());
        self.zones.iter().any(|zone| self.has_lasting_rule(zone))
            || self.lists.iter().any(|list| changes || path.join(list.settings.identity()).exists())
    }

    fn has_lasting_rule(&self, zone: &ZoneConfig) -> bool {
        self.steps
            .values()
            .any(|step| step.rule.is_lasting() && step.rule.zone.text == zone.name.text)
    }

    fn zone_for(&self, config: &ZoneConfig, site: &mut Site<'_>) -> Result<Rc<Zone>, ZoneError> {
        let name = &config.name.text;
        let previous = site.previous.and_then(|it| it.zone(&config.name).ok()?.zone.get().cloned());
        let Some((_, pages)) = site.fresh.extract_if(.., |(fresh, _)| fresh == name).next() else {
            return previous.ok_or(ZoneError::Layout);
        };

        let inherited = site.inheritance.take(name).map(|file| {
            let size = file.metadata()?.len() as usize;
            Ok((Zone::open(Region::new(file.try_clone()?, size)?)?, file))
        });
        let old = match site.or_afresh(name, inherited) {
            Some((old, file)) if old.size() == pages.size() => {
                drop(old);
                return Ok(Zone::open(Region::replacing(file, pages)?)?.into());
            }
            inherited => previous.or(inherited.map(|(old, _)| old.into())),
        };

        let region = Region::replacing(memory_file(name, pages.size() as u64)?, pages)?;
        let zone = match (&old, self.folder.get()) {
            (Some(old), _) => Zone::succeed(region, old, now()),
            (None, Some(folder)) => {
                Zone::load(region, name, folder, now(), &mut |it| (site.log)(Level::Error, it))
            }
            (None, None) => Zone::create(region, now()),
        };
        config.replaces.set(old);
        Ok(zone?.into())
    }

    fn list_for(&self, config: &ListConfig, site: &mut Site<'_>) -> Result<List, ZoneError> {
        let settings = &config.settings;
        let mut before = site.previous.iter().flat_map(|previous| &previous.lists);
        if let Some(old) = before
            .find(|old| old.settings.identity() == settings.identity())
            .and_then(|old| old.list.get())
        {
            return old.succeed(settings.clone());
        }
        let inherited = List::inherit(settings, &mut site.inheritance);
        if let Some(list) = site.or_afresh(&settings.name, inherited) {
            return Ok(list);
        }
        let list = List::create(settings.clone(), now())?;
        if let Some(folder) = self.folder.get() {
            list.load(folder, now(), &mut |it| (site.log)(Level::Error, it))?;
        }
        Ok(list)
    }

    fn warn_of_moved_rules(&self, previous: &Self, site: &Site<'_>) {
        for (name, rule) in &self.rules {
            if previous.rules.get(name).is_some_and(|old| old.zone.text != rule.zone.text) {
                (site.log)(
                    Level::Warn,
                    format!("rule \"{name}\" starts afresh in zone \"{}\"", rule.zone.text),
                );
            }
        }
    }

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

    /// What a worker's background thread works on.
    pub fn keeper(&self, notify: Box<dyn Fn(Notice) + Send>) -> Result<Keeper, ZoneError> {
        let mut keeper = Keeper {
            folder: self.folder.get().cloned(),
            zones: Vec::new(),
            lists: self
                .lists
                .iter()
                .filter_map(|it| it.list.get())
                .map(List::handle)
                .collect::<Result<_, _>>()?,
            strikes: Vec::new(),
            clock: system_now,
            notify,
        };
        for config in self.zones.iter().filter(|zone| self.has_lasting_rule(zone)) {
            keeper.zones.extend(
                config
                    .zone
                    .get()
                    .map(Rc::as_ref)
                    .map(Zone::handle)
                    .transpose()?
                    .map(|zone| (config.name.text.clone(), zone)),
            );
        }
        for step in self.steps.values() {
            if let (Some(list), Some(strikes)) = (&step.bans_on, step.strikes.get()) {
                keeper.strikes.push(Strikes {
                    list: list.index,
                    zone: strikes.terms.zone.handle()?,
                    keys: strikes.keys,
                });
            }
        }
        Ok(keeper)
    }
}

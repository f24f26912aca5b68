//! Gives a configuration its zones and lists: from the one before it, from the binary before
//! it, from the state folder, or empty.
//!
//! This runs in the master while old workers are live, and is not undone if the reload fails.
//! So it changes only what is new.

use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use keeper::Changes;
use store::{
    Board, Folder, Inheritance, List, ListSettings, Pages, Region, Zone, ZoneError, memory_file,
};

use super::{Config, ConfigError, Steering, ZoneConfig};
use crate::nginx::{Level, now};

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
            if let Some(folder) = folder {
                self.folder.get_or_init(|| folder.into());
            }
        }

        let failed = |name: &super::Name, error: &dyn Display| name.error("cannot set up", error);
        for config in &self.zones {
            let zone =
                self.zone_for(config, &mut site).map_err(|error| failed(&config.name, &error))?;
            config.zone.get_or_init(|| zone);
        }
        for config in &self.lists {
            let (name, identity) = (&config.scope.name, config.settings.identity());
            let mut before = site.previous.iter().flat_map(|previous| &previous.lists);
            let old = before
                .find(|old| old.settings.identity() == identity)
                .and_then(|old| old.list.get());
            let list = self.list_for(&config.settings, old, &mut site);
            let mut list = list.map_err(|error| failed(name, &error))?;
            if let Some(path) = &config.file {
                let at_fault = |error| {
                    ConfigError::plain(format!("{error}, for list \"{}\"", name.text))
                        .at(&name.origin)
                };
                let warning;
                (list, warning) = list.with_file(path, old).map_err(at_fault)?;
                if let Some(error) = warning {
                    (site.log)(
                        Level::Warn,
                        format!("list \"{}\" keeps its old entries: {error}", name.text),
                    );
                }
            }
            config.list.get_or_init(|| list);
        }
        if self.needs_board() {
            self.set_up_live(&mut site).map_err(|error| {
                ConfigError::plain(format!("cannot set up the live figures and changes: {error}"))
            })?;
        }
        site.previous.inspect(|previous| self.warn_of_moved_rules(previous, &site));
        Ok(())
    }

    fn set_up_live(&self, site: &mut Site<'_>) -> Result<(), ZoneError> {
        let previous = site.previous;
        let board = previous.and_then(|it| it.board.get().cloned()).or_else(|| {
            let inherited = Board::inherit(&mut site.inheritance);
            site.or_afresh("figures", inherited)
        });
        let _ = self.board.set(board.map_or_else(Board::create, Ok)?);

        let own = self.has_api.then_some((None, &self.steering));
        for (link, place) in self.links.iter().map(|link| (Some(link), &link.steering)).chain(own) {
            let settings = Changes::settings(link.map(|link| link.name.text.as_str()));
            let is_same =
                |it: &&Rc<Steering>| it.changes.borrow().list.settings.name == settings.name;
            let before = previous.and_then(|previous| previous.steerings().find(is_same));
            let old = before.map(|it| it.changes.borrow());
            let list = self.list_for(&settings, old.as_ref().map(|it| &it.list), site)?;
            drop(old);
            let index = link.map(|link| link.server.link);
            let rules =
                self.rules.values().filter(|rule| rule.link().map(|it| it.server.link) == index);
            let _ = place.set(Steering::new(list, rules, before.map(Rc::as_ref)).into());
        }
        Ok(())
    }

    /// A list that only has a file has no state, unless an earlier configuration gave it some.
    fn needs_folder(&self, path: &Path) -> bool {
        let bans = self.steps.values().any(|step| step.rule.ban.is_some());
        let changes =
            |list: &ListSettings| bans || list.is_shared || path.join(list.identity()).exists();
        self.has_api && !(self.rules.is_empty() && self.lists.is_empty())
            || self.zones.iter().any(|zone| self.has_lasting_rule(zone))
            || self.lists.iter().any(|list| changes(&list.settings))
    }

    pub(super) fn has_lasting_rule(&self, zone: &ZoneConfig) -> bool {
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
            Some((old, file)) if old.size() == pages.size() && old.has_current_layout() => {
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

    fn list_for(
        &self,
        settings: &ListSettings,
        old: Option<&List>,
        site: &mut Site<'_>,
    ) -> Result<List, ZoneError> {
        if let Some(old) = old {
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
}

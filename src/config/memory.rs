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

use keeper::Changes;
use limits::RuleKind;
use store::{
    Board, Folder, Inheritance, List, ListSettings, Pages, Region, Zone, ZoneError, memory_file,
};

use super::{Config, ConfigError, Rule, Steering, ZoneConfig};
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
    /// Logs a warning about the configuration, which `nginx -t` and a starting nginx also print.
    pub warn: &'a dyn Fn(String),
}

impl Site<'_> {
    fn or_afresh<T>(&self, name: &str, inherited: Option<Result<T, ZoneError>>) -> Option<T> {
        let warn =
            |error| (self.log)(Level::Error, format!("\"{name}\" does not carry over: {error}"));
        inherited?.map_err(warn).ok()
    }
}

/// Whether a tier, or a live change on another node, could give a key a period that is saved.
/// Most never do, so such a rule alone is no reason to refuse a start.
fn may_meet_long_period(rule: &Rule) -> bool {
    let has_period = !matches!(rule.kind, RuleKind::Concurrency | RuleKind::Bandwidth);
    has_period && (rule.rate.variable.is_some() || rule.sharing.is_some())
}

impl Config {
    pub fn set_up(&self, mut site: Site<'_>) -> Result<(), ConfigError> {
        self.open_folder(&mut site)?;
        let cannot_keep =
            |error| ConfigError::plain(format!("cannot keep the old workers' memory: {error}"));
        if let Some(previous) = site.previous {
            site.inheritance.add_in_use(&previous.unused.borrow()).map_err(cannot_keep)?;
        }

        let failed = |name: &super::Name, error: &dyn Display| name.error("cannot set up", error);
        for config in &self.zones {
            let zone =
                self.zone_for(config, &mut site).map_err(|error| failed(&config.name, &error))?;
            config.zone.get_or_init(|| zone);
        }
        let proxies = self.set_up_proxies()?;
        for config in &self.lists {
            let (name, identity) = (&config.scope.name, config.settings.identity());
            let mut before = site.previous.iter().flat_map(|previous| &previous.lists);
            let old = before
                .find(|old| old.settings.identity() == identity)
                .and_then(|old| old.list.get());
            let list = self.list_for(&config.settings, old, &mut site);
            let list = list.map_err(|error| failed(name, &error))?.with_proxies(proxies.clone());
            let list = config.load_file(list, old, &site)?;
            config.list.get_or_init(|| list);
        }
        if self.needs_board() {
            self.set_up_live(&mut site).map_err(|error| {
                ConfigError::plain(format!("cannot set up the live figures and changes: {error}"))
            })?;
        }
        site.previous.inspect(|previous| self.warn_of_moved_rules(previous, &site));
        self.keep_unused(&site).map_err(cannot_keep)
    }

    fn open_folder(&self, site: &mut Site<'_>) -> Result<(), ConfigError> {
        let Some((path, origin)) = &self.state_path else { return Ok(()) };
        let is_needed = self.needs_folder(path);
        if !is_needed && !self.steps.values().any(|step| may_meet_long_period(&step.rule)) {
            return Ok(());
        }
        let previous = site.previous.and_then(|config| config.folder.get()).map(Arc::as_ref);
        let folder = Folder::prepare(path, site.worker_user).and_then(|folder| {
            (!site.testing).then(|| folder.lock(previous, &mut site.inheritance)).transpose()
        });
        match folder {
            Ok(Some(folder)) => _ = self.folder.set(folder.into()),
            Ok(None) => {}
            Err(error) => {
                let advice = format!(
                    "{error}; expected \"throttle_state_path\" to name a folder that is this nginx's own and that its workers can write, or to be \"off\""
                );
                let error =
                    ConfigError::new("cannot keep state in", &path.to_string_lossy(), advice);
                if is_needed {
                    return Err(error.at(origin));
                }
                let line =
                    format!("a restart will forget long tiers' counts: {}", error.at(origin));
                (site.log)(Level::Error, line);
            }
        }
        Ok(())
    }

    /// Keeps the memory that only older workers use, for a reload that brings its name back.
    fn keep_unused(&self, site: &Site<'_>) -> io::Result<()> {
        let mut unused = self.unused.borrow_mut();
        unused.old_master = site.inheritance.old_master;
        unused.add_in_use(&site.inheritance)?;
        let Some(previous) = site.previous else { return Ok(()) };
        for config in previous.zones.iter().filter(|old| self.zone(&old.name).is_err()) {
            if let Some(zone) = config.zone.get() {
                zone.keep_in(&config.name.text, &mut unused)?;
            }
        }
        let mut in_use = Vec::new();
        self.for_each_list(|list| {
            in_use.push(list.settings.identity());
            Ok(())
        })?;
        previous.for_each_list(|list| match in_use.contains(&list.settings.identity()) {
            true => Ok(()),
            false => list.keep_in(&mut unused),
        })
    }

    /// Visits the declared lists, and those of live changes.
    pub(super) fn for_each_list(
        &self,
        mut visit: impl FnMut(&List) -> io::Result<()>,
    ) -> io::Result<()> {
        self.steerings().try_for_each(|steering| visit(&steering.changes.borrow().list))?;
        self.lists.iter().filter_map(|config| config.list.get()).try_for_each(visit)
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
            || self.steps.values().any(|step| Zone::saves_counts_of(step.rule.rate.default.period))
            || self.lists.iter().any(|list| changes(&list.settings))
    }

    fn zone_for(&self, config: &ZoneConfig, site: &mut Site<'_>) -> Result<Rc<Zone>, ZoneError> {
        let name = &config.name.text;
        let previous = site.previous.and_then(|it| it.zone(&config.name).ok()?.zone.get().cloned());
        let Some((_, pages)) = site.fresh.extract_if(.., |(fresh, _)| fresh == name).next() else {
            return previous.ok_or(ZoneError::Layout);
        };

        let inherited = site.inheritance.take(name).map(|file| {
            let size = file.metadata()?.len() as usize;
            let zone = Zone::open(Region::new(file.try_clone()?, size)?)?;
            zone.note_inherited(&site.inheritance);
            Ok((zone, file))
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
                    Level::Error,
                    format!("rule \"{name}\" starts afresh in zone \"{}\"", rule.zone.text),
                );
            }
        }
    }
}

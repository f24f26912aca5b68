//! The memory of a configuration's zones.

use std::rc::Rc;

use store::{Region, Zone, ZoneError, memory_file};

use super::{Builder, StatsBlocks};
use crate::plan::{LogLimiter, NamedZone};
use crate::spec::ConfigError;

/// A zone's memory, and the memory of another size that it has copied, if any.
type Opened = (Rc<Zone>, Option<Rc<Zone>>);

/// Zones of another size that have been copied.
type Replaced = Vec<Rc<Zone>>;

impl Builder<'_> {
    /// Also returns the older zones that these replace.
    pub(super) fn zones(
        &mut self,
        blocks: &mut StatsBlocks<'_>,
    ) -> Result<(Vec<Rc<NamedZone>>, Replaced), ConfigError> {
        let (mut zones, mut replaced) = (Vec::new(), Vec::new());
        for (spec, index) in self.spec.zones.iter().zip(0..) {
            let opened = self.open_zone(&spec.name.text);
            let (table, old) = opened.map_err(|error| spec.name.error("cannot set up", error))?;
            replaced.extend(old);
            zones.push(Rc::new(NamedZone {
                name: spec.name.text.clone(),
                index,
                size: spec.size,
                stats: blocks.next().map(|(_, own)| own),
                forgotten_reported: table.forgotten().into(),
                log_limiter: LogLimiter::default(),
                table,
            }));
        }
        Ok((zones, replaced))
    }

    fn open_zone(&mut self, name: &str) -> Result<Opened, ZoneError> {
        let environment = &mut self.environment;
        let previous =
            environment.previous.and_then(|it| it.zone_named(name)).map(|it| it.table.clone());
        let Some((_, pages)) =
            environment.fresh_pages.extract_if(.., |(fresh, _)| fresh == name).next()
        else {
            return Ok((previous.ok_or(ZoneError::Layout)?, None));
        };

        let inherited = environment.inheritance.take(name).map(|file| {
            let size = file.metadata()?.len() as usize;
            let zone = Zone::open(Region::new(file.try_clone()?, size)?)?;
            zone.note_inherited(&environment.inheritance);
            Ok((zone, file))
        });
        let old = match self.usable(name, inherited) {
            Some((old, file)) if old.size() == pages.size() && old.has_current_layout() => {
                drop(old);
                return Ok((Zone::open(Region::replacing(file, pages)?)?.into(), None));
            }
            inherited => previous.or(inherited.map(|(old, _)| old.into())),
        };

        let region = Region::replacing(memory_file(name, pages.size() as u64)?, pages)?;
        let zone = match (&old, &self.folder) {
            (Some(old), _) => Zone::succeed(region, old, self.now()),
            (None, Some(folder)) => {
                Zone::load(region, name, folder, self.now(), &mut |line| self.log_error(&line))
            }
            (None, None) => Zone::create(region, self.now()),
        };
        Ok((zone?.into(), old))
    }
}

//! Where a running configuration keeps its figures.

use fleet::Health;
use store::{Stats, StatsBlock};

use super::{Config, ConfigError};

impl Config {
    /// Without a reader, nothing is counted.
    pub(super) fn needs_board(&self) -> bool {
        self.has_api || self.has_metrics || !self.links.is_empty()
    }

    pub(super) fn check_room_on_board(&self) -> Result<(), ConfigError> {
        let count = self.rules.len() + self.lists.len() + self.zones.len() + self.links.len();
        match self.needs_board() && count > Stats::MOST_BLOCKS {
            true => Err(ConfigError::plain(format!(
                "too many rules, lists and zones, expected at most {} together with an API, metrics or Redis",
                Stats::MOST_BLOCKS
            ))),
            false => Ok(()),
        }
    }

    /// Gives everything that has figures its panel, which is the one that it had.
    pub(super) fn hand_out_panels(&self, board: &Stats) {
        let rules =
            self.rules.values().map(|it| (format!("rule {}", it.scope.name.text), &it.scope.panel));
        let lists =
            self.lists.iter().map(|it| (format!("list {}", it.scope.name.text), &it.scope.panel));
        let zones = self.zones.iter().map(|it| (format!("zone {}", it.name.text), &it.panel));
        let (mut names, places): (Vec<_>, Vec<_>) = rules.chain(lists).chain(zones).unzip();
        names.extend(self.links.iter().map(|link| format!("redis {}", link.server.identity())));

        let mut panels = board.blocks(&names).into_iter();
        places
            .into_iter()
            .zip(&mut panels)
            .for_each(|(place, panel): (_, StatsBlock)| _ = place.set(panel));
        self.links
            .iter()
            .zip(panels)
            .for_each(|(link, panel)| _ = link.health.set(Health { panel }));
    }
}

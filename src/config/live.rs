//! What a running configuration shows and lets be changed: its panels, and its rules' live changes.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use fleet::Health;
use keeper::{Changes, Live};
use store::{Board, List, Panel, Pulse};

use super::{Config, ConfigError, Rule};
use crate::nginx::now;

/// The event loop's copy of one list of live changes.
pub struct Steering {
    pub(super) changes: RefCell<Changes>,
    pulse: Pulse,
    seen: Cell<u64>,
}

impl Steering {
    pub(super) fn new<'a>(
        list: List,
        rules: impl Iterator<Item = &'a Rc<Rule>>,
        before: Option<&Self>,
    ) -> Self {
        let pulse = list.pulse();
        let before = before.map(|it| it.changes.borrow());
        let mut changes =
            Changes::new(list, rules.map(|rule| rule.written()), before.as_deref(), now());
        Self { seen: changes.refresh(now()).into(), changes: changes.into(), pulse }
    }
}

/// Tells a request, in a few instructions, that its rule is as the file has it.
#[derive(Clone)]
pub struct Watch {
    pub pulse: Pulse,
    /// A pulse at which the rule had no live change.
    calm_at: Cell<u64>,
    steering: Rc<Steering>,
    place: usize,
}

impl Watch {
    pub(super) fn new(steering: &Rc<Steering>, rule: &str) -> Option<Self> {
        let place = steering.changes.borrow().place_of(rule)?;
        Some(Self {
            pulse: steering.pulse.clone(),
            calm_at: u64::MAX.into(),
            steering: steering.clone(),
            place,
        })
    }

    #[inline(always)]
    pub fn is_calm(&self) -> bool {
        self.pulse.read() == self.calm_at.get() || self.look().is_none()
    }

    /// The rule's live changes, if any is in force.
    #[cold]
    #[inline(never)]
    pub fn look(&self) -> Option<Ref<'_, Live>> {
        let Steering { changes, pulse, seen, .. } = &*self.steering;
        if pulse.read() != seen.get()
            && let Ok(mut changes) = changes.try_borrow_mut()
        {
            seen.set(changes.refresh(now()));
        }
        let live = Ref::filter_map(changes.try_borrow().ok()?, |it| it.of(self.place)).ok()?;
        if live.values(now()) == Default::default() && !live.has_keys(now()) {
            self.calm_at.set(seen.get());
            return None;
        }
        Some(live)
    }
}

impl Config {
    /// Without a reader, nothing is counted.
    pub(super) fn needs_board(&self) -> bool {
        self.has_api || self.has_metrics || !self.links.is_empty()
    }

    pub(super) fn check_room_on_board(&self) -> Result<(), ConfigError> {
        let count = self.rules.len() + self.lists.len() + self.zones.len() + self.links.len();
        match self.needs_board() && count > Board::MOST_PANELS {
            true => Err(ConfigError::plain(format!(
                "too many rules, lists and zones, expected at most {} together with an API, metrics or Redis",
                Board::MOST_PANELS
            ))),
            false => Ok(()),
        }
    }

    /// Gives everything that has figures its panel, which is the one that it had.
    pub(super) fn hand_out_panels(&self, board: &Board) {
        let rules =
            self.rules.values().map(|it| (format!("rule {}", it.scope.name.text), &it.scope.panel));
        let lists =
            self.lists.iter().map(|it| (format!("list {}", it.scope.name.text), &it.scope.panel));
        let zones = self.zones.iter().map(|it| (format!("zone {}", it.name.text), &it.panel));
        let (mut names, places): (Vec<_>, Vec<_>) = rules.chain(lists).chain(zones).unzip();
        names.extend(self.links.iter().map(|link| format!("redis {}", link.server.identity())));

        let mut panels = board.panels(&names).into_iter();
        places
            .into_iter()
            .zip(&mut panels)
            .for_each(|(place, panel): (_, Panel)| _ = place.set(panel));
        self.links
            .iter()
            .zip(panels)
            .for_each(|(link, panel)| _ = link.health.set(Health { panel }));
    }

    pub(super) fn steering_of<'a>(&'a self, rule: &'a Rule) -> Option<&'a Rc<Steering>> {
        rule.link().map_or(&self.steering, |link| &link.steering).get()
    }

    /// Each Redis's, and then the node's own.
    pub(super) fn steerings(&self) -> impl Iterator<Item = &Rc<Steering>> {
        self.links
            .iter()
            .map(|link| &link.steering)
            .chain([&self.steering])
            .filter_map(|it| it.get())
    }
}

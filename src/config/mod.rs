//! The configuration: what the `http` block declares, from its first directive to a running worker.

mod block;
mod directives;
mod error;
mod key;
mod name;
mod parameters;
mod rule;
mod step;
mod tiers;

use std::cell::{Cell, OnceCell};
use std::io;
use std::rc::Rc;

use ahash::AHashMap;

pub use block::{Block, MOST_RULES, Plan, Stage};
pub use directives::{DIRECTIVES, read};
pub use error::ConfigError;
pub use key::{EmptyKey, KeyConfig, Subnet};
pub use name::LONGEST_NAME;
pub use rule::Rule;
pub use step::{Counts, KeySpaces, Step};

use crate::nginx::{Conf, SharedZone, Slot, Value};
use crate::request::LogPace;
use name::Name;
use parameters::Word;

const DEFAULT_ZONE: (&str, usize) = ("default", 32 << 20);

pub struct ZoneConfig {
    pub name: Name,
    size: usize,
    shared: OnceCell<Rc<SharedZone>>,
    /// The count of forgotten keys that the log already knows of.
    pub forgotten_reported: Cell<u64>,
    pub log_pace: LogPace,
}

impl ZoneConfig {
    fn new(name: Name, size: usize) -> Self {
        let (shared, forgotten_reported, log_pace) = Default::default();
        Self { name, size, shared, forgotten_reported, log_pace }
    }

    fn zone(&self) -> Option<&Rc<store::Zone>> {
        self.shared.get()?.get()
    }
}

#[derive(Default)]
pub struct Config {
    rules: AHashMap<String, Rc<Rule>>,
    /// By the rule's name, and whether it is dry and shown. Blocks share them.
    steps: AHashMap<(String, bool, bool), Rc<Step>>,
    zones: Vec<Rc<ZoneConfig>>,
    /// The variables that rules read.
    variables: Vec<Name>,
    stages: Vec<Stage>,
    slot: Slot,
}

impl Config {
    fn add_rule(&mut self, rule: Rule) -> Result<(), ConfigError> {
        let name = rule.name.clone();
        let first = self.rules.insert(name.text.clone(), Rc::new(rule));
        first.map_or(Ok(()), |first| Err(name.duplicate("rule", &first.name)))
    }

    fn add_zone(&mut self, zone: ZoneConfig) -> Result<(), ConfigError> {
        if let Ok(first) = self.zone(&zone.name) {
            return Err(zone.name.duplicate("zone", &first.name));
        }
        self.zones.push(Rc::new(zone));
        Ok(())
    }

    fn rule(&self, name: &Name) -> Result<&Rc<Rule>, ConfigError> {
        let declared = self.rules.keys().map(String::as_str);
        self.rules.get(&name.text).ok_or_else(|| name.unknown("rule", declared))
    }

    fn zone(&self, name: &Name) -> Result<&Rc<ZoneConfig>, ConfigError> {
        let declared = self.zones.iter().map(|zone| zone.name.text.as_str());
        let found = self.zones.iter().find(|zone| zone.name.text == name.text);
        found.ok_or_else(|| name.unknown("zone", declared))
    }

    fn step(&mut self, rule: Rc<Rule>, dry: bool, shown: bool) -> Rc<Step> {
        let entry = self.steps.entry((rule.name.text.clone(), dry, shown));
        entry.or_insert_with(|| Rc::new(Step { rule, dry, shown, counts: OnceCell::new() })).clone()
    }

    fn compile(&mut self, conf: &Conf, word: Word<'_>) -> Result<Value, ConfigError> {
        let advice = "expected a variable's name after each \"$\", as in $name or ${name}";
        let (value, names) = conf.compile(word.value)?.ok_or_else(|| word.invalid(advice))?;
        let used = |name: &str| Name { text: format!("${name}"), origin: conf.origin() };
        self.variables.extend(names.into_iter().map(used));
        Ok(value)
    }

    /// Every directive has been read, so names can be looked up.
    pub fn close(&mut self, conf: &Conf, http: &mut Block) -> Result<(), ConfigError> {
        for name in self.rules.values().map(|rule| &rule.zone) {
            match self.zone(name) {
                Err(_) if name.text == DEFAULT_ZONE.0 => {
                    self.zones.push(Rc::new(ZoneConfig::new(name.clone(), DEFAULT_ZONE.1)));
                }
                found => drop(found?),
            }
        }
        let wanted = self.zones.iter().map(|zone| (zone.name.text.as_str(), zone.size));
        for (zone, shared) in self.zones.iter().zip(conf.add_zones(wanted)?) {
            zone.shared.get_or_init(|| shared);
        }
        self.slot = conf.reserve_slot()?;
        http.inherit(&Block::default(), self)
    }

    /// Makes the plan of a `server` or `location`.
    pub fn merge(&mut self, outer: &Block, inner: &mut Block) -> Result<(), ConfigError> {
        inner.inherit(outer, self)?;
        for Step { rule, dry, .. } in inner.plan.steps.iter().map(Rc::as_ref) {
            rule.enforced.update(|enforced| enforced || !dry);
            if !self.uses(rule.stage) {
                self.stages.push(rule.stage);
            }
        }
        Ok(())
    }

    /// Whether any block has a rule for that stage. An idle hook would cost every request.
    pub fn uses(&self, stage: Stage) -> bool {
        self.stages.contains(&stage)
    }

    pub fn check_variables(&self, conf: &Conf) -> Result<(), ConfigError> {
        let is_unknown = |name: &&Name| !conf.knows_variable(name.text.trim_start_matches('$'));
        self.variables.iter().find(is_unknown).map_or(Ok(()), |name| {
            let advice =
                "expected one of nginx's, or one that map, set, geo or auth_request_set defines";
            Err(name.error("unknown variable", advice))
        })
    }

    /// Ties each rule to its zone, now that the zones are mapped.
    pub fn attach(&self) {
        for step in self.steps.values() {
            if let Ok(config) = self.zone(&step.rule.zone)
                && let Some(zone) = config.zone()
            {
                config.forgotten_reported.set(zone.forgotten());
                step.attach(config, zone);
            }
        }
    }

    /// Prepares a freshly forked worker.
    pub fn join(&self) -> io::Result<()> {
        self.zones.iter().filter_map(|config| config.zone()).try_for_each(|zone| zone.join())
    }
}

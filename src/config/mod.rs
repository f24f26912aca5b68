//! The configuration: what the `http` block declares, from its first directive to a running worker.

mod api;
mod audit;
mod auditing;
mod ban;
mod block;
mod care;
mod directives;
mod error;
mod key;
mod link;
mod list;
mod live;
mod memory;
mod name;
mod panels;
mod parameters;
mod plan;
mod queue;
mod reading;
mod rule;
mod running;
mod scope;
mod setting;
mod sharing;
mod step;
mod threads;
mod tiers;
mod variables;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;
use limits::RuleKind;
use store::{Folder, Inheritance, Stats, StatsBlock, Zone};

pub use audit::{BlockFacts, Definition, Selector};
pub use block::Block;
pub use directives::DIRECTIVES;
pub use error::ConfigError;
pub use key::{EmptyKey, KeyConfig};
pub use link::{Link, OnFailure};
pub use list::ListConfig;
pub use live::{Steering, Watch};
pub use memory::Site;
pub use name::LONGEST_NAME;
pub use plan::{Checks, MOST_RULES, Plan, Stage};
pub use queue::Queue;
pub use reading::read;
pub use rule::Rule;
pub use scope::Scope;
pub use sharing::Sharing;
pub use step::{Counts, Step};
pub use threads::Threads;
pub use tiers::Tier;

use crate::nginx::{Conf, Origin, OtherModules, Slot};
use crate::request::LogPace;
use block::Member;
use name::Name;

const DEFAULT_ZONE: (&str, usize) = ("default", 32 << 20);

pub struct ZoneConfig {
    pub name: Name,
    size: usize,
    /// Its place among the zones.
    pub index: u16,
    zone: OnceCell<Rc<Zone>>,
    panel: OnceCell<StatsBlock>,
    /// The zone of another size that it copied, until the reload is certain.
    replaces: Cell<Option<Rc<Zone>>>,
    /// The count of forgotten keys that the log already knows of.
    pub forgotten_reported: Cell<u64>,
    pub log_pace: LogPace,
}

impl ZoneConfig {
    fn new(name: Name, size: usize, index: usize) -> Self {
        let (zone, panel, replaces, forgotten_reported, log_pace) = Default::default();
        let index = index as u16;
        Self { name, size, index, zone, panel, replaces, forgotten_reported, log_pace }
    }
}

#[derive(Default)]
pub struct Config {
    rules: AHashMap<String, Rc<Rule>>,
    /// By the rule's name, and whether the block runs it dry and shows it. Blocks share them.
    steps: AHashMap<(String, bool, bool), Rc<Step>>,
    pub lists: Vec<Rc<ListConfig>>,
    zones: Vec<Rc<ZoneConfig>>,
    variables: variables::Mentioned,
    audited: auditing::Audited,
    other_modules: OtherModules,
    /// Whether `error_page` or `add_header` can add headers to a refusal.
    pub refusals_may_gain_headers: bool,
    links: Vec<Rc<Link>>,
    has_api: bool,
    has_metrics: bool,
    board: OnceCell<Stats>,
    /// The live changes to local rules.
    steering: OnceCell<Rc<Steering>>,
    /// The lists that API locations name.
    api_lists: Vec<Name>,
    /// Whether `throttle_state_path` was given, be it `off`.
    has_state_path: bool,
    state_path: Option<(PathBuf, Origin)>,
    folder: OnceCell<Arc<Folder>>,
    /// The zones and lists that only older workers use.
    unused: RefCell<Inheritance>,
    stages: Vec<Stage>,
    slot: Slot,
    /// The ranges of `set_real_ip_from` in all blocks, if there is a list.
    trusted_ranges: ahash::AHashSet<ipnet::IpNet>,
    pub proxy_detector: OnceCell<store::ProxyDetector>,
}

impl Config {
    fn add_rule(&mut self, rule: Rule) -> Result<(), ConfigError> {
        let name = &rule.scope.name;
        self.check_unused(name, false)?;
        self.audited.declare(&rule.scope, false);
        self.rules.insert(name.text.clone(), Rc::new(rule));
        Ok(())
    }

    fn add_list(&mut self, list: ListConfig) -> Result<(), ConfigError> {
        self.check_unused(&list.scope.name, true)?;
        self.audited.declare(&list.scope, true);
        self.lists.push(Rc::new(list));
        Ok(())
    }

    /// Rules and lists share one set of names. A list's is in a variable's, which has no case.
    fn check_unused(&self, name: &Name, is_list: bool) -> Result<(), ConfigError> {
        let clashes = |taken: &&Name| {
            taken.text == name.text || is_list && taken.text.eq_ignore_ascii_case(&name.text)
        };
        let list = self.lists.iter().map(|list| &list.scope.name).find(clashes);
        let first = list.or(self.rules.get(&name.text).map(|rule| &rule.scope.name));
        first.map_or(Ok(()), |first| {
            Err(name.duplicate(if is_list { "list" } else { "rule" }, first))
        })
    }

    fn add_zone(&mut self, name: Name, size: usize) -> Result<(), ConfigError> {
        if let Ok(first) = self.zone(&name) {
            return Err(name.duplicate("zone", &first.name));
        }
        self.zones.push(Rc::new(ZoneConfig::new(name, size, self.zones.len())));
        Ok(())
    }

    fn rule(&self, name: &Name) -> Result<&Rc<Rule>, ConfigError> {
        let declared = self.rules.keys().map(String::as_str);
        self.rules
            .get(&name.text)
            .ok_or_else(|| name.unknown("rule", "in the http block", declared))
    }

    fn list(&self, name: &Name) -> Result<&Rc<ListConfig>, ConfigError> {
        let found = self.lists.iter().find(|list| list.settings.name == name.text);
        found.ok_or_else(|| name.unknown("list", "in the http block", self.list_names()))
    }

    fn list_names(&self) -> impl Iterator<Item = &str> {
        self.lists.iter().map(|list| list.settings.name.as_str())
    }

    fn member(&self, name: &Name) -> Result<Member, ConfigError> {
        let rule = self.rules.get(&name.text).cloned().map(Member::Rule);
        rule.or_else(|| self.list(name).ok().cloned().map(Member::List)).ok_or_else(|| {
            let declared = self.rules.keys().map(String::as_str).chain(self.list_names());
            name.unknown("rule or list", "in the http block", declared)
        })
    }

    fn zone(&self, name: &Name) -> Result<&Rc<ZoneConfig>, ConfigError> {
        let declared = self.zones.iter().map(|zone| zone.name.text.as_str());
        let found = self.zones.iter().find(|zone| zone.name.text == name.text);
        found.ok_or_else(|| name.unknown("zone", "by throttle_zone", declared))
    }

    fn step(&mut self, rule: &Rc<Rule>, dry: bool, shown: bool) -> Result<Rc<Step>, ConfigError> {
        let list = rule.ban.as_ref().map(|ban| ban.list(&rule.scope, self)).transpose()?;
        let step = self.steps.entry((rule.scope.name.text.clone(), dry, shown));
        Ok(step.or_insert_with(|| Step::new(rule, dry, shown, list).into()).clone())
    }

    fn rules_in_order(&self) -> Vec<Rc<Rule>> {
        let mut rules: Vec<_> = self.rules.values().cloned().collect();
        rules.sort_by_key(|rule| rule.index);
        rules
    }

    /// Every directive has been read, so names can be looked up.
    pub fn close(&mut self, conf: &Conf, http: &mut Block) -> Result<(), ConfigError> {
        for rule in self.rules_in_order() {
            match self.zone(&rule.zone) {
                Err(_) if rule.zone.text == DEFAULT_ZONE.0 => {
                    let zone = ZoneConfig::new(rule.zone.clone(), DEFAULT_ZONE.1, self.zones.len());
                    self.zones.push(Rc::new(zone));
                }
                found => drop(found?),
            }
            rule.ban.as_ref().map(|ban| ban.list(&rule.scope, self)).transpose()?;
        }
        let rules = self.rules.values().filter_map(|rule| rule.sharing.as_ref());
        let lists = self.lists.iter().filter_map(|list| list.sharing.as_ref());
        rules.chain(lists).try_for_each(|sharing| sharing.resolve(&self.links))?;
        self.check_room_on_board()?;
        self.api_lists.iter().try_for_each(|name| self.list(name).map(drop))?;
        self.slot = conf.reserve_slot()?;
        self.other_modules = OtherModules::find(conf);
        http.inherit(&Block::default(), self)
    }

    /// Makes the plan of a `server` or `location`.
    pub fn merge(
        &mut self,
        conf: &Conf,
        outer: &Block,
        inner: &mut Block,
    ) -> Result<(), ConfigError> {
        inner.inherit(outer, self)?;
        inner.plan.filters_make_subrequests = self.other_modules.filters_make_subrequests(conf);
        let may_gain_headers =
            |it: &Scope| conf.has_error_page(it.status) || self.other_modules.adds_headers(conf);
        self.refusals_may_gain_headers |= inner.plan.all.scopes().any(may_gain_headers);
        self.audited.add_block(conf, &self.other_modules, inner);
        for step in &inner.plan.all.steps {
            step.rule.enforced.update(|enforced| enforced || !step.block_is_dry);
        }
        for stage in Stage::ALL {
            if !inner.plan.checks_at(stage).is_empty() && !self.uses(stage) {
                self.stages.push(stage);
            }
        }
        Ok(())
    }

    /// Every block has been merged, and every module has declared its variables.
    pub fn finish(&mut self, conf: &Conf) -> Result<(), ConfigError> {
        if !self.has_state_path {
            self.state_path =
                conf.temporary_folders().map(|it| (it.join("throttle"), conf.origin()));
        }
        self.check_variables(conf)?;
        conf.bind_list_variables(self)?;
        std::mem::take(&mut self.audited).report(conf, &self.other_modules)
    }

    /// Whether any block has a rule or list for that stage. An idle hook would cost every request.
    pub fn uses(&self, stage: Stage) -> bool {
        self.stages.contains(&stage)
    }

    pub fn paces(&self) -> bool {
        self.steps.values().any(|step| step.rule.kind == RuleKind::Bandwidth)
    }

    /// Whether some rule has more to do when a request ends.
    pub fn settles(&self) -> bool {
        self.steps.values().any(|step| step.rule.is_followed_up())
    }

    /// Whether some rule learns from its backend's answers.
    pub fn learns(&self) -> bool {
        self.steps.values().any(|step| step.rule.care.learns())
    }

    pub fn zones_with_queues(&self) -> impl Iterator<Item = &Rc<Zone>> {
        let has_queue = |zone: &&Rc<ZoneConfig>| {
            self.rules.values().any(|rule| rule.queue.is_some() && rule.zone.text == zone.name.text)
        };
        self.zones.iter().filter(has_queue).filter_map(|config| config.zone.get())
    }

    pub fn zone_sizes(&self) -> Vec<(String, usize)> {
        self.zones.iter().map(|zone| (zone.name.text.clone(), zone.size)).collect()
    }
}

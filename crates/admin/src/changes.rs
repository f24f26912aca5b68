//! Live changes to rules. They are kept as the entries and notes of a list, which makes them
//! last, expire and reach the fleet as bans do. Each thread that reads them has a copy.

use ahash::AHashMap;
use limits::{Millis, Now, Rate};
use serde::{Deserialize, Serialize};
use store::{
    ChangeError, Entry, Folder, Label, List, ListEvent, ListSettings, Listing, Report, Role,
    Source, Until,
};

use crate::{Setting, Written};

/// Keys with a limit of their own. Changes to whole rules always have room.
pub(crate) const MOST_KEYS: usize = 10_000;

/// A shared change that one node's file has outdated lasts this much longer, for the nodes that
/// are yet to get that file.
const GRACE: Millis = 86_400_000;

/// An entry's note. Values are as a directive would have them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Note {
    /// See [`Written::basis`].
    pub(crate) basis: String,
    /// When it was made, on the wall clock.
    pub(crate) at: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) burst: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dry_run: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    /// Whether that is a client's address. A key that is not shown whole is left out.
    pub(crate) client: bool,
}

/// What one change sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Values {
    pub rate: Option<Rate>,
    pub unlimited: bool,
    pub burst: Option<u32>,
    pub dry_run: Option<bool>,
}

pub(crate) struct Change {
    pub(crate) values: Values,
    pub(crate) until: Until,
    /// Set if it is one key's.
    pub(crate) key: Option<Label>,
}

/// What a change is to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Rule(Setting),
    Key(u64),
}

/// The changes to one rule.
pub struct Live {
    pub(crate) written: Written,
    settings: [Option<Change>; 3],
    /// Since when this node's file has had each setting as it is. A later change holds even if
    /// it was made on a node with another file.
    since: [Millis; 3],
    pub(crate) keys: AHashMap<u64, Change>,
    /// None of the keys' lasts longer.
    keys_until: Until,
}

pub struct Changes {
    pub list: List,
    seen: u64,
    rules: Vec<Live>,
    places: AHashMap<String, usize>,
    /// The entries that the configuration has outdated.
    outdated: AHashMap<Entry, (Until, String)>,
}

impl Subject {
    pub(crate) fn entry(self, rule: &Written) -> Entry {
        Entry::Text(match self {
            Self::Rule(Setting::Limit) => format!("{}/limit", rule.name),
            Self::Rule(Setting::Burst) => format!("{}/burst", rule.name),
            Self::Rule(Setting::DryRun) => format!("{}/dry_run", rule.name),
            Self::Key(name) => format!("{}/{name:016x}", rule.name),
        })
    }

    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "limit" => Self::Rule(Setting::Limit),
            "burst" => Self::Rule(Setting::Burst),
            "dry_run" => Self::Rule(Setting::DryRun),
            name => Self::Key(u64::from_str_radix(name, 16).ok()?),
        })
    }

    fn basis(self, rule: &Written) -> String {
        rule.basis(if let Self::Rule(setting) = self { Some(setting) } else { None })
    }

    pub(crate) fn listing(
        self,
        rule: &Written,
        values: Values,
        key: Option<&Label>,
        until: Until,
        now: Now,
    ) -> Listing {
        let limit = values.rate.map(|rate| rule.kind.write_limit(rate));
        let note = Note {
            basis: self.basis(rule),
            at: now.wall,
            limit: limit.or(values.unlimited.then(|| "off".into())),
            burst: values.burst,
            dry_run: values.dry_run,
            key: key.filter(|label| label.is_whole()).map(|label| label.text().into()),
            client: key.is_some_and(|label| label.is_client),
        };
        let note = serde_json::to_string(&note).unwrap_or_default();
        Listing { entry: self.entry(rule), until, source: Source::Api, note }
    }
}

impl Live {
    pub(crate) fn change(&self, subject: Subject, now: Now) -> Option<&Change> {
        let change = match subject {
            Subject::Rule(setting) => self.settings.get(setting as usize)?.as_ref(),
            Subject::Key(name) => self.keys.get(&name),
        };
        change.filter(|change| change.until.is_ahead(now))
    }

    /// What is in force for the whole rule.
    pub fn values(&self, now: Now) -> Values {
        let of = |setting| {
            self.change(Subject::Rule(setting), now).map(|it| it.values).unwrap_or_default()
        };
        Values {
            burst: of(Setting::Burst).burst,
            dry_run: of(Setting::DryRun).dry_run,
            ..of(Setting::Limit)
        }
    }

    pub fn has_keys(&self, now: Now) -> bool {
        !self.keys.is_empty() && self.keys_until.is_ahead(now)
    }

    pub fn key_values(&self, name: u64, now: Now) -> Option<Values> {
        Some(self.change(Subject::Key(name), now)?.values)
    }

    fn set(&mut self, subject: Subject, change: Option<Change>) {
        match (subject, change) {
            (Subject::Rule(setting), change) => {
                self.settings.get_mut(setting as usize).map(|it| std::mem::replace(it, change));
            }
            (Subject::Key(name), Some(change)) => {
                self.keys_until = self.keys_until.max(change.until);
                self.keys.insert(name, change);
            }
            (Subject::Key(name), None) => drop(self.keys.remove(&name)),
        }
    }

    fn read(&self, subject: Subject, note: &str, until: Until) -> Option<Change> {
        let note: Note = serde_json::from_str(note).ok()?;
        let is_later = matches!(subject, Subject::Rule(setting)
            if self.since.get(setting as usize).is_some_and(|since| note.at > *since)
                && note.basis.split(' ').next() == Some(self.written.kind.name()));
        (is_later || note.basis == subject.basis(&self.written)).then_some(())?;
        let rate = note
            .limit
            .as_ref()
            .and_then(|text| self.written.kind.parse_limit(text.as_bytes()).ok());
        let unlimited = note.limit.is_some_and(|text| text == "off");
        let values = Values { rate, unlimited, burst: note.burst, dry_run: note.dry_run };
        let label = Label {
            masked: note.key.is_none(),
            bytes: note.key.unwrap_or_default().into(),
            is_client: note.client,
        };
        Some(Change { values, until, key: matches!(subject, Subject::Key(_)).then_some(label) })
    }
}

impl Changes {
    /// For the list of one node's changes, or of those that a Redis shares.
    pub fn settings(redis: Option<&str>) -> ListSettings {
        ListSettings {
            name: redis.map_or("node".into(), |name| format!("redis-{name}")),
            role: Role::Changes,
            is_shared: redis.is_some(),
            is_text: true,
            max_entries: ListSettings::MOST_ENTRIES,
            ban_time: 0,
            ban_max: 0,
        }
    }

    /// `before` is the copy of the configuration before this one.
    pub fn new(
        list: List,
        rules: impl Iterator<Item = Written>,
        before: Option<&Self>,
        now: Now,
    ) -> Self {
        let live = |written: Written| {
            let old = before.and_then(|it| it.of(it.place_of(&written.name)?));
            let since = [Setting::Limit, Setting::Burst, Setting::DryRun].map(|setting| {
                let same = old
                    .filter(|old| old.written.basis(Some(setting)) == written.basis(Some(setting)));
                let since = same.and_then(|old| old.since.get(setting as usize).copied());
                if list.settings.is_shared { since.unwrap_or(now.wall) } else { Millis::MAX }
            });
            Live {
                written,
                settings: Default::default(),
                since,
                keys: AHashMap::new(),
                keys_until: Until(0),
            }
        };
        let rules: Vec<_> = rules.map(live).collect();
        let places = rules.iter().map(|it| it.written.name.clone()).zip(0..).collect();
        Self { list, seen: u64::MAX, rules, places, outdated: AHashMap::new() }
    }

    /// Another copy, for another thread.
    pub fn handle(&self, now: Now) -> Result<Self, store::ZoneError> {
        Ok(Self::new(
            self.list.handle()?,
            self.rules.iter().map(|it| it.written.clone()),
            Some(self),
            now,
        ))
    }

    pub(crate) fn keys(&self, now: Now) -> usize {
        let all = self.rules.iter().flat_map(|live| live.keys.values());
        all.filter(|change| change.until.is_ahead(now)).count()
    }

    pub fn place_of(&self, rule: &str) -> Option<usize> {
        self.places.get(rule).copied()
    }

    /// As of the last [`Changes::refresh`].
    pub fn of(&self, place: usize) -> Option<&Live> {
        self.rules.get(place)
    }

    /// Gives the pulse that the copy is now up to.
    pub fn refresh(&mut self, now: Now) -> u64 {
        let Self { list, rules, places, outdated, .. } = self;
        self.seen = list.follow(self.seen, |news| {
            let (entry, put) = match news {
                ListEvent::Put(entry, until, note) => {
                    (entry, until.is_ahead(now).then_some((until, note)))
                }
                ListEvent::Removed(entry) => (entry, None),
                ListEvent::Reset => {
                    rules.iter_mut().for_each(|it| (it.settings, it.keys) = Default::default());
                    return outdated.clear();
                }
            };
            let Entry::Text(text) = &entry else { return };
            let found = text.split_once('/').and_then(|(name, subject)| {
                Some((rules.get_mut(*places.get(name)?)?, Subject::parse(subject)?))
            });
            let is_known = found.is_some();
            let holds = found.is_some_and(|(live, subject)| {
                let change =
                    put.as_ref().and_then(|(until, note)| live.read(subject, note, *until));
                let holds = change.is_some();
                live.set(subject, change);
                holds
            });
            // Other nodes may have rules that this one has not.
            match put.filter(|_| !holds && (is_known || !list.settings.is_shared)) {
                Some(put) => outdated.insert(entry, put),
                None => outdated.remove(&entry),
            };
        });
        self.seen
    }

    /// Ends the changes that an edit of the file has outdated, so that undoing the edit does not
    /// bring them back, and names them. It blocks.
    pub(crate) fn end_outdated(
        &mut self,
        folder: Option<&Folder>,
        now: Now,
        report: Report<'_>,
    ) -> Result<Vec<Entry>, ChangeError> {
        self.refresh(now);
        let grace = Until(if self.list.settings.is_shared { now.wall + GRACE } else { 0 });
        let ending = self.outdated.iter().filter(|(_, (until, _))| *until > grace);
        let entries: Vec<_> = ending.clone().map(|(entry, _)| entry.clone()).collect();
        let shorten = |(entry, (_, note)): (&Entry, &(Until, String))| Listing {
            entry: entry.clone(),
            until: grace,
            source: Source::Api,
            note: note.clone(),
        };
        match grace {
            _ if entries.is_empty() => 0,
            Until(0) => self.list.remove(&entries, folder, now, report)?,
            _ => self.list.add(ending.map(shorten).collect(), folder, now, report)?,
        };
        Ok(entries)
    }
}

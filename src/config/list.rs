//! A blacklist or whitelist, and the parameters that declare it.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;

use limits::{Millis, Period};
use store::{List, ListSettings, Role};

use super::parameters::{Parameters, whole_number};
use super::reading::Reading;
use super::{ConfigError, Scope, Sharing};
use crate::request::LogPace;

const MINUTE: Millis = 60_000;

pub struct ListConfig {
    pub scope: Scope,
    pub settings: ListSettings,
    /// Its place among the lists, in the order declared.
    pub index: usize,
    pub(super) file: Option<PathBuf>,
    pub(super) sharing: Option<Sharing>,
    /// Set once the memory is, before any request.
    pub list: OnceCell<List>,
    /// Set while `$throttle_in_LIST` is evaluated, whose key may lead back to it.
    pub evaluating: Cell<bool>,
    /// Its last value, and a hash of what that was read for.
    pub last_read: Cell<(u64, bool)>,
    pub full_pace: LogPace,
    pub ban_pace: LogPace,
}

impl ListConfig {
    pub(super) fn read(
        reading: &mut Reading<'_>,
        is_whitelist: bool,
        name: &str,
        words: &[&str],
    ) -> Result<Self, ConfigError> {
        let name = reading.name(name)?;
        let mut parameters = Parameters::new(words);
        let file = parameters.word("file")?;
        let max_entries = parameters
            .parsed("max_entries", whole_number(1..=ListSettings::MOST_ENTRIES))?
            .unwrap_or(100_000);
        let (ban_time, ban_max) = match is_whitelist {
            true => (None, None),
            false => (parameters.word("ban_time")?, parameters.word("ban_max")?),
        };
        let scope = Scope::read(reading, name, &mut parameters, (!is_whitelist).then_some(403))?;
        let sharing = Sharing::read(reading, &mut parameters, false)?;
        parameters.finish()?;

        if scope.key.is_address_variable() {
            let advice = "expected no key=: a list holds addresses and ranges unless it has one";
            return Err(ConfigError::new("invalid key", &scope.key.source, advice));
        }
        let duration = |text| Period::parse_duration(text).map(Period::millis);
        let longest = ban_max.map(|word| word.parse(duration)).transpose()?;
        let first = ban_time.map(|word| word.parse(duration)).transpose()?;
        let first =
            first.unwrap_or(longest.map_or(10 * MINUTE, |longest| longest.min(10 * MINUTE)));
        if let Some(word) = ban_max.filter(|_| longest < Some(first)) {
            return Err(word.invalid("expected no less than ban_time"));
        }

        let settings = ListSettings {
            name: scope.name.text.clone(),
            role: if is_whitelist { Role::Whitelist } else { Role::Blacklist },
            is_shared: sharing.is_some(),
            is_text: scope.key.value.is_some(),
            max_entries,
            ban_time: first,
            ban_max: longest.unwrap_or(first.max(24 * 60 * MINUTE)),
        };
        let file = file.map(|word| reading.conf.beside_configuration(word.value));
        let (list, evaluating, last_read, full_pace, ban_pace) = Default::default();
        let index = reading.config.lists.len();
        Ok(Self {
            scope,
            settings,
            index,
            file,
            sharing,
            list,
            evaluating,
            last_read,
            full_pace,
            ban_pace,
        })
    }
}

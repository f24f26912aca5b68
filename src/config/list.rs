//! A blacklist or whitelist, and the parameters that declare it.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;
use std::sync::Arc;

use limits::{Millis, Period};
use store::{List, ListFile, ListSettings, Opened, ProxyDetector, Role, TrustedProxies};

use super::parameters::{Parameters, whole_number};
use super::reading::Reading;
use super::{Config, ConfigError, Scope, Sharing, Site};
use crate::nginx::{Conf, Level, now};
use crate::request::LogPace;

const MINUTE: Millis = 60_000;

/// The keys that hold an IP address, or several, and never a range.
const ADDRESS_KEYS: [&str; 8] = [
    "$http_cf_connecting_ip",
    "$http_true_client_ip",
    "$http_x_forwarded_for",
    "$http_x_real_ip",
    "$proxy_add_x_forwarded_for",
    "$proxy_protocol_addr",
    "$realip_remote_addr",
    "$server_addr",
];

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

    /// Gives the list the entries of its file, if it has one. `old` is the list before a reload.
    pub(super) fn load_file(
        &self,
        list: List,
        old: Option<&List>,
        site: &Site<'_>,
    ) -> Result<List, ConfigError> {
        let Some(path) = self.file.clone() else { return Ok(list) };
        let (name, origin) = (&self.scope.name.text, &self.scope.name.origin);
        let key_is_address = ADDRESS_KEYS.contains(&self.scope.key.source.as_str());
        let Opened { list, warnings, kept_old_entries } =
            list.with_file(ListFile { path, key_is_address }, old, now()).map_err(|error| {
                ConfigError::plain(format!("{error}, for list \"{name}\"")).at(origin)
            })?;
        if let Some(error) = kept_old_entries {
            (site.log)(Level::Error, format!("list \"{name}\" keeps its old entries: {error}"));
        }
        for warning in warnings {
            (site.warn)(format!("{warning}, for list \"{name}\" in {origin}"));
        }
        Ok(list)
    }
}

impl Config {
    /// Adds the proxies that the block being merged trusts. Only lists need to know them.
    pub fn note_trusted_ranges(&mut self, conf: &Conf) {
        if !self.lists.is_empty() {
            self.trusted_ranges.extend(conf.trusted_ranges());
        }
    }

    /// Starts the detection of untrusted proxies, and returns the trusted ones.
    pub(super) fn set_up_proxies(&self) -> Result<Arc<TrustedProxies>, ConfigError> {
        if !self.rules.is_empty() || !self.lists.is_empty() {
            let detector = ProxyDetector::new().map_err(|error| {
                ConfigError::plain(format!("cannot map shared memory: {error}"))
            })?;
            self.proxy_detector.get_or_init(|| detector);
        }
        Ok(TrustedProxies::new(self.trusted_ranges.iter().copied()).into())
    }
}

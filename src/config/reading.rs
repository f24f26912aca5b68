//! Reading one directive into its block and the configuration.

use admin::api::Access;
use limits::{RuleKind, parse_size};

use super::block::{Logging, Shown};
use super::directives::Directive;
use super::name::Name;
use super::parameters::Word;
use super::{Block, Config, ConfigError, Link, ListConfig, Rule, api};
use crate::nginx::{Conf, Level};

/// One directive, as it is read.
pub struct Reading<'a> {
    directive: &'a Directive,
    pub conf: &'a Conf,
    pub config: &'a mut Config,
    block: &'a mut Block,
}

/// Reads a directive from its words, of which the first is its name.
pub fn read(
    directive: &Directive,
    words: &[Vec<u8>],
    conf: &Conf,
    config: &mut Config,
    block: &mut Block,
) -> Result<(), ConfigError> {
    let as_text = |word| {
        str::from_utf8(word).map_err(|_| {
            ConfigError::new("invalid word", &String::from_utf8_lossy(word), "expected UTF-8")
        })
    };
    let words: Vec<&str> =
        words.iter().map(Vec::as_slice).map(as_text).collect::<Result<_, _>>()?;
    let mut reading = Reading { directive, conf, config, block };
    match words.as_slice() {
        [_, first, rest @ ..] => (directive.read)(&mut reading, first, rest),
        // The one directive that takes no word.
        _ if directive.usage.is_empty() => reading.metrics(),
        _ => Err(reading.misuse("no arguments to", directive.name())),
    }
}

impl Reading<'_> {
    pub fn misuse(&self, problem: &str, token: &str) -> ConfigError {
        let (name, usage) = (self.directive.name(), self.directive.usage);
        ConfigError::new(
            problem,
            token,
            format!("expected \"{}\"", format!("{name} {usage}").trim_end()),
        )
    }

    pub fn name(&self, text: &str) -> Result<Name, ConfigError> {
        if text.contains('=') {
            return Err(self.misuse("invalid name", text));
        }
        Name::new(text, self.conf.origin())
    }

    /// The text of the file that a parameter names. It is read now, since workers may not be
    /// allowed to.
    pub fn file(&self, word: Word<'_>) -> Result<String, ConfigError> {
        let path = self.conf.beside_configuration(word.value);
        let bytes = std::fs::read(&path);
        Ok(store::decode_text(
            &bytes.map_err(|error| word.invalid(format!("expected to read {path:?}: {error}")))?,
        ))
    }

    /// No message quotes it.
    pub fn secret(&self, word: Word<'_>) -> Result<String, ConfigError> {
        let line = Some(self.file(word)?.trim().to_owned())
            .filter(|it| !it.is_empty() && !it.contains('\n'));
        line.ok_or_else(|| word.invalid("expected the file to hold one line"))
    }

    fn end(&self, rest: &[&str]) -> Result<(), ConfigError> {
        rest.first().map_or(Ok(()), |word| Err(self.misuse("unexpected word", word)))
    }

    fn choice<T: Copy>(&self, word: &str, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        let found = choices.iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
        found.map(|(_, value)| *value).ok_or_else(|| self.misuse("invalid value", word))
    }

    fn set<T>(
        &mut self,
        setting: fn(&mut Block) -> &mut Option<T>,
        value: T,
    ) -> Result<(), ConfigError> {
        setting(self.block).replace(value).map_or(Ok(()), |_| Err(self.duplicate()))
    }

    fn duplicate(&self) -> ConfigError {
        ConfigError::new(
            "duplicate directive",
            self.directive.name(),
            "expected it once in a block",
        )
    }

    pub(super) fn rule(
        &mut self,
        kind: RuleKind,
        name: &str,
        rest: &[&str],
    ) -> Result<(), ConfigError> {
        let rule = Rule::read(self, kind, name, rest)?;
        self.config.add_rule(rule)
    }

    pub(super) fn list(
        &mut self,
        is_whitelist: bool,
        name: &str,
        rest: &[&str],
    ) -> Result<(), ConfigError> {
        let list = ListConfig::read(self, is_whitelist, name, rest)?;
        self.config.add_list(list)
    }

    pub(super) fn state_path(&mut self, path: &str, rest: &[&str]) -> Result<(), ConfigError> {
        self.end(rest)?;
        if path.is_empty() || path.contains('$') {
            return Err(self.misuse("invalid folder", path));
        } else if std::mem::replace(&mut self.config.has_state_path, true) {
            return Err(self.duplicate());
        }
        let folder = (!path.eq_ignore_ascii_case("off")).then(|| self.conf.under_prefix(path));
        self.config.state_path = folder.map(|folder| (folder, self.conf.origin()));
        Ok(())
    }

    pub(super) fn api(&mut self, words: &[&str]) -> Result<(), ConfigError> {
        let (access, lists) = api::read(self, words)?;
        let advice = "expected a location with a prefix, such as \"location /throttle/\"";
        let endpoint = self
            .conf
            .serve_api(access)
            .ok_or_else(|| ConfigError::new("no place for", self.directive.name(), advice))?;
        self.config.has_api = true;
        self.config.api_lists.extend(lists);
        self.set(|block| &mut block.api, endpoint)
    }

    fn metrics(&mut self) -> Result<(), ConfigError> {
        let endpoint = self.conf.serve_api(Access { is_metrics: true, ..Access::default() });
        self.config.has_metrics = true;
        self.set(
            |block| &mut block.api,
            endpoint.ok_or_else(|| self.misuse("no place for", self.directive.name()))?,
        )
    }

    pub(super) fn link(&mut self, name: &str, rest: &[&str]) -> Result<(), ConfigError> {
        let link = Link::read(self, name, rest)?;
        self.config.links.push(link.into());
        Ok(())
    }

    pub(super) fn zone(&mut self, name: &str, rest: &[&str]) -> Result<(), ConfigError> {
        let (size, rest) =
            rest.split_first().ok_or_else(|| self.misuse("no size for zone", name))?;
        self.end(rest)?;
        let bytes =
            parse_size(size.as_bytes()).filter(|bytes| (64 << 10..=64 << 30).contains(bytes));
        let advice = "expected 64k to 64g, such as 10m";
        let bytes = bytes.ok_or_else(|| ConfigError::new("invalid size", size, advice))?;
        self.config.add_zone(self.name(name)?, bytes as usize)
    }

    pub(super) fn apply(&mut self, word: &str) -> Result<(), ConfigError> {
        if word.eq_ignore_ascii_case("off") {
            self.block.drops_all = true;
        } else if let Some(name) = word.strip_prefix('-').filter(|name| !name.is_empty()) {
            self.block.dropped.push(self.name(name)?);
        } else {
            self.block.applied.push(self.name(word)?);
        }
        Ok(())
    }

    pub(super) fn dry_run(&mut self, switch: &str, rest: &[&str]) -> Result<(), ConfigError> {
        self.end(rest)?;
        self.set(|block| &mut block.dry_run, self.choice(switch, &[("on", true), ("off", false)])?)
    }

    pub(super) fn headers(&mut self, first: &str, rest: &[&str]) -> Result<(), ConfigError> {
        let shown = match self.choice(first, &[("all", true), ("off", false)]) {
            Ok(all) => {
                self.end(rest).map(|()| if all { Shown::All } else { Shown::Only([].into()) })
            }
            Err(_) => {
                let names = [first].into_iter().chain(rest.iter().copied());
                names.map(|name| self.name(name)).collect::<Result<_, _>>().map(Shown::Only)
            }
        };
        self.set(|block| &mut block.headers, shown?)
    }

    pub(super) fn log(&mut self, level: &str, rest: &[&str]) -> Result<(), ConfigError> {
        let levels = [
            ("info", Some(Level::Info)),
            ("notice", Some(Level::Notice)),
            ("warn", Some(Level::Warn)),
            ("error", Some(Level::Error)),
            ("off", None),
        ];
        let level = self.choice(level, &levels)?;
        let (every, rest) = match rest {
            [word, rest @ ..] if level.is_some() => (self.choice(word, &[("every", true)])?, rest),
            _ => (false, rest),
        };
        self.end(rest)?;
        self.set(|block| &mut block.logging, Logging { level, every })
    }
}

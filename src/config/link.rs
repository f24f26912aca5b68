//! A Redis, and the parameters of `throttle_redis`.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fleet::{Health, Server, Topology, Trust};
use limits::{Millis, Period};

use super::name::Name;
use super::parameters::{Parameters, Word, name_of, whole_number};
use super::reading::Reading;
use super::{ConfigError, Steering};

/// Each has a thread in every worker.
const MOST_LINKS: usize = 16;

const MOST_NODES: u32 = 10_000;
const LONGEST_TIMEOUT: Millis = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Local,
    Allow,
    Deny,
}

impl OnFailure {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        match text.to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            _ => Err("expected local, allow or deny"),
        }
    }
}

pub struct Link {
    pub(super) name: Name,
    pub server: Arc<Server>,
    /// Keys the names of counters.
    pub(super) secret: String,
    pub(super) on_failure: OnFailure,
    /// Both are set before any request.
    pub health: OnceCell<Health>,
    pub(super) steering: OnceCell<Rc<Steering>>,
}

impl Link {
    /// No message quotes a word that may hold a password.
    pub(super) fn read(
        reading: &Reading<'_>,
        name: &str,
        words: &[&str],
    ) -> Result<Self, ConfigError> {
        if name.contains([':', '@']) {
            return Err(reading.misuse("no name for", "throttle_redis"));
        }
        let name = reading.name(name)?;
        let links = &reading.config.links;
        if let Some(first) = links.iter().find(|link| link.name.text == name.text) {
            return Err(name.duplicate("redis", &first.name));
        } else if links.len() >= MOST_LINKS {
            return Err(
                name.error("too many Redis servers at", format!("expected at most {MOST_LINKS}"))
            );
        } else if words.iter().any(|word| word.to_ascii_lowercase().starts_with("password=")) {
            return Err(name.error("invalid redis", "expected password_file=, not password="));
        }

        let is_url = |word: &&str| name_of(word).contains([':', '@', '/', '.']);
        let (urls, words): (Vec<_>, Vec<_>) = words.iter().copied().partition(is_url);
        let mut parameters = Parameters::new(&words);
        let (topology, trust) =
            (topology(reading, &mut parameters)?, trust(reading, &mut parameters)?);
        let prefix = parameters.parsed("prefix", prefix)?;
        let secret =
            parameters.word("secret_file")?.map(|word| reading.secret(word)).transpose()?;
        let (timeout, nodes) = (
            parameters.parsed("timeout", timeout)?,
            parameters.parsed("nodes", whole_number(1..=MOST_NODES))?,
        );
        let on_failure =
            parameters.parsed("on_failure", OnFailure::parse)?.unwrap_or(OnFailure::Local);
        parameters.finish()?;

        let server = Server::new(name.text.clone(), &urls, topology, &trust);
        let mut server = server.map_err(|error| name.error("invalid redis", error))?;
        server.index = links.len() as u8;
        server.prefix = prefix.map_or(server.prefix, String::from);
        (server.timeout, server.nodes) =
            (timeout.unwrap_or(server.timeout), nodes.unwrap_or(server.nodes));
        let secret = secret.unwrap_or_else(|| server.prefix.clone());
        let (health, steering) = Default::default();
        Ok(Self { name, server: server.into(), secret, on_failure, health, steering })
    }

    #[inline]
    pub fn is_down(&self) -> bool {
        self.health.get().is_none_or(Health::is_down)
    }

    pub fn timeout(&self) -> Millis {
        self.server.timeout.as_millis() as Millis
    }

    /// How many share what is left, on a node that is on its own.
    pub fn nodes(&self) -> u32 {
        self.health.get().map_or(0, Health::nodes).max(self.server.nodes)
    }
}

fn topology(
    reading: &Reading<'_>,
    parameters: &mut Parameters<'_>,
) -> Result<Topology, ConfigError> {
    let (is_cluster, sentinel) = (parameters.flag("cluster")?, parameters.word("sentinel")?);
    match (is_cluster, sentinel, parameters.word("sentinel_password_file")?) {
        (true, Some(word), _) => Err(word.invalid("expected it or \"cluster\", not both")),
        (_, None, Some(word)) => Err(word.invalid("expected sentinel= with it")),
        (true, ..) => Ok(Topology::Cluster),
        (_, Some(primary), password) => Ok(Topology::Sentinel(
            primary.value.into(),
            password.map(|it| reading.secret(it)).transpose()?,
        )),
        _ => Ok(Topology::Single),
    }
}

fn trust(reading: &Reading<'_>, parameters: &mut Parameters<'_>) -> Result<Trust, ConfigError> {
    let password =
        parameters.word("password_file")?.map(|word| reading.secret(word)).transpose()?;
    let pem = |word: Word<'_>| reading.file(word).map(String::into_bytes);
    let authority = parameters.word("ca_file")?.map(pem).transpose()?;
    let identity = match (parameters.word("cert_file")?, parameters.word("key_file")?) {
        (Some(certificate), Some(key)) => Some((pem(certificate)?, pem(key)?)),
        (Some(word), None) => return Err(word.invalid("expected key_file= with it")),
        (None, Some(word)) => return Err(word.invalid("expected cert_file= with it")),
        (None, None) => None,
    };
    Ok(Trust { password, authority, identity })
}

/// Braces would put every key of a Cluster in one slot.
fn prefix(text: &str) -> Result<&str, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
    (is_plain && text.len() <= 64)
        .then_some(text)
        .ok_or("expected at most 64 letters, digits and _ - . :")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let millis =
        Period::parse_duration(text).map(Period::millis).ok().filter(|it| *it <= LONGEST_TIMEOUT);
    millis.map(Duration::from_millis).ok_or("expected a time from 1ms to 60s, such as 100ms")
}

//! The `redis=`, `lease=` and `on_failure=` of a rule or list.

use std::cell::OnceCell;
use std::rc::Rc;

use super::name::Name;
use super::parameters::Parameters;
use super::reading::Reading;
use super::{ConfigError, Link, OnFailure};

pub struct Sharing {
    name: Name,
    link: OnceCell<Rc<Link>>,
    pub leases: bool,
    on_failure: Option<OnFailure>,
}

impl Sharing {
    /// A list is read locally, and takes only `redis=`.
    pub(super) fn read(
        reading: &Reading<'_>,
        parameters: &mut Parameters<'_>,
        is_rule: bool,
    ) -> Result<Option<Self>, ConfigError> {
        let redis = parameters.word("redis")?;
        let (lease, on_failure) =
            (parameters.word_if(is_rule, "lease")?, parameters.word_if(is_rule, "on_failure")?);
        let Some(redis) = redis else {
            return lease
                .or(on_failure)
                .map_or(Ok(None), |word| Err(word.invalid("expected redis= with it")));
        };
        let switch = |text: &str| match text.to_ascii_lowercase().as_str() {
            "on" => Ok(true),
            "off" => Ok(false),
            _ => Err("expected on or off"),
        };
        if redis.value.contains([':', '@']) {
            return Err(ConfigError::new(
                "invalid parameter",
                "redis=",
                "expected the name of a throttle_redis, not a URL",
            ));
        }
        Ok(Some(Self {
            name: reading.name(redis.value)?,
            link: OnceCell::new(),
            leases: lease.map_or(Ok(true), |word| word.parse(switch))?,
            on_failure: on_failure.map(|word| word.parse(OnFailure::parse)).transpose()?,
        }))
    }

    pub(super) fn resolve(&self, links: &[Rc<Link>]) -> Result<(), ConfigError> {
        let declared = || links.iter().map(|link| link.name.text.as_str());
        let link = links.iter().find(|link| link.name.text == self.name.text);
        let link =
            link.ok_or_else(|| self.name.unknown("redis", "by throttle_redis", declared()))?;
        self.link.get_or_init(|| link.clone());
        Ok(())
    }

    /// Set once every directive has been read.
    #[inline]
    pub fn link(&self) -> Option<&Link> {
        self.link.get().map(Rc::as_ref)
    }

    pub(super) fn index(&self) -> Option<usize> {
        Some(self.link()?.server.index.into())
    }

    pub fn on_failure(&self) -> OnFailure {
        self.on_failure.or(self.link().map(|link| link.on_failure)).unwrap_or(OnFailure::Local)
    }
}

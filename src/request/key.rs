//! Whom a rule counts a request against.

use std::net::IpAddr;

use store::Fingerprint;

use crate::config::{EmptyKey, KeyConfig, KeySpaces, Scope, Stage};
use crate::nginx::Request;

#[derive(Clone, Copy)]
pub enum Key<'r> {
    Text(&'r [u8]),
    /// A Unix socket has no address. All its clients are one.
    Client(Option<IpAddr>),
    /// The request is refused whatever it has used. Nothing is ever stored for this key.
    Barred,
}

impl<'r> Key<'r> {
    /// `None` if the rule or list does not apply. An `unauthenticated` request has had no
    /// chance to get an `after_auth` key, and is not barred for the lack of one.
    #[inline(always)]
    pub fn of(request: Request<'r>, scope: &Scope, unauthenticated: bool) -> Option<Self> {
        let config = &scope.key;
        match (config.value.as_ref().map(|value| value.evaluate(request)), config.when_empty) {
            (Some(text @ [_, ..]), _) => Some(Self::Text(text)),
            (Some(_), EmptyKey::Skip) => None,
            (Some(_), EmptyKey::Reject)
                if !(unauthenticated && scope.stage == Stage::AfterAuth) =>
            {
                Some(Self::Barred)
            }
            _ => Some(Self::client(request, config)),
        }
    }

    #[inline(always)]
    fn client(request: Request<'_>, config: &KeyConfig) -> Self {
        Self::Client(request.client().map(|address| config.subnet.cut(address)))
    }

    /// [`Key::of`] and [`Key::fingerprint`] in one, for a rule that bars nobody.
    #[inline(always)]
    pub fn fingerprint_of(
        request: Request<'_>,
        config: &KeyConfig,
        spaces: &KeySpaces,
    ) -> Option<Fingerprint> {
        match config.value.as_ref().map(|value| value.evaluate(request)) {
            Some(text @ [_, ..]) => Some(Key::Text(text).fingerprint(spaces)),
            Some(_) if matches!(config.when_empty, EmptyKey::Skip) => None,
            _ => Some(Key::client(request, config).fingerprint(spaces)),
        }
    }

    #[inline(always)]
    pub fn fingerprint(self, spaces: &KeySpaces) -> Fingerprint {
        match self {
            Self::Text(text) => spaces.texts.fingerprint(text),
            Self::Client(Some(IpAddr::V4(address))) => {
                spaces.clients.fingerprint(&address.octets())
            }
            Self::Client(Some(IpAddr::V6(address))) => {
                spaces.clients.fingerprint(&address.octets())
            }
            Self::Client(None) => spaces.clients.fingerprint(b"unix:"),
            Self::Barred => spaces.clients.fingerprint(b""),
        }
    }
}

//! Whom a rule counts a request against.

use std::net::IpAddr;

use store::Fingerprint;

use crate::config::{EmptyKey, KeyConfig, KeySpaces};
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
    /// `None` if the rule does not apply.
    #[inline(always)]
    pub fn of(request: Request<'r>, config: &KeyConfig) -> Option<Self> {
        match config.value.as_ref().map(|value| value.evaluate(request)) {
            Some(text @ [_, ..]) => Some(Self::Text(text)),
            text => Self::without_text(request, config, text.is_some()),
        }
    }

    #[inline(always)]
    fn without_text(request: Request<'_>, config: &KeyConfig, is_empty: bool) -> Option<Self> {
        match config.when_empty {
            EmptyKey::Skip if is_empty => None,
            EmptyKey::Reject if is_empty => Some(Self::Barred),
            _ => Some(Self::Client(request.client().map(|address| config.subnet.cut(address)))),
        }
    }

    /// [`Key::of`] and [`Key::fingerprint`] in one, with nothing in the way of a text key.
    #[inline(always)]
    pub fn fingerprint_of(
        request: Request<'_>,
        config: &KeyConfig,
        spaces: &KeySpaces,
    ) -> Option<Fingerprint> {
        match config.value.as_ref().map(|value| value.evaluate(request)) {
            Some(text @ [_, ..]) => Some(Key::Text(text).fingerprint(spaces)),
            text => Some(Key::without_text(request, config, text.is_some())?.fingerprint(spaces)),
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

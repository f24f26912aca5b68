//! Whom a rule counts a request against.

use std::net::IpAddr;

use store::Fingerprint;

use crate::config::{Counts, EmptyKey, KeyConfig};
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
        let text = config.value.as_ref().map(|value| value.evaluate(request));
        match (text, config.when_empty) {
            (Some(text @ [_, ..]), _) => Some(Self::Text(text)),
            (None, _) | (_, EmptyKey::Client) => {
                Some(Self::Client(request.client().map(|address| config.subnet.cut(address))))
            }
            (_, EmptyKey::Skip) => None,
            (_, EmptyKey::Reject) => Some(Self::Barred),
        }
    }

    #[inline(always)]
    pub fn fingerprint(self, counts: &Counts, dry: bool) -> Fingerprint {
        let spaces = if dry { &counts.dry } else { &counts.enforced };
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

//! Whom a rule or list takes a request to be from, and whether it applies at all.

use store::Key;

use crate::session::state::{Check, KeySource};
use crate::session::{Host, Session};
use crate::spec::{EmptyKey, KeyReader, ValueId};

impl<'r, H: Host<'r>> Session<H> {
    /// Whether an `if=` condition holds.
    #[inline(always)]
    pub(super) fn applies(self, condition: Option<ValueId>) -> bool {
        condition.is_none_or(|id| !matches!(self.host.value(id), b"" | b"0"))
    }

    /// Evaluates a key. `None` if it is empty, and the rule or list is then skipped.
    /// `may_reject` says whether `empty_key=reject` holds for this request.
    #[inline(always)]
    pub(in crate::session) fn read_key(
        self,
        reader: &KeyReader,
        may_reject: impl FnOnce() -> bool,
    ) -> Option<KeySource<'r>> {
        let Some(id) = reader.value else { return Some(KeySource::Client) };
        match (self.host.value(id), reader.when_empty) {
            (text @ [_, ..], _) => Some(KeySource::Text(text)),
            (_, EmptyKey::Skip) => None,
            (_, EmptyKey::Reject) if may_reject() => Some(KeySource::Barred),
            _ => Some(KeySource::Client),
        }
    }

    /// The key as the store takes it, with a client's address cut to its subnet.
    #[inline(always)]
    pub(in crate::session) fn key(self, reader: &KeyReader, source: KeySource<'r>) -> Key<'r> {
        match source {
            KeySource::Text(text) => Key::Text(text),
            KeySource::Client => {
                Key::Client(self.host.client().map(|address| reader.subnet.cut(address)))
            }
            KeySource::Barred => Key::Barred,
        }
    }

    pub(in crate::session) fn key_of(self, check: &Check<'r>) -> Key<'r> {
        self.key(&check.rule.key, check.key)
    }
}

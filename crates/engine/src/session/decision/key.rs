//! Whom a rule or list takes a request to be from, and whether it applies at all.

use store::Key;

use crate::session::{Host, Session};
use crate::spec::{EmptyKey, KeyReader, ValueId};

impl<'r, H: Host<'r>> Session<H> {
    /// Whether an `if=` condition holds.
    #[inline(always)]
    pub(super) fn applies(self, condition: Option<ValueId>) -> bool {
        condition.is_none_or(|id| !matches!(self.host.value(id), b"" | b"0"))
    }

    /// The request's key, or `None` if it is empty and the rule or list is then skipped.
    /// `may_reject` says whether `empty_key=reject` holds for this request.
    #[inline(always)]
    pub(in crate::session) fn key(
        self,
        reader: &KeyReader,
        may_reject: impl FnOnce() -> bool,
    ) -> Option<Key<'r>> {
        Some(match self.whole_key(reader, may_reject)? {
            Key::Client(Some(address)) => Key::Client(Some(reader.subnet.cut(address))),
            key => key,
        })
    }

    /// As [`Session::key`], with a client's whole address and not its subnet. Lists match by that.
    #[inline(always)]
    pub(in crate::session) fn whole_key(
        self,
        reader: &KeyReader,
        may_reject: impl FnOnce() -> bool,
    ) -> Option<Key<'r>> {
        if let Some(id) = reader.value {
            match (self.host.value(id), reader.when_empty) {
                (text @ [_, ..], _) => return Some(Key::Text(text)),
                (_, EmptyKey::Skip) => return None,
                (_, EmptyKey::Reject) if may_reject() => return Some(Key::Barred),
                _ => {}
            }
        }
        Some(Key::Client(self.host.client()))
    }
}

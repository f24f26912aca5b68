//! Whom a rule counts a request against.

use store::{Fingerprint, Key, KeySpaces};

use crate::config::{EmptyKey, KeyConfig, Scope, Stage};
use crate::nginx::Request;

/// `None` if the rule or list does not apply. An `unauthenticated` request has had no
/// chance to get an `after_auth` key, and is not barred for the lack of one.
#[inline(always)]
pub fn of<'r>(request: Request<'r>, scope: &Scope, unauthenticated: bool) -> Option<Key<'r>> {
    read(request, &scope.key, !(unauthenticated && scope.stage == Stage::AfterAuth), |key, _| key)
}

/// For a rule that bars nobody. It also says whether the key was empty.
#[inline(always)]
pub fn fingerprint(
    request: Request<'_>,
    config: &KeyConfig,
    spaces: &KeySpaces,
) -> Option<(Fingerprint, bool)> {
    read(
        request,
        config,
        false,
        #[inline(always)]
        |key, was_empty| (spaces.fingerprint(key), was_empty),
    )
}

/// `then` is applied in each branch, where the compiler still knows which kind of key it has.
#[inline(always)]
fn read<'r, T>(
    request: Request<'r>,
    config: &KeyConfig,
    may_bar: bool,
    then: impl Fn(Key<'r>, bool) -> T,
) -> Option<T> {
    match (config.value.as_ref().map(|value| value.evaluate(request)), config.when_empty) {
        (Some(text @ [_, ..]), _) => Some(then(Key::Text(text), false)),
        (Some(_), EmptyKey::Skip) => None,
        (Some(_), EmptyKey::Reject) if may_bar => Some(then(Key::Barred, true)),
        (text, _) => Some(then(
            Key::Client(request.client().map(|it| config.subnet.cut(it))),
            text.is_some(),
        )),
    }
}

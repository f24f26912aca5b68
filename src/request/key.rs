//! Whom a rule counts a request against.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use store::{Fingerprint, Key, KeySpaces};

use crate::config::{EmptyKey, KeyConfig, Scope, Stage};
use crate::nginx::{Level, Request, log, now};

/// One key in this many is checked for an untrusted proxy. It is prime, so that with several rules
/// for each request the check does not always fall on the same one.
const KEYS_PER_SAMPLE: u32 = 13;

static KEYS_UNTIL_SAMPLE: AtomicU32 = AtomicU32::new(KEYS_PER_SAMPLE);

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
    let keys_left = KEYS_UNTIL_SAMPLE.load(Relaxed).wrapping_sub(1);
    KEYS_UNTIL_SAMPLE.store(keys_left, Relaxed);
    if keys_left == 0 {
        check_for_untrusted_proxy(request, config);
    }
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

/// Whether the client's address is the key, or a part of it.
pub fn has_address(config: &KeyConfig) -> bool {
    let mut variables = config.source.split('$').skip(1).map(|it| it.trim_start_matches('{'));
    variables.any(|name| {
        ["throttle_client", "remote_addr", "binary_remote_addr"]
            .iter()
            .any(|it| name.starts_with(it))
    })
}

/// Tells the log, once, if requests that are counted by address come through an untrusted proxy.
#[cold]
#[inline(never)]
fn check_for_untrusted_proxy(request: Request<'_>, config: &KeyConfig) {
    KEYS_UNTIL_SAMPLE.store(KEYS_PER_SAMPLE, Relaxed);
    let Some(detector) = request.proxy_detector() else { return };
    let is_by_address = || match &config.value {
        None => true,
        Some(_) if has_address(config) => true,
        Some(value) => {
            matches!(config.when_empty, EmptyKey::Client) && value.evaluate(request).is_empty()
        }
    };
    let header = || request.forwarded_for().filter(|_| is_by_address());
    if let Some(proxy) = detector.sample(request.client(), header, now()) {
        log(Level::Error, format_args!("{proxy}"));
    }
}

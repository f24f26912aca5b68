//! The table of directives.

use std::ffi::CStr;

use limits::RuleKind;

use super::ConfigError;
use super::reading::Reading;
use crate::nginx::Context;

pub struct Directive {
    pub name: &'static CStr,
    pub context: Context,
    pub(super) usage: &'static str,
    pub(super) read: fn(&mut Reading<'_>, first: &str, rest: &[&str]) -> Result<(), ConfigError>,
}

impl Directive {
    pub(super) fn name(&self) -> &'static str {
        self.name.to_str().unwrap_or_default()
    }
}

pub const DIRECTIVES: [Directive; 18] = [
    Directive {
        name: c"throttle_token_bucket",
        context: Context::Http,
        usage: "NAME rate=RATE [burst=N] [queue=N] [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::TokenBucket, name, rest),
    },
    Directive {
        name: c"throttle_fixed_window",
        context: Context::Http,
        usage: "NAME rate=RATE [timezone=NAME] [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::FixedWindow, name, rest),
    },
    Directive {
        name: c"throttle_sliding_window",
        context: Context::Http,
        usage: "NAME rate=RATE [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::SlidingWindow, name, rest),
    },
    Directive {
        name: c"throttle_leaky_bucket",
        context: Context::Http,
        usage: "NAME rate=RATE [queue=N] [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::LeakyBucket, name, rest),
    },
    Directive {
        name: c"throttle_concurrency",
        context: Context::Http,
        usage: "NAME max=N [queue=N] [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::Concurrency, name, rest),
    },
    Directive {
        name: c"throttle_bandwidth",
        context: Context::Http,
        usage: "NAME rate=SIZE [burst=SIZE] [free=SIZE] [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::Bandwidth, name, rest),
    },
    Directive {
        name: c"throttle_breaker",
        context: Context::Http,
        usage: "NAME [error_ratio=50%] [slow_ratio=SHARE slow=TIME] [min_requests=N] [window=TIME] [open=TIME] [parameters]",
        read: |reading, name, rest| reading.rule(RuleKind::Breaker, name, rest),
    },
    Directive {
        name: c"throttle_blacklist",
        context: Context::Http,
        usage: "NAME [file=PATH] [max_entries=N] [ban_time=TIME] [ban_max=TIME] [parameters]",
        read: |reading, name, rest| reading.list(false, name, rest),
    },
    Directive {
        name: c"throttle_whitelist",
        context: Context::Http,
        usage: "NAME [file=PATH] [max_entries=N] [parameters]",
        read: |reading, name, rest| reading.list(true, name, rest),
    },
    Directive {
        name: c"throttle_state_path",
        context: Context::Http,
        usage: "FOLDER | off",
        read: |reading, path, rest| reading.state_path(path, rest),
    },
    Directive {
        name: c"throttle_api",
        context: Context::Location,
        usage: "token_file=PATH|auth=off [read_only] [only=LIST,...]",
        read: |reading, first, rest| reading.api(&[&[first], rest].concat()),
    },
    Directive {
        name: c"throttle_metrics",
        context: Context::Location,
        usage: "",
        read: |reading, word, _| Err(reading.misuse("unexpected word", word)),
    },
    Directive {
        name: c"throttle_redis",
        context: Context::Http,
        usage: "NAME URL ... [cluster] [sentinel=MASTER] [parameters]",
        read: |reading, name, rest| reading.link(name, rest),
    },
    Directive {
        name: c"throttle_zone",
        context: Context::Http,
        usage: "NAME SIZE",
        read: |reading, name, rest| reading.zone(name, rest),
    },
    Directive {
        name: c"throttle",
        context: Context::Anywhere,
        usage: "NAME ... | -NAME ... | off",
        read: |reading, first, rest| [first].iter().chain(rest).try_for_each(|w| reading.apply(w)),
    },
    Directive {
        name: c"throttle_dry_run",
        context: Context::Anywhere,
        usage: "on|off",
        read: |reading, switch, rest| reading.dry_run(switch, rest),
    },
    Directive {
        name: c"throttle_headers",
        context: Context::Anywhere,
        usage: "NAME ... | all | off",
        read: |reading, first, rest| reading.headers(first, rest),
    },
    Directive {
        name: c"throttle_log",
        context: Context::Anywhere,
        usage: "info|notice|warn|error [every] | off",
        read: |reading, level, rest| reading.log(level, rest),
    },
];

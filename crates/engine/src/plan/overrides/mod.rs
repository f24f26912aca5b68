//! Overrides: changes that the API makes to a running rule, or to one key's limit.
//!
//! They are kept as the entries and notes of a hidden list, so they last, expire and reach the
//! fleet as bans do. Each thread that reads them has a parsed copy.

mod rule;
mod set;
mod watch;

pub use rule::{ActiveOverride, Override, OverrideTarget, RuleOverrides, Setting};
pub use set::OverrideSet;
pub use watch::OverrideCopy;
pub(super) use watch::OverrideWatch;

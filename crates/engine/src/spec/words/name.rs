//! The names of rules, lists and zones.

use super::{ConfigError, Origin};

pub const LONGEST_NAME: usize = 64;

/// A name, and where it was written. It is safe as it is in a header, a log or a variable's name.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub origin: Origin,
}

impl Name {
    pub fn new(text: &str, origin: Origin) -> Result<Self, ConfigError> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !plain || !(1..=LONGEST_NAME).contains(&text.len()) {
            let advice = format!("expected 1 to {LONGEST_NAME} letters, digits or underscores");
            return Err(ConfigError::new("invalid name", text, advice));
        }
        if ["off", "all"].iter().any(|keyword| text.eq_ignore_ascii_case(keyword)) {
            return Err(ConfigError::new(
                "invalid name",
                text,
                "expected one that is not the keyword off or all",
            ));
        }
        Ok(Self { text: text.into(), origin })
    }

    pub fn error(&self, problem: &str, advice: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(problem, &self.text, advice).at(&self.origin)
    }

    pub fn duplicate(&self, what: &str, first: &Self) -> ConfigError {
        let advice = format!("expected a name other than the one taken at {}", first.origin);
        self.error(&format!("duplicate {what}"), advice)
    }

    /// The error for a name that is none of the `declared`.
    pub fn unknown<'a>(
        &self,
        what: &str,
        by: &str,
        declared: impl Iterator<Item = &'a str>,
    ) -> ConfigError {
        let mut declared: Vec<_> = declared.collect();
        // The likeliest meant come first: those that share the longest start with this one.
        declared.sort_by_cached_key(|name| {
            let pairs = name.bytes().zip(self.text.bytes());
            (usize::MAX - pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count(), *name)
        });
        let more = if declared.len() > 8 { ", ..." } else { "" };
        declared.truncate(8);
        let known = if declared.is_empty() { "there is none".into() } else { declared.join(", ") };
        let advice = format!("expected one declared {by} ({known}{more})");
        self.error(&format!("unknown {what}"), advice)
    }
}

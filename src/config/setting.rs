//! A parameter that is a constant, or a variable with a default behind it.

use std::fmt::Display;

use super::ConfigError;
use super::parameters::Word;
use super::reading::Reading;
use crate::nginx::{Request, Value};

pub struct Setting<T> {
    pub variable: Option<Value>,
    pub default: T,
}

impl<T: Copy> Setting<T> {
    pub(super) fn read<'a, E: Display>(
        reading: &mut Reading<'_>,
        word: Option<Word<'a>>,
        default: T,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<Self, ConfigError> {
        Ok(match word {
            Some(word) if word.has_variable() => {
                Self { variable: Some(reading.config.compile(reading.conf, word)?), default }
            }
            Some(word) => Self { variable: None, default: word.parse(parse)? },
            None => Self { variable: None, default },
        })
    }

    /// `name=CONSTANT`, or `name=$variable default_name=CONSTANT`.
    pub(super) fn read_with_default<'a, E: Display>(
        reading: &mut Reading<'_>,
        name: &str,
        (word, default): (Word<'a>, Option<Word<'a>>),
        parse: impl Fn(&'a str) -> Result<T, E>,
    ) -> Result<Self, ConfigError> {
        let constant = match (word.has_variable(), default) {
            (true, Some(default)) => default,
            (false, None) => word,
            (true, None) => {
                return Err(word.invalid(format!(
                    "expected default_{name}= with it, for when it is empty or bad"
                )));
            }
            (false, Some(default)) => {
                return Err(default.invalid(format!("expected it only with {name}=$variable")));
            }
        };
        Self::read(reading, Some(word), constant.parse(&parse)?, parse)
    }

    /// What the request brings, if `parse` takes it, or else the default.
    #[inline(always)]
    pub fn for_request(&self, request: Request<'_>, parse: impl FnOnce(&[u8]) -> Option<T>) -> T {
        self.variable.as_ref().and_then(|it| parse(it.evaluate(request))).unwrap_or(self.default)
    }
}

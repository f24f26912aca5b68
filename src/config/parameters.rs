//! The `name=value` and `flag` words of a directive.

use std::fmt::Display;
use std::ops::RangeInclusive;

use limits::parse_count;

use super::ConfigError;

/// Asking for a parameter is what makes it known, so each is described in one place.
pub struct Parameters<'a> {
    unread: Vec<&'a str>,
    known: Vec<String>,
}

/// A `name=value` word.
#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub whole: &'a str,
    pub value: &'a str,
}

impl<'a> Word<'a> {
    pub fn invalid(self, advice: impl Display) -> ConfigError {
        ConfigError::new("invalid parameter", self.whole, advice)
    }

    pub fn parse<T, E: Display>(
        self,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<T, ConfigError> {
        parse(self.value).map_err(|advice| self.invalid(advice))
    }

    pub fn has_variable(self) -> bool {
        self.value.contains('$')
    }
}

impl<'a> Parameters<'a> {
    pub fn new(words: &[&'a str]) -> Self {
        Self { unread: words.to_vec(), known: Vec::new() }
    }

    pub fn word(&mut self, name: &str) -> Result<Option<Word<'a>>, ConfigError> {
        self.known.push(format!("{name}="));
        let Some(whole) = self.take(name)? else { return Ok(None) };
        let word = Word { whole, value: whole.split_once('=').map_or("", |(_, value)| value) };
        if word.value.is_empty() {
            return Err(word.invalid(format!("expected a value after \"{name}=\", with no space")));
        }
        Ok(Some(word))
    }

    /// One that only some directives take.
    pub fn word_if(&mut self, taken: bool, name: &str) -> Result<Option<Word<'a>>, ConfigError> {
        if taken { self.word(name) } else { Ok(None) }
    }

    /// Adds a `name=value` word, unless one of that name is there.
    pub fn assume(&mut self, word: &'a str) {
        if !self.unread.iter().any(|given| name_of(given).eq_ignore_ascii_case(name_of(word))) {
            self.unread.push(word);
        }
    }

    pub fn parsed<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        self.word(name)?.map(|word| word.parse(parse)).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<bool, ConfigError> {
        self.known.push(name.into());
        match self.take(name)? {
            Some(whole) if whole.contains('=') => {
                Err(Word { whole, value: "" }.invalid(format!("expected \"{name}\" alone")))
            }
            found => Ok(found.is_some()),
        }
    }

    fn take(&mut self, name: &str) -> Result<Option<&'a str>, ConfigError> {
        let named = |word: &mut &str| name_of(word).eq_ignore_ascii_case(name);
        let found: Vec<_> = self.unread.extract_if(.., named).collect();
        match found.as_slice() {
            [_, again, ..] => Err(ConfigError::new(
                "duplicate parameter",
                again,
                format!("expected \"{name}\" once"),
            )),
            once => Ok(once.first().copied()),
        }
    }

    /// Refuses any word that nobody asked for.
    pub fn finish(self) -> Result<(), ConfigError> {
        self.unread.first().map_or(Ok(()), |word| {
            let advice = format!("expected one of: {}", self.known.join(" "));
            Err(ConfigError::new("unknown parameter", word, advice))
        })
    }
}

pub fn name_of(word: &str) -> &str {
    word.split_once('=').map_or(word, |(name, _)| name)
}

/// Reads a number in that range.
pub fn whole_number(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> {
    move |text| {
        let count = parse_count(text.as_bytes()).filter(|count| range.contains(count));
        count.ok_or_else(|| {
            format!("expected a whole number from {} to {}", range.start(), range.end())
        })
    }
}

//! What `nginx -t` says.

use std::fmt::{self, Display};

/// Long enough to recognise, and short enough that nginx keeps the rest of the line.
const LONGEST_TOKEN: usize = 200;

/// Where a directive stands.
#[derive(Clone, Debug)]
pub struct Origin {
    pub file: String,
    pub line: usize,
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An error or a warning about the configuration.
#[derive(Debug)]
pub struct ConfigError {
    message: String,
    origin: Option<Origin>,
}

impl ConfigError {
    /// Reads as `problem "token", advice`, and the advice says what was expected.
    pub fn new(problem: &str, token: &str, advice: impl Display) -> Self {
        let shown: String = token.chars().take(LONGEST_TOKEN).collect();
        let cut = if shown.len() < token.len() { "..." } else { "" };
        Self {
            message: format!("{problem} \"{}{cut}\", {advice}", shown.escape_debug()),
            origin: None,
        }
    }

    pub fn plain(message: String) -> Self {
        Self { message, origin: None }
    }

    /// Places the error, unless it has a place.
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin.get_or_insert_with(|| origin.clone());
        self
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.origin.iter().try_for_each(|origin| write!(f, " in {origin}"))
    }
}

/// The host has no more memory for a configuration or a request.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("out of memory")]
pub struct OutOfMemory;

impl From<OutOfMemory> for ConfigError {
    fn from(error: OutOfMemory) -> Self {
        Self::plain(error.to_string())
    }
}

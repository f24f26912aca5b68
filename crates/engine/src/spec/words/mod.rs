//! The words of a directive: names, `name=value` parameters, flags, and values with variables.

mod error;
mod name;
mod parameters;
mod value;

use std::path::PathBuf;

pub use error::{ConfigError, Origin, OutOfMemory};
pub use name::{LONGEST_NAME, Name};
pub use parameters::{Word, Words, name_of, whole_number};
pub use value::{Dynamic, ValueId, ValueSpec, variables_only};

/// Where a directive is being read.
pub struct Source {
    pub origin: Origin,
    /// The folder of nginx.conf, at which the relative path of a file starts, as `include`'s does.
    pub config_folder: PathBuf,
    /// nginx's prefix, at which the relative path of a folder starts.
    pub prefix: PathBuf,
}

/// How a directive is written, for its error messages.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub directive: &'static str,
    pub usage: &'static str,
}

impl Syntax {
    /// An error whose advice is the directive's whole syntax.
    pub fn misuse(self, problem: &str, token: &str) -> ConfigError {
        let syntax = format!("{} {}", self.directive, self.usage);
        ConfigError::new(problem, token, format!("expected \"{}\"", syntax.trim_end()))
    }

    /// Reads the name of a rule, a list, a zone or a Redis.
    pub fn name(self, text: &str, source: &Source) -> Result<Name, ConfigError> {
        if text.contains('=') {
            return Err(self.misuse("invalid name", text));
        }
        Name::new(text, source.origin.clone())
    }
}

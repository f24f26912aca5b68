//! An entry's end, source and note.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use limits::{Millis, Now};
use serde::{Deserialize, Serialize};

use crate::keys::entry::{Entry, EntryError};

/// When an entry ends, on the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Until(pub Millis);

impl Until {
    pub const FOREVER: Self = Self(Millis::MAX);

    /// Reads a time with its offset, or a date, which is taken at its start in UTC.
    pub fn parse(text: &str) -> Result<Self, EntryError> {
        let date = || {
            let date = jiff::civil::Date::strptime("%Y-%m-%d", text).ok()?;
            TimeZone::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()
        };
        let time: Timestamp = text.parse().ok().or_else(date).ok_or(EntryError::Time)?;
        Ok(Self(time.as_millisecond().try_into().unwrap_or(0)))
    }

    #[inline(always)]
    pub fn is_ahead(self, now: Now) -> bool {
        self.0 > now.wall
    }

    /// `None` is forever.
    pub fn timestamp(self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.0.try_into().ok()?).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Api,
    Ban,
}

/// An entry, with all that is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub entry: Entry,
    pub until: Until,
    pub source: Source,
    pub note: String,
}

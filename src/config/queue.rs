//! A rule's `queue=`, `max_wait=` and `priority=`.

use limits::{Millis, Period, parse_count};
use store::PRIORITIES;

use super::ConfigError;
use super::parameters::{Parameters, whole_number};
use super::reading::Reading;
use super::setting::Setting;

const LONGEST: u32 = 1_000_000;
const HIGHEST: u32 = PRIORITIES as u32 - 1;

pub struct Queue {
    pub length: u32,
    pub max_wait: Millis,
    pub priority: Setting<u8>,
}

impl Queue {
    pub(super) fn read(
        reading: &mut Reading<'_>,
        parameters: &mut Parameters<'_>,
    ) -> Result<Option<Self>, ConfigError> {
        let length = parameters.parsed("queue", whole_number(0..=LONGEST))?;
        let (max_wait, priority) = (parameters.word("max_wait")?, parameters.word("priority")?);
        if let (None, Some(word)) = (length, max_wait.or(priority)) {
            return Err(word.invalid("expected queue= with it: without one, nobody waits"));
        }
        let max_wait = max_wait
            .map(|word| word.parse(Period::parse_duration))
            .transpose()?
            .map_or(60_000, Period::millis);
        let priority = Setting::read(reading, priority, 0, |text| {
            whole_number(0..=HIGHEST)(text).map(|it| it as u8)
        })?;
        Ok(length.filter(|length| *length > 0).map(|length| Self { length, max_wait, priority }))
    }

    /// A priority that a request brings. One above the highest is the highest.
    pub fn parse_priority(text: &[u8]) -> Option<u8> {
        parse_count(text).map(|priority| priority.min(HIGHEST) as u8)
    }
}

//! The parameters with which a rule heeds its backend: `warmup=`, `adaptive`, and a breaker's.

use limits::{Breaker, MAX_COUNT, Period, Ratio, RuleKind};
use store::Feedback;

use super::ConfigError;
use super::parameters::{Parameters, Word, whole_number};

pub(super) const ADAPTIVE: Word<'_> = Word { whole: "adaptive", value: "" };

/// With the word that asks for it, if the rule could do without.
pub(super) fn read<'a>(
    kind: RuleKind,
    parameters: &mut Parameters<'a>,
) -> Result<(Feedback, Option<Word<'a>>), ConfigError> {
    match kind {
        RuleKind::TokenBucket => {
            let word = parameters.word("warmup")?;
            let time = word.map(|word| word.parse(Period::parse_duration)).transpose()?;
            Ok((time.map_or(Feedback::None, Feedback::Warmup), word))
        }
        RuleKind::Concurrency => match (parameters.flag("adaptive")?, parameters.word("min")?) {
            (true, Some(word)) => {
                Ok((Feedback::Adaptive(word.parse(whole_number(1..=MAX_COUNT))?), Some(word)))
            }
            (true, None) => Err(ADAPTIVE.invalid("expected min= with it, such as min=4")),
            (false, Some(word)) => Err(word.invalid("expected \"adaptive\" with it")),
            (false, None) => Ok((Feedback::None, None)),
        },
        RuleKind::Breaker => Ok((Feedback::Breaker(breaker(parameters)?), None)),
        _ => Ok((Feedback::None, None)),
    }
}

fn breaker(parameters: &mut Parameters<'_>) -> Result<Breaker, ConfigError> {
    let time = |text| Period::parse_duration(text).map(Period::millis);
    let error_ratio = parameters.parsed("error_ratio", ratio)?.unwrap_or(Ratio::HALF);
    let slow = match (parameters.word("slow_ratio")?, parameters.word("slow")?) {
        (Some(share), Some(slow)) => Some((share.parse(ratio)?, slow.parse(time)?)),
        (Some(word), None) => return Err(word.invalid("expected slow= with it, such as slow=2s")),
        (None, Some(word)) => {
            return Err(word.invalid("expected slow_ratio= with it, such as slow_ratio=50%"));
        }
        (None, None) => None,
    };
    Ok(Breaker {
        error_ratio,
        slow,
        min_requests: parameters
            .parsed("min_requests", whole_number(1..=Breaker::MAX_MIN_REQUESTS))?
            .unwrap_or(20),
        window: parameters.parsed("window", time)?.unwrap_or(10_000),
        open: parameters.parsed("open", time)?.unwrap_or(10_000),
    })
}

fn ratio(text: &str) -> Result<Ratio, &'static str> {
    Ratio::parse(text.as_bytes())
        .ok_or("expected a share above 0 and up to 100%, such as 50% or 0.5")
}

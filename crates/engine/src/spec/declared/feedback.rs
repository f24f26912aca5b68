//! The parameters with which a rule heeds its upstream: `warmup=`, `adaptive`, and a breaker's.

use limits::{Breaker, MAX_COUNT, Millis, Period, Ratio, RuleKind};
use store::Feedback;

use crate::spec::words::{ConfigError, Word, Words, whole_number};

pub(super) const ADAPTIVE: Word<'_> = Word { whole: "adaptive", value: "" };

const USUAL_MIN_REQUESTS: u32 = 20;
const USUAL_WINDOW: Millis = 10_000;
const USUAL_OPEN_TIME: Millis = 10_000;

/// Also gives the word to blame for a clash with another parameter: `warmup=` or `min=`.
pub(super) fn read<'a>(
    kind: RuleKind,
    words: &mut Words<'a>,
) -> Result<(Feedback, Option<Word<'a>>), ConfigError> {
    match kind {
        RuleKind::TokenBucket => {
            let word = words.word("warmup")?;
            let time = word.map(|word| word.parse(Period::parse_duration)).transpose()?;
            Ok((time.map_or(Feedback::None, Feedback::Warmup), word))
        }
        RuleKind::Concurrency => match (words.flag("adaptive")?, words.word("min")?) {
            (true, Some(word)) => {
                Ok((Feedback::Adaptive(word.parse(whole_number(1..=MAX_COUNT))?), Some(word)))
            }
            (true, None) => Err(ADAPTIVE.invalid("expected min= with it, such as min=4")),
            (false, Some(word)) => Err(word.invalid("expected \"adaptive\" with it")),
            (false, None) => Ok((Feedback::None, None)),
        },
        RuleKind::Breaker => Ok((Feedback::Breaker(read_breaker(words)?), None)),
        _ => Ok((Feedback::None, None)),
    }
}

fn read_breaker(words: &mut Words<'_>) -> Result<Breaker, ConfigError> {
    let parse_time = |text| Period::parse_duration(text).map(Period::millis);
    let error_ratio = words.parsed("error_ratio", parse_ratio)?.unwrap_or(Ratio::HALF);
    let slow = match (words.word("slow_ratio")?, words.word("slow")?) {
        (Some(share), Some(slow)) => Some((share.parse(parse_ratio)?, slow.parse(parse_time)?)),
        (Some(word), None) => return Err(word.invalid("expected slow= with it, such as slow=2s")),
        (None, Some(word)) => {
            return Err(word.invalid("expected slow_ratio= with it, such as slow_ratio=50%"));
        }
        (None, None) => None,
    };
    let min_requests = words.parsed("min_requests", whole_number(1..=Breaker::MAX_MIN_REQUESTS))?;
    Ok(Breaker {
        error_ratio,
        slow,
        min_requests: min_requests.unwrap_or(USUAL_MIN_REQUESTS),
        window: words.parsed("window", parse_time)?.unwrap_or(USUAL_WINDOW),
        open: words.parsed("open", parse_time)?.unwrap_or(USUAL_OPEN_TIME),
    })
}

fn parse_ratio(text: &str) -> Result<Ratio, &'static str> {
    Ratio::parse(text.as_bytes())
        .ok_or("expected a share above 0 and up to 100%, such as 50% or 0.5")
}

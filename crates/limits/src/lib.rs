//! The algorithms and their values. State and time go in, a decision comes out:
//! there is no clock, I/O or shared memory here.
#![forbid(unsafe_code)]

mod algorithm;
mod calendar;
mod fixed_window;
mod leaky_bucket;
mod limit;
mod number;
mod period;
mod rate;
mod share;
mod sliding_window;
mod token_bucket;

pub use algorithm::{Algorithm, Millis, Now, Packed, Usage};
pub use calendar::Calendar;
pub use fixed_window::FixedWindow;
pub use leaky_bucket::LeakyBucket;
pub use limit::{Kind, Limit, Standing};
pub use number::{MAX_COUNT, parse_cost, parse_count, parse_size};
pub use period::{Period, PeriodError};
pub use rate::{Rate, RateError};
pub use share::{Progress, Share};
pub use sliding_window::SlidingWindow;
pub use token_bucket::TokenBucket;

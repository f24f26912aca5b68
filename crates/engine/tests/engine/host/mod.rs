//! A server for tests, which drives the engine as nginx does, on a clock that the test moves.
//!
//! ```text
//! let site = Site::new("throttle_token_bucket a rate=1r/s key=$user; throttle a;");
//! assert_eq!(site.get("/ user=ann"), "200");
//! assert_eq!(site.get("/ user=ann"), "429 by a, retry in 1s");
//! site.advance(SECOND);
//! assert_eq!(site.get("/ user=ann"), "200");
//! ```
//!
//! A request is written as the name of its location, and then its variables. `client=` is its
//! address. A variable written `auth.NAME=` is set only once `auth_request` has passed it.

mod config;
mod request;
mod server;
mod site;

pub use config::Config;
pub use request::Request;
pub use server::{Server, now};
pub use site::Site;

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;

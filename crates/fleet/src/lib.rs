//! Limits and lists that a fleet shares through Redis. Nothing here knows nginx.
//!
//! Each worker has an [`Asker`] thread for each Redis, which puts its requests' questions in
//! batches. Each node has one [`Steward`], which watches the Redis, keeps the lists in step, and
//! makes good what an outage left undone. Both keep what they learn in shared memory.
#![forbid(unsafe_code)]

mod asker;
mod client;
mod connection;
mod counters;
mod errand;
mod health;
mod holdings;
mod leasing;
mod lists;
mod lookout;
mod pardons;
mod rates;
mod recovery;
mod script;
mod sentinels;
mod server;
mod steward;

pub use asker::{Asker, Event, Notify};
pub use client::Client;
pub use connection::Failure;
pub use counters::{COUNTERS, Order, Reply, Step, Take};
pub use errand::{Answer, Ask, Errand, Grant, Number, Target};
pub use health::Health;
pub use holdings::{BETWEEN_LOOKS, SLOTS};
pub use leasing::Question;
pub use script::Script;
pub use server::{Server, ServerError, Topology, Trust};
pub use steward::Steward;

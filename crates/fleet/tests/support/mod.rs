//! A real Redis, a model of its counters, and a fleet on virtual time.
#![allow(dead_code, reason = "each user takes its own part")]

pub mod counter;
pub mod server;
pub mod simulation;

//! nginx, behind small safe types. No other part of the crate sees a raw pointer.
#![allow(unsafe_code)]

mod api;
mod background;
mod clock;
mod conf;
mod headers;
mod log;
mod memory;
mod module;
mod phases;
mod request;
mod returns;
mod value;
mod variables;

pub use api::Endpoint;
pub use background::submit;
pub use clock::{now, system_now};
pub use conf::{Conf, Origin};
pub use log::{Level, log};
pub use module::Context;
pub use phases::Outcome;
pub use request::{OutOfMemory, Request, Slot};
pub use value::{Value, variables_only};

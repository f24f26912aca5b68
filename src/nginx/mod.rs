//! nginx, behind small safe types. No other part of the crate sees a raw pointer.
#![allow(unsafe_code)]

mod clock;
mod conf;
mod log;
mod module;
mod phases;
mod request;
mod returns;
mod value;
mod variables;
mod zone;

pub use clock::now;
pub use conf::{Conf, Origin};
pub use log::{Level, log};
pub use module::Context;
pub use phases::Outcome;
pub use request::{OutOfMemory, Request, Slot};
pub use value::Value;
pub use zone::SharedZone;

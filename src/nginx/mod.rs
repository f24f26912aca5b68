//! nginx, behind small safe types. No other part of the crate sees a raw pointer.
#![allow(unsafe_code)]

mod api;
mod background;
mod clock;
mod conf;
mod events;
mod headers;
mod late_filter;
mod layout;
mod log;
mod memory;
mod module;
mod other_modules;
mod pacing;
mod parking;
mod phases;
mod preflight;
mod realip;
mod request;
mod returns;
mod self_check;
mod upstream;
mod value;
mod variables;

pub use api::Endpoint;
pub use background::{next_dispatch, send_errand, submit};
pub use clock::{arrival, now, system_now};
pub use conf::{Conf, Origin};
pub use events::{Timer, on_readable};
pub use log::{Level, log};
pub use module::Context;
pub use other_modules::OtherModules;
pub use pacing::Valve;
pub use parking::{Alarm, Parking};
pub use phases::Outcome;
pub use request::{OutOfMemory, Request, Slot};
pub use upstream::{Mark, UpstreamAnswer};
pub use value::{Value, variables_only};

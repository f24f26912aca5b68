//! Reads what nginx's own modules have been told, and checks the private layouts that this needs.

mod directive;
mod other_modules;
mod realip;
mod self_check;

pub use other_modules::OtherModules;
pub use realip::{check_realip_layout, trusted_ranges};
pub use self_check::{check_layouts, check_realip_handler};

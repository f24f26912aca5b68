//! Fails the build if the bindings place a field or bit-field of nginx's where C does not.
//!
//! `build.rs` writes the assertions, with `crates/layout`.
#![allow(clippy::all, reason = "generated code")]

use ngx::ffi::*;

include!(concat!(env!("OUT_DIR"), "/layout.rs"));

//! Traffic control for nginx.
//!
//! - `config` reads the directives into rules, and into a plan for each block.
//! - `request` follows a block's plan for one request.
//! - `nginx` joins both to nginx. Raw pointers stop there.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("ngx-throttle needs 64-bit, little-endian Linux");

mod config;
mod nginx;
mod request;

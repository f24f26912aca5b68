//! The error log.

use std::fmt::Arguments;

use ngx::ffi::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Emerg = NGX_LOG_EMERG as isize,
    Error = NGX_LOG_ERR as isize,
    Warn = NGX_LOG_WARN as isize,
    Notice = NGX_LOG_NOTICE as isize,
    Info = NGX_LOG_INFO as isize,
}

/// Logs something that concerns no one request.
pub fn log(level: Level, message: Arguments<'_>) {
    // SAFETY: the running cycle has a log from before any module is loaded.
    unsafe { log_to((*ngx_cycle).log, level, message) }
}

/// # Safety
/// `log` is valid.
pub(super) unsafe fn log_to(log: *mut ngx_log_t, level: Level, message: Arguments<'_>) {
    // SAFETY: by the caller's promise. The text goes as an argument, never as a format.
    unsafe {
        if (*log).log_level >= level as ngx_uint_t {
            let line = format!("throttle: {message}");
            ngx::log::log_error(level as ngx_uint_t, log, 0, line.as_bytes());
        }
    }
}

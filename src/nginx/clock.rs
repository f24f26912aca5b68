//! The time.

use std::mem::MaybeUninit;

use limits::Now;
use ngx::ffi::{ngx_current_msec, ngx_timeofday};

/// nginx reads its clocks once per turn of the event loop, so a busy or blocked worker's can
/// be far behind. The kernel's coarse clock costs a few nanoseconds and is at most a tick behind.
#[inline(always)]
pub fn now() -> Now {
    let mut coarse = MaybeUninit::uninit();
    // SAFETY: Linux has this clock, so the call fills `coarse`. nginx's clock is written on
    // this thread alone.
    let (coarse, cached) = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, coarse.as_mut_ptr());
        (coarse.assume_init(), ngx_current_msec as u64)
    };
    let steady =
        cached.max(coarse.tv_sec as u64 * 1000 + u64::from(coarse.tv_nsec as u32 / 1_000_000));
    let wall = ngx_timeofday();
    Now { steady, wall: wall.sec as u64 * 1000 + wall.msec as u64 + (steady - cached) }
}

//! The time.

use std::mem::MaybeUninit;

use limits::{Millis, Now};
use ngx::ffi::{ngx_current_msec, ngx_timeofday};

#[inline(always)]
fn read(clock: libc::clockid_t) -> Millis {
    let mut time = MaybeUninit::uninit();
    // SAFETY: Linux has each clock that is asked for here, so the call fills `time`.
    let time = unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)
}

/// For the event loop. nginx reads its clocks once per turn, so a busy or blocked worker's can be
/// far behind. The kernel's coarse clock costs a few nanoseconds and is at most a tick behind.
#[inline(always)]
pub fn now() -> Now {
    let coarse = read(libc::CLOCK_MONOTONIC_COARSE);
    // SAFETY: nginx's clock is written on the event loop's thread alone.
    let cached = unsafe { ngx_current_msec } as u64;
    let (steady, wall) = (cached.max(coarse), ngx_timeofday());
    Now { steady, wall: wall.sec as u64 * 1000 + wall.msec as u64 + (steady - cached) }
}

/// For any thread.
pub fn system_now() -> Now {
    Now { steady: read(libc::CLOCK_MONOTONIC), wall: read(libc::CLOCK_REALTIME) }
}

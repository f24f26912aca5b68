//! The time.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use limits::{Millis, Now};
use ngx::ffi::{ngx_current_msec, ngx_timeofday};

#[inline(always)]
fn read(clock: libc::clockid_t) -> Millis {
    let time = read_exactly(clock);
    time.tv_sec as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)
}

#[inline(always)]
fn read_exactly(clock: libc::clockid_t) -> libc::timespec {
    let mut time = MaybeUninit::uninit();
    // SAFETY: Linux has each clock that is asked for here, so the call fills `time`.
    unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    }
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

/// Microseconds on the steady clock, to order requests across workers. No two calls in
/// a worker give the same.
pub fn arrival() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let time = read_exactly(libc::CLOCK_MONOTONIC);
    let micros =
        (time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000).max(LAST.load(Relaxed) + 1);
    LAST.store(micros, Relaxed);
    micros
}

//! The thread of nginx's event loop, and the clocks that can be read on it and off it.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use engine::spec::LogLevel;
use limits::{Millis, Now};
use ngx::ffi::{ngx_current_msec, ngx_cycle, ngx_timeofday};

use super::log_to;

/// Proof that the code runs on the thread of nginx's event loop, which alone may touch nginx's
/// globals. It cannot be sent to another thread.
#[derive(Clone, Copy)]
pub struct MainThread(PhantomData<*mut ()>);

impl MainThread {
    /// # Safety
    /// The caller is a callback that nginx has made, or was called by one.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// nginx reads its clocks once in each turn of the event loop, so a busy worker's can be far
    /// behind. The kernel's coarse clock costs a few nanoseconds, and is at most a tick behind.
    #[inline(always)]
    pub fn now(self) -> Now {
        let coarse = millis(libc::CLOCK_MONOTONIC_COARSE);
        let (cached, wall) = (self.cached_millis(), ngx_timeofday());
        let steady = cached.max(coarse);
        Now { steady, wall: wall.sec as u64 * 1000 + wall.msec as u64 + (steady - cached) }
    }

    /// nginx's steady clock, as of the start of this turn of the event loop.
    #[inline(always)]
    pub fn cached_millis(self) -> Millis {
        // SAFETY: nginx writes it on this thread alone.
        unsafe { ngx_current_msec as Millis }
    }

    /// Logs a line that concerns no one request.
    pub fn log(self, level: LogLevel, line: &str) {
        // SAFETY: the running cycle has a log from before any module is loaded.
        unsafe { log_to((*ngx_cycle).log, level, format_args!("{line}")) }
    }
}

/// The time, for any thread.
pub fn system_now() -> Now {
    Now { steady: millis(libc::CLOCK_MONOTONIC), wall: millis(libc::CLOCK_REALTIME) }
}

pub fn steady_micros() -> u64 {
    let time = read(libc::CLOCK_MONOTONIC);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

#[inline(always)]
fn millis(clock: libc::clockid_t) -> Millis {
    let time = read(clock);
    time.tv_sec as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)
}

/// It goes through the C library, where tools such as faketime can change it.
#[inline(always)]
fn read(clock: libc::clockid_t) -> libc::timespec {
    let mut time = MaybeUninit::uninit();
    // SAFETY: Linux has each clock that is asked for here, so the call fills `time`.
    unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    }
}

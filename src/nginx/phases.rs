//! Our handlers among nginx's phases.

use std::ptr::fn_addr_eq;

use ngx::ffi::*;

use super::{Conf, OutOfMemory, Request};
use crate::config::Stage;
use crate::request::{Moment, enforce_stage, follow_up};

pub(super) type Handler = unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t;

/// What nginx is to do with a request.
#[derive(Clone, Copy, PartialEq)]
pub struct Outcome(pub(super) ngx_int_t);

impl Outcome {
    /// `NGX_OK` would skip the phase's other handlers.
    pub const PASS: Self = Self(NGX_DECLINED as ngx_int_t);

    /// The request has been parked.
    pub const WAIT: Self = Self(NGX_DONE as ngx_int_t);

    /// Ends the request with an HTTP status.
    pub fn end(status: u16) -> Self {
        Self(status as ngx_int_t)
    }
}

impl From<Result<Self, OutOfMemory>> for Outcome {
    #[inline(always)]
    fn from(result: Result<Self, OutOfMemory>) -> Self {
        result.unwrap_or(Self::end(500))
    }
}

impl Conf {
    /// The realip module's handler. Its symbol is private, but it is the only handler that
    /// stands in both of these phases.
    pub(super) fn realip_handler(&self) -> Option<Handler> {
        let post_read = self.handlers(ngx_http_phases_NGX_HTTP_POST_READ_PHASE).ok()?;
        let preaccess = self.handlers(ngx_http_phases_NGX_HTTP_PREACCESS_PHASE).ok()?;
        // SAFETY: these are arrays of handlers, and nothing changes them meanwhile.
        let (post_read, preaccess): (&[Handler], &[Handler]) =
            unsafe { ((*post_read).as_slice(), (*preaccess).as_slice()) };
        post_read.iter().copied().find(|a| preaccess.iter().any(|b| fn_addr_eq(*a, *b)))
    }

    /// A phase runs its handlers last to first. So the early stage comes just after realip
    /// and before limit_req, and the late one before `try_files` and `mirror`.
    pub(super) fn install(&self, stage: Stage) -> Result<(), OutOfMemory> {
        let (phase, ours, after): (_, Handler, _) = match stage {
            Stage::Early => {
                (ngx_http_phases_NGX_HTTP_PREACCESS_PHASE, early, self.realip_handler())
            }
            Stage::AfterAuth => (ngx_http_phases_NGX_HTTP_PRECONTENT_PHASE, after_auth, None),
        };
        self.add_handler(phase, ours, after)
    }

    /// For rules that have more to do when a request ends.
    pub(super) fn install_ending(&self) -> Result<(), OutOfMemory> {
        self.add_handler(ngx_http_phases_NGX_HTTP_LOG_PHASE, ending, None)
    }

    pub(super) fn add_handler(
        &self,
        phase: ngx_http_phases,
        ours: Handler,
        after: Option<Handler>,
    ) -> Result<(), OutOfMemory> {
        let array = self.handlers(phase)?;
        // SAFETY: it is an array of handlers, whose new place is filled before it is read.
        let handlers: &mut [Handler] = unsafe {
            std::ptr::NonNull::new(ngx_array_push(array).cast()).ok_or(OutOfMemory)?.write(ours);
            (*array).as_slice_mut()
        };
        let place = after.and_then(|after| handlers.iter().position(|h| fn_addr_eq(*h, after)));
        if let Some(later) = place.and_then(|place| handlers.get_mut(place..)) {
            later.rotate_right(1);
        }
        Ok(())
    }

    fn handlers(&self, phase: ngx_http_phases) -> Result<*mut ngx_array_t, OutOfMemory> {
        // SAFETY: the core's configuration is live, and no reference to it is held.
        let phases = unsafe { &mut (*self.core()?).phases };
        phases.get_mut(phase as usize).map(|phase| &raw mut phase.handlers).ok_or(OutOfMemory)
    }
}

unsafe extern "C" fn early(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    enforce_stage(unsafe { Request::new(r) }, Stage::Early).0
}

unsafe extern "C" fn after_auth(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    enforce_stage(unsafe { Request::new(r) }, Stage::AfterAuth).0
}

unsafe extern "C" fn ending(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    follow_up(unsafe { Request::new(r) }, Moment::Ended);
    NGX_OK as ngx_int_t
}

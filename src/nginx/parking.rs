//! A request that waits, and then meets its rules again from where it stopped.

use std::cell::{Cell, OnceCell};
use std::ptr;
use std::rc::{Rc, Weak};

use limits::Millis;
use ngx::ffi::*;

use super::module::index;
use super::returns::Paused;
use super::{OutOfMemory, Outcome, Request, Timer};

/// In the request's pool, and dropped with it.
pub struct Parking {
    timer: Rc<Timer>,
    state: Rc<State>,
}

/// It is the request's context for just as long as that is parked.
#[derive(Default)]
struct State {
    /// Set if the request stopped in a `return` rather than in a phase.
    script: Cell<Option<Paused>>,
    abandon: OnceCell<Box<dyn Fn()>>,
}

/// Wakes a parked request, if that still exists.
#[derive(Clone)]
pub struct Alarm(pub(super) Weak<Timer>);

impl Alarm {
    pub fn ring(&self) {
        self.0.upgrade().inspect(|timer| timer.post());
    }
}

impl Parking {
    pub fn new(request: Request<'_>) -> Result<&Self, OutOfMemory> {
        let (r, state) = (request.raw(), Rc::<State>::default());
        let own = state.clone();
        // SAFETY: the timer is dropped with the request.
        let timer = Timer::new(move || unsafe {
            let context = (*r).ctx.add(index());
            if ptr::eq((*context).cast(), Rc::as_ptr(&own)) {
                *context = ptr::null_mut();
                resume(r, own.script.take());
            } else {
                own.abandon.get().inspect(|abandon| abandon());
            }
        });
        request.own(Self { timer, state })
    }

    /// `abandon` is called in place of waking a request that nginx has sent elsewhere, as
    /// `post_action` does with one whose client has left.
    pub fn on_abandon(&self, abandon: impl Fn() + 'static) {
        self.state.abandon.get_or_init(|| Box::new(abandon));
    }

    pub fn alarm(&self) -> Alarm {
        Alarm(Rc::downgrade(&self.timer))
    }

    /// The request has gone on, and no alarm concerns it any more.
    pub fn stop(&self) {
        self.timer.cancel();
    }

    /// Until the alarm rings or `longest` has passed. If the client leaves, nginx ends the request.
    pub fn park<'r>(&'r self, request: Request<'r>, longest: Millis) -> Outcome {
        // SAFETY: the request is live, and its context lasts as long as it does.
        unsafe {
            let (read, r) = ((*(*request.raw()).connection).read, &mut *request.raw());
            *r.ctx.add(index()) = Rc::as_ptr(&self.state).cast_mut().cast();
            r.read_event_handler = Some(ngx_http_test_reading);
            r.write_event_handler = Some(test_writing);
            // An HTTP/3 client may have cancelled before nginx had the whole request.
            let write = (*r.connection).write;
            if (*write).error() != 0 {
                ngx_post_event(write, &raw mut ngx_posted_events);
            }
            // The client may have left already, with the event for that spent on its request.
            if (*read).ready() != 0 {
                ngx_post_event(read, &raw mut ngx_posted_events);
            } else if ngx_handle_read_event(read, 0) != NGX_OK as ngx_int_t {
                return Outcome::end(500);
            }
        }
        // An alarm that has rung meanwhile stands.
        if !self.timer.is_set() {
            self.timer.set(longest);
        }
        Outcome::WAIT
    }
}

/// Ends a parked request that its HTTP/3 client has cancelled. Once a client has sent the whole
/// request, it cancels by STOP_SENDING alone, which nginx reports on the write event.
unsafe extern "C" fn test_writing(r: *mut ngx_http_request_t) {
    // SAFETY: nginx passes a live request, which is not used after it is finalised.
    unsafe {
        let connection = (*r).connection;
        if (*(*connection).write).error() != 0 {
            (*connection).set_error(1);
            ngx_http_finalize_request(r, NGX_HTTP_CLIENT_CLOSED_REQUEST as ngx_int_t);
        }
    }
}

/// # Safety
/// `r` is live, and has just been parked.
pub(super) unsafe fn note_script(r: *mut ngx_http_request_t, paused: Paused) {
    // SAFETY: `park` set the context.
    unsafe { (*(*(*r).ctx.add(index())).cast::<State>()).script.set(Some(paused)) }
}

/// # Safety
/// `r` is live and parked.
unsafe fn resume(r: *mut ngx_http_request_t, script: Option<Paused>) {
    // SAFETY: the handlers are those that a request has in its phases. The connection's
    // structure outlives the request.
    unsafe {
        let connection = (*r).connection;
        (*r).read_event_handler = Some(ngx_http_block_reading);
        (*r).write_event_handler = Some(ngx_http_core_run_phases);
        match script {
            Some(paused) => paused.resume(),
            None => ngx_http_core_run_phases(r),
        }
        ngx_http_run_posted_requests(connection);
    }
}

//! Holds a response to its bandwidth, at the last step before the socket.
//!
//! A paced request's connection gets our `send_chain` in front of its own. So what counts is what
//! is sent, after gzip and with every subrequest, and buffers are never copied or split. While
//! it waits the write event is `delayed`, as under `limit_rate`. The timer is our own, since
//! unbuffered proxying deletes the event's.

use std::cell::Cell;
use std::iter;
use std::ptr::fn_addr_eq;
use std::rc::Rc;

use ngx::ffi::*;

use super::module::config_of;
use super::{Alarm, Conf, OutOfMemory, Request, Timer};
use crate::request::{Flows, Pending};

type SendChain =
    unsafe extern "C" fn(*mut ngx_connection_t, *mut ngx_chain_t, off_t) -> *mut ngx_chain_t;

/// In the request's pool, and dropped with it.
pub struct Valve {
    connection: *mut ngx_connection_t,
    /// The connection's own, while ours stands in its place.
    send_chain: Cell<Option<SendChain>>,
    timer: Rc<Timer>,
}

impl Valve {
    pub fn new(request: Request<'_>) -> Result<&Self, OutOfMemory> {
        // SAFETY: the request is live. The timer is dropped with it, and so before its connection.
        unsafe {
            let connection = (*request.raw()).connection;
            let timer = Timer::new(move || reopen((*connection).write));
            request.own(Self { connection, send_chain: Cell::new(None), timer })
        }
    }

    /// Ends a pause early.
    pub fn alarm(&self) -> Alarm {
        Alarm(Rc::downgrade(&self.timer))
    }

    /// HTTP/2 sets a stream's `send_chain` as it sends the header, so this follows that.
    fn fit(&self) {
        // SAFETY: the connection outlives the valve.
        let send_chain = unsafe { &mut (*self.connection).send_chain };
        if !send_chain.is_some_and(|it| fn_addr_eq(it, paced_send as SendChain)) {
            self.send_chain.set(send_chain.replace(paced_send));
        }
    }

    fn shut(&self) {
        // SAFETY: the connection outlives the valve.
        unsafe { set_delayed((*self.connection).write, true) }
    }
}

impl Drop for Valve {
    fn drop(&mut self) {
        if let Some(own) = self.send_chain.get() {
            // SAFETY: the connection outlives the valve, and may go on to serve another request.
            unsafe { (*self.connection).send_chain = Some(own) }
        }
    }
}

/// A `send_timeout` that runs on would take our pause for the client's.
///
/// # Safety
/// `write` is a live connection's.
unsafe fn set_delayed(write: *mut ngx_event_t, delayed: bool) {
    // SAFETY: by the caller's promise.
    unsafe {
        (*write).set_delayed(delayed.into());
        if (*write).timer_set() != 0 {
            ngx_del_timer(write);
        }
    }
}

/// # Safety
/// As [`set_delayed`].
unsafe fn reopen(write: *mut ngx_event_t) {
    // SAFETY: by the caller's promise. nginx's write handlers bear being called at any time.
    unsafe {
        set_delayed(write, false);
        (*write).handler.inspect(|handler| handler(write));
    }
}

impl Conf {
    /// Gives the filter that was first.
    pub(super) fn install_body_filter(&self) -> ngx_http_output_body_filter_pt {
        // SAFETY: nginx builds the chain anew for each configuration, on this thread.
        unsafe { (&raw mut ngx_http_top_body_filter).replace(Some(filter)) }
    }
}

unsafe extern "C" fn filter(r: *mut ngx_http_request_t, chain: *mut ngx_chain_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request, which the next filter takes in the same way.
    unsafe {
        let request = Request::new(r);
        let next = config_of(request).next_body_filter;
        let pass_on = || next.map_or(NGX_ERROR as ngx_int_t, |next| next(r, chain));
        let Some(Flows { valve, .. }) = Flows::of(request) else { return pass_on() };
        let has_header = || (*(*r).main).header_sent() != 0;
        valve.fit();
        if (*r).stream.is_null() || has_header() {
            return pass_on();
        }
        // A filter such as xslt sends the header from in here, so the body is held until we are back.
        valve.shut();
        let outcome = pass_on();
        valve.fit();
        if has_header() {
            valve.timer.set(1);
        } else {
            set_delayed((*valve.connection).write, false);
        }
        outcome
    }
}

/// # Safety
/// `chain` is null or valid.
unsafe fn measure(chain: *mut ngx_chain_t) -> Pending {
    let mut pending = Pending { bytes: 0, is_last: false, grain: 1 };
    // SAFETY: by the caller's promise, and each link has a buffer. nginx sets its page size once.
    unsafe {
        for buffer in
            iter::successors(chain.as_ref(), |link| link.next.as_ref()).map(|link| &*link.buf)
        {
            pending.is_last |= buffer.last_buf() != 0;
            // With `sendfile on`, a buffer can be in memory too. TLS and QUIC then advance only `pos`.
            let is_in_memory = buffer.temporary() | buffer.memory() | buffer.mmap() != 0;
            if buffer.in_file() != 0 && !is_in_memory {
                // nginx rounds a limit up to the next page of the file.
                pending.grain = ngx_pagesize as u64;
                pending.bytes += (buffer.file_last - buffer.file_pos) as u64;
            } else {
                pending.bytes += (buffer.last.addr() - buffer.pos.addr()) as u64;
            }
        }
    }
    pending
}

/// Sends what the allowance covers, and gives the rest of the chain. A `limit` of zero is none.
unsafe extern "C" fn paced_send(
    c: *mut ngx_connection_t,
    chain: *mut ngx_chain_t,
    limit: off_t,
) -> *mut ngx_chain_t {
    const FAILED: *mut ngx_chain_t = std::ptr::without_provenance_mut(usize::MAX);

    // SAFETY: this is the connection's `send_chain` only while a request with a valve lives, and
    // nginx's write filter calls it with that request, or a subrequest, as the connection's data.
    unsafe {
        let request = Request::new((*(*c).data.cast::<ngx_http_request_t>()).main);
        let Some(flows) = Flows::of(request) else { return FAILED };
        let (valve, pending) = (flows.valve, measure(chain));
        let Some(send) = valve.send_chain.get() else { return FAILED };
        if pending.bytes == 0 {
            return send(c, chain, limit);
        }

        // Only HTTP/2 sends its header apart from the chain.
        let r = &*request.raw();
        let header = if r.stream.is_null() { r.header_size as u64 } else { 0 };
        let body = r.headers_out.content_length_n.try_into().ok();
        let allowance = |pending| {
            let (bytes, wait) =
                if valve.timer.is_set() { (0, 0) } else { flows.allowance(pending, header, body) };
            if wait > 0 {
                valve.timer.set(wait);
            }
            if valve.timer.is_set() {
                valve.shut();
            }
            (!valve.timer.is_set()).then_some(bytes)
        };

        let Some(allowed) = allowance(pending) else { return chain };
        let short = (allowed + 1).saturating_sub(pending.grain).max(1) as off_t;
        let is_enough = allowed >= pending.bytes || (1..short).contains(&limit);
        let rest = send(c, chain, if is_enough { limit } else { short });
        if rest != FAILED {
            let left = measure(rest);
            flows.spend(pending.bytes.saturating_sub(left.bytes));
            if left.bytes > 0 {
                // Pausing now saves a turn of the event loop.
                allowance(left);
            }
        }
        rest
    }
}

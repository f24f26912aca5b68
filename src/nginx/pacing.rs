//! Holds a response to its bandwidth, at the last step before the socket.
//!
//! A paced request's connection gets our `send_chain` in front of its own. So what counts is what
//! is sent, after gzip and with every subrequest, and buffers are never copied or split. While
//! it waits the write event is `delayed`, as under `limit_rate`. The timer is our own, since
//! unbuffered proxying deletes the event's.
//!
//! Allowance is drawn only while the client can take bytes, which the write event's `ready` flag
//! tells for every protocol. HTTP/2's windows are not read, since their layout is private.

use std::cell::Cell;
use std::iter;
use std::ptr::fn_addr_eq;
use std::rc::Rc;

use limits::Millis;
use ngx::ffi::*;

use super::module::config_of;
use super::{Alarm, Conf, OutOfMemory, Request, Timer};
use crate::request::{Flows, Pending};

type SendChain =
    unsafe extern "C" fn(*mut ngx_connection_t, *mut ngx_chain_t, off_t) -> *mut ngx_chain_t;

const FAILED: *mut ngx_chain_t = std::ptr::without_provenance_mut(usize::MAX);

/// The most unsent bytes that the kernel takes early in a response. Left alone, it takes megabytes
/// for a client that reads nothing, and they would count as sent.
const UNSENT_CAP: libc::c_int = 16 << 10;

/// The part of a response in which [`UNSENT_CAP`] applies. Before it, the cap is not worth its two
/// system calls. After it, the client has shown that it reads, and large sends are cheaper.
const UNSENT_CAP_SPAN: std::ops::Range<u64> = 4 << 10..512 << 10;

/// Pauses and resumes one request's output. It is in the request's pool, and dropped with it.
pub struct Valve {
    connection: *mut ngx_connection_t,
    /// The connection's own, while ours stands in its place.
    send_chain: Cell<Option<SendChain>>,
    /// Set during a pause.
    timer: Rc<Timer>,
    is_unsent_capped: Cell<bool>,
}

impl Valve {
    pub fn new(request: Request<'_>) -> Result<&Self, OutOfMemory> {
        // SAFETY: the request is live. The timer is dropped with it, and so before its connection.
        unsafe {
            let connection = (*request.raw()).connection;
            request.own(Self {
                connection,
                send_chain: Cell::new(None),
                timer: Timer::new(move || reopen((*connection).write)),
                is_unsent_capped: Cell::new(false),
            })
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

    /// Whether the connection can take bytes. If not, nginx will call the write handler when it can.
    fn is_writable(&self) -> bool {
        // SAFETY: the connection outlives the valve.
        unsafe { (*(*self.connection).write).ready() != 0 }
    }

    /// Marks the write event as delayed. It must not be so already, or its timer would be another
    /// module's. Otherwise that is a `send_timeout`, which would take our pause for the client's.
    fn shut(&self) {
        // SAFETY: the connection outlives the valve.
        unsafe {
            let write = (*self.connection).write;
            (*write).set_delayed(1);
            if (*write).timer_set() != 0 {
                ngx_del_timer(write);
            }
        }
    }

    fn pause(&self, time: Millis, sent: u64) {
        self.timer.set(time);
        self.shut();
        if UNSENT_CAP_SPAN.contains(&sent) {
            self.cap_unsent(true);
        }
    }

    fn cap_unsent(&self, is_capped: bool) {
        if self.is_unsent_capped.replace(is_capped) == is_capped {
            return;
        }
        // Zero stands for the system's setting.
        let bytes = if is_capped { UNSENT_CAP } else { 0 };
        // SAFETY: the socket outlives the valve, and the option is an `int`. A socket that is not
        // TCP refuses it, which does no harm.
        unsafe {
            let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
            let socket = (*self.connection).fd;
            libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, value, size);
        }
    }
}

impl Drop for Valve {
    fn drop(&mut self) {
        self.cap_unsent(false);
        if let Some(own) = self.send_chain.get() {
            // SAFETY: the connection outlives the valve, and may go on to serve another request.
            unsafe { (*self.connection).send_chain = Some(own) }
        }
    }
}

/// Ends our delay of the write event. False if another module is delaying it too.
///
/// `limit_rate`, `limit_req` and Perl's `sleep` share the `delayed` flag with us, but they also set
/// the event's timer. When that runs out, nginx clears the flag and calls the handler.
///
/// # Safety
/// `write` is a live connection's.
unsafe fn end_delay(write: *mut ngx_event_t) -> bool {
    // SAFETY: by the caller's promise.
    let write = unsafe { &mut *write };
    if write.delayed() != 0 && write.timer_set() != 0 {
        return false;
    }
    write.set_delayed(0);
    true
}

/// # Safety
/// As [`end_delay`].
unsafe fn reopen(write: *mut ngx_event_t) {
    // SAFETY: by the caller's promise. nginx's write handlers bear being called at any time.
    unsafe {
        if end_delay(write)
            && let Some(handler) = (*write).handler
        {
            handler(write);
        }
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
        let write = (*valve.connection).write;
        let was_delayed = (*write).delayed() != 0;
        if !was_delayed {
            valve.shut();
        }
        let outcome = pass_on();
        valve.fit();
        if was_delayed {
            return outcome;
        }
        if has_header() && valve.is_writable() {
            valve.timer.set(1);
        } else {
            end_delay(write);
        }
        outcome
    }
}

/// # Safety
/// `chain` is null or valid.
unsafe fn measure(chain: *mut ngx_chain_t, limit: off_t) -> Pending {
    let limit = if limit > 0 { limit as u64 } else { u64::MAX };
    let mut pending = Pending { bytes: 0, is_last: false, grain: 1, limit };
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
    // SAFETY: this is the connection's `send_chain` only while a request with a valve lives, and
    // nginx's write filter calls it with that request, or a subrequest, as the connection's data.
    unsafe {
        let request = Request::new((*(*c).data.cast::<ngx_http_request_t>()).main);
        let Some(flows) = Flows::of(request) else { return FAILED };
        let (valve, pending) = (flows.valve, measure(chain, limit));
        let Some(own_send) = valve.send_chain.get() else { return FAILED };
        let r = &*request.raw();
        let is_http2 = !r.stream.is_null();
        let send = |limit| {
            if is_http2 {
                // HTTP/2 clears the flag if the stream is blocked, but does not set it if not.
                (*(*c).write).set_ready(1);
            }
            own_send(c, chain, limit)
        };
        if pending.bytes == 0 {
            return send(limit);
        }
        if valve.timer.is_set() {
            // Another module's delay has ended before ours, and has cleared the flag.
            valve.shut();
            return chain;
        }

        // Only HTTP/2 sends its header apart from the chain.
        flows.set_header(if is_http2 { 0 } else { r.header_size as u64 });
        let body = r.headers_out.content_length_n.try_into().ok();
        let mut pause = if valve.is_writable() { flows.draw(pending, body) } else { 0 };
        let allowed = match pause {
            0 => flows.allowance(),
            // One byte shows whether the stream's window is open, before others wait for its draw.
            _ if is_http2 && flows.body_sent() == 0 && pending.bytes > 1 => 1,
            _ => 0,
        };

        let mut rest = chain;
        if allowed > 0 {
            let short = allowed.saturating_sub(pending.grain - 1).clamp(1, pending.limit);
            rest = send(if allowed >= pending.bytes { limit } else { short as off_t });
            if rest == FAILED {
                return FAILED;
            }
            let left = measure(rest, limit);
            flows.spend(pending.bytes.saturating_sub(left.bytes));
            if flows.body_sent() >= UNSENT_CAP_SPAN.end {
                valve.cap_unsent(false);
            }
            if pause == 0 && left.bytes > 0 && valve.is_writable() {
                // Pausing now saves a turn of the event loop.
                pause = flows.draw(left, body);
            }
        }

        if !valve.is_writable() {
            // It may never send again, so it keeps no more than it has sent. A draw that is yet to be
            // paid for cannot be kept at all.
            flows.release(if pause > 0 { 0 } else { flows.body_sent() });
        } else if pause > 0 {
            valve.pause(pause, flows.body_sent());
        }
        rest
    }
}

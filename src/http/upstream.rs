//! How an upstream answered a request, and the hooks that tell rules when to look.

use std::iter;

use engine::session::{OutOfMemory, UpstreamAnswer, UpstreamMark};
use limits::Millis;
use ngx::ffi::*;

use super::conf::Phase;
use super::request::Request;
use crate::ffi::{Conf, DECLINED, ERROR};

/// The rest of the chain of request body filters.
static mut NEXT: ngx_http_request_body_filter_pt = None;

impl Request<'_> {
    fn upstream_states(&self) -> &[ngx_http_upstream_state_t] {
        // SAFETY: it is null, or an array of states.
        unsafe { self.fields().upstream_states.as_ref().map_or(&[], |states| states.as_slice()) }
    }

    pub fn mark(self) -> UpstreamMark {
        let (tries, upstream) = (self.upstream_states().len(), self.fields().upstream.addr());
        UpstreamMark { tries, upstream, in_error_page: self.is_in_error_page() }
    }

    /// Whether its body goes to the upstream as it comes, which is as slowly as the client likes.
    fn streams_body(self) -> bool {
        self.fields().request_body_no_buffering() != 0
    }

    /// The answer of the first upstream since the mark. A later one serves an error page or a redirect.
    pub fn first_answer(self, mark: UpstreamMark) -> Option<UpstreamAnswer> {
        let (upstream, now) = (self.fields().upstream, self.thread().cached_millis() as ngx_msec_t);
        // SAFETY: it is null or the request's own.
        let upstream = unsafe { upstream.as_ref() }.filter(|_| upstream.addr() != mark.upstream)?;
        // A stale copy from the cache is sent before the try that failed is given its time.
        let time = |state: &ngx_http_upstream_state_t| {
            let known = [state.header_time, state.response_time]
                .into_iter()
                .find(|it| *it != ngx_msec_t::MAX);
            known.unwrap_or(now.saturating_sub(upstream.start_time)) as Millis
        };
        // A state with no peer stands between one upstream and the next.
        let states =
            self.upstream_states().iter().skip(mark.tries).skip_while(|it| it.peer.is_null());
        let tries = states.take_while(|state| !state.peer.is_null());
        let millis = tries.clone().map(time).sum();
        // A name that does not resolve gets no try. nginx gives the upstream a pool once it has
        // the body, has missed the cache, and is about to resolve.
        let is_unresolved = !upstream.resolved.is_null()
            && !upstream.output.pool.is_null()
            && self.is_in_error_page()
            && !mark.in_error_page;
        // nginx gives 502 and 504 to its own failures to get an answer, and 0 if the client left.
        let status = match tries.last() {
            Some(last) => last.status as u16,
            None if is_unresolved => NGX_HTTP_BAD_GATEWAY as u16,
            None => return None,
        };
        Some(UpstreamAnswer {
            status: Some(status).filter(|it| *it != 0),
            millis,
            streamed_body: self.streams_body(),
        })
    }
}

pub fn install(conf: &Conf) -> Result<(), OutOfMemory> {
    // SAFETY: nginx builds the chain anew for each configuration, on this thread.
    unsafe { NEXT = (&raw mut ngx_http_top_request_body_filter).replace(Some(body_filter)) }
    conf.add_handler(Phase::Preaccess, redirected, None)
}

unsafe extern "C" fn redirected(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    if let Some(request) = unsafe { Request::main(r) }.filter(|it| it.is_in_error_page()) {
        request.session().entered_error_page();
    }
    DECLINED
}

unsafe extern "C" fn body_filter(r: *mut ngx_http_request_t, chain: *mut ngx_chain_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request and a chain of buffers, which the next filter takes in the same way.
    unsafe {
        let mut links = iter::successors(chain.as_ref(), |link| link.next.as_ref());
        if let Some(request) = Request::main(r).filter(|it| it.streams_body())
            && links.any(|link| (*link.buf).last_buf() != 0)
        {
            request.session().upload_ended();
        }
        NEXT.map_or(ERROR, |next| next(r, chain))
    }
}

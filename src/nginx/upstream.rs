//! How an upstream answered a request, and the hooks that tell rules when to look.

use std::iter;

use limits::Millis;
use ngx::ffi::*;

use super::module::config_of;
use super::{Conf, OutOfMemory, Outcome, Request};
use crate::request::{Moment, follow_up};

#[derive(Clone, Copy)]
pub struct UpstreamAnswer {
    status: usize,
    /// Over all its tries: until the header, or until nginx or the client gave up.
    pub millis: Millis,
}

impl UpstreamAnswer {
    /// nginx gives 502 and 504 to its own failures to get one.
    pub fn has_failed(self) -> bool {
        self.status >= 500
    }

    /// The client left before there was one.
    pub fn was_given_up(self) -> bool {
        self.status == 0
    }
}

/// How far a request had come, so that only what follows is judged.
#[derive(Clone, Copy)]
pub struct Mark {
    tries: usize,
    upstream: *const ngx_http_upstream_t,
    in_error_page: bool,
}

impl Request<'_> {
    fn upstream_states(&self) -> &[ngx_http_upstream_state_t] {
        // SAFETY: it is null, or an array of states.
        unsafe { self.fields().upstream_states.as_ref().map_or(&[], |states| states.as_slice()) }
    }

    fn is_in_error_page(self) -> bool {
        self.fields().error_page() != 0 || self.fields().err_status != 0
    }

    pub fn mark(self) -> Mark {
        Mark {
            tries: self.upstream_states().len(),
            upstream: self.fields().upstream,
            in_error_page: self.is_in_error_page(),
        }
    }

    /// Whether it has gone to an error page since. Any upstream from now on is that page's.
    pub fn has_failed_since(self, mark: Mark) -> bool {
        self.is_in_error_page() && !mark.in_error_page
    }

    /// Whether its body goes to the upstream as it comes, which is as slowly as the client likes.
    pub fn streams_body(self) -> bool {
        self.fields().request_body_no_buffering() != 0
    }

    /// That of the first upstream since the mark. A later one serves an error page or a redirect.
    pub fn upstream_answer(self, mark: Mark) -> Option<UpstreamAnswer> {
        // SAFETY: it is null or the request's own. nginx's clock is written on this thread alone.
        let (upstream, now) = unsafe { (self.fields().upstream.as_ref(), ngx_current_msec) };
        let upstream = upstream.filter(|it| !std::ptr::eq(*it, mark.upstream))?;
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
        let answer = tries.fold(None, |earlier: Option<UpstreamAnswer>, state| {
            Some(UpstreamAnswer {
                status: state.status,
                millis: time(state) + earlier.map_or(0, |it| it.millis),
            })
        });
        // A name that does not resolve gets no try. nginx gives the upstream a pool once it has
        // the body, has missed the cache, and is about to resolve.
        let is_unresolved = !upstream.resolved.is_null()
            && !upstream.output.pool.is_null()
            && self.has_failed_since(mark);
        answer.or(is_unresolved
            .then_some(UpstreamAnswer { status: NGX_HTTP_BAD_GATEWAY as usize, millis: 0 }))
    }
}

impl Conf {
    /// Gives the filter of request bodies that was first.
    pub(super) fn install_trial_hooks(
        &self,
    ) -> Result<ngx_http_request_body_filter_pt, OutOfMemory> {
        self.add_handler(ngx_http_phases_NGX_HTTP_PREACCESS_PHASE, redirected, None)?;
        // SAFETY: nginx builds the chain anew for each configuration, on this thread.
        Ok(unsafe { (&raw mut ngx_http_top_request_body_filter).replace(Some(body_filter)) })
    }
}

unsafe extern "C" fn redirected(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { Request::new(r) };
    if request.is_in_error_page() {
        follow_up(request, Moment::Redirected);
    }
    Outcome::PASS.0
}

unsafe extern "C" fn body_filter(r: *mut ngx_http_request_t, chain: *mut ngx_chain_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request and a chain of buffers, which the next filter takes in the same way.
    unsafe {
        let (request, mut links) =
            (Request::new(r), iter::successors(chain.as_ref(), |link| link.next.as_ref()));
        if request.streams_body() && links.any(|link| (*link.buf).last_buf() != 0) {
            follow_up(request, Moment::Uploaded);
        }
        config_of(request)
            .next_request_body_filter
            .map_or(NGX_ERROR as ngx_int_t, |next| next(r, chain))
    }
}

//! How an upstream answered a request.

use limits::Millis;
use ngx::ffi::*;

use super::Request;

#[derive(Clone, Copy)]
pub struct UpstreamAnswer {
    /// Zero if the client left before there was one. nginx gives 502 and 504 to its own failures.
    pub status: usize,
    /// Until the header, or until nginx or the client gave up.
    pub millis: Millis,
}

impl Request<'_> {
    fn upstream_states(&self) -> &[ngx_http_upstream_state_t] {
        // SAFETY: it is null, or an array of states.
        unsafe { self.fields().upstream_states.as_ref().map_or(&[], |states| states.as_slice()) }
    }

    /// Marks the present, for [`Request::upstream_answer`].
    pub fn upstream_tries(self) -> usize {
        self.upstream_states().len()
    }

    /// The last try of the first upstream since the mark. A later one serves an error page or a redirect.
    pub fn upstream_answer(self, mark: usize) -> Option<UpstreamAnswer> {
        // A state with no peer stands between one upstream and the next.
        let states =
            self.upstream_states().iter().skip(mark).skip_while(|state| state.peer.is_null());
        let last = states.take_while(|state| !state.peer.is_null()).last()?;
        let millis =
            [last.header_time, last.response_time].into_iter().find(|it| *it != ngx_msec_t::MAX)?;
        Some(UpstreamAnswer { status: last.status, millis: millis as Millis })
    }
}

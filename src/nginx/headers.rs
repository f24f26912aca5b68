//! A request's headers, and the filter that sees a response begin.

use std::ptr::{self, NonNull};
use std::{iter, mem};

use ngx::ffi::*;

use super::module::config_of;
use super::{Conf, OutOfMemory, Request};
use crate::request::{Moment, follow_up, tidy_retry_after};

/// # Safety
/// `list` is a live list of headers, which nothing else changes meanwhile.
unsafe fn each<'a>(list: *const ngx_list_t) -> impl Iterator<Item = &'a mut ngx_table_elt_t> {
    // SAFETY: each part holds `nelts` headers.
    unsafe {
        let parts = iter::successors(Some(&(*list).part), |part| part.next.as_ref());
        parts.flat_map(|part| {
            (0..part.nelts).map(|at| &mut *part.elts.cast::<ngx_table_elt_t>().add(at))
        })
    }
}

impl<'r> Request<'r> {
    /// The first request header of that name.
    pub(super) fn header(self, name: &str) -> Option<&'r [u8]> {
        // SAFETY: the request is live, and keeps its headers.
        let mut headers = unsafe { each::<'r>(&raw const (*self.raw()).headers_in.headers) };
        let header: &'r ngx_table_elt_t =
            headers.find(|it| it.key.as_bytes().eq_ignore_ascii_case(name.as_bytes()))?;
        Some(header.value.as_bytes())
    }

    /// Sets a response header, in place of any that this module set under that name, which
    /// it knows by the name's address. `None` only removes. Headers stay through redirects.
    pub fn set_header(self, name: &'static str, value: Option<&[u8]>) -> Result<(), OutOfMemory> {
        let value = value.map(|value| self.keep_text(value)).transpose()?;
        // SAFETY: the request is live. Zeros are valid in a header, and nginx does not write
        // through a header's name.
        unsafe {
            let headers = &raw mut (*self.raw()).headers_out.headers;
            each(headers)
                .filter(|it| ptr::eq(it.key.data, name.as_ptr()))
                .for_each(|it| it.hash = 0);
            let Some(value) = value else { return Ok(()) };
            let key = ngx_str_t { len: name.len(), data: name.as_ptr().cast_mut() };
            let header = NonNull::new(ngx_list_push(headers).cast()).ok_or(OutOfMemory)?;
            header.write(ngx_table_elt_t { hash: 1, key, value, ..mem::zeroed() });
        }
        Ok(())
    }

    /// Removes the response headers whose names match, except the one that this module set as `ours`.
    pub fn remove_other_headers(self, ours: &'static str, matches: impl Fn(&[u8]) -> bool) {
        // SAFETY: the request is live.
        for header in unsafe { each(&raw const (*self.raw()).headers_out.headers) } {
            if header.hash != 0
                && !ptr::eq(header.key.data, ours.as_ptr())
                && matches(header.key.as_bytes())
            {
                header.hash = 0;
            }
        }
    }

    /// A quick test for header filters. A refusal is an error, or has been redirected by `error_page`.
    #[inline(always)]
    pub(super) fn may_have_been_refused(self) -> bool {
        (self.fields().internal() != 0 || self.fields().err_status != 0) && !self.is_subrequest()
    }
}

impl Conf {
    /// Whether the block that is being merged has an `error_page` for a rule with that status.
    /// Any rule also answers 503, when its zone is full or its Redis is out of reach.
    pub fn has_error_page(&self, status: u16) -> bool {
        let pages = self.location().map(|location| location.error_pages);
        // SAFETY: it is null, or an array of error pages.
        let pages = unsafe {
            pages.and_then(|pages| pages.as_ref()).map(|it| it.as_slice::<ngx_http_err_page_t>())
        };
        pages
            .unwrap_or_default()
            .iter()
            .any(|page| [status as ngx_int_t, 503].contains(&page.status))
    }

    /// Gives the filter that was first.
    pub(super) fn install_header_filter(&self) -> ngx_http_output_header_filter_pt {
        // SAFETY: nginx builds the chain anew for each configuration, on this thread.
        unsafe { (&raw mut ngx_http_top_header_filter).replace(Some(filter)) }
    }
}

unsafe extern "C" fn filter(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request, which the next filter takes in the same way.
    unsafe {
        if Request::new(r).may_have_been_refused() {
            tidy_retry_after(
                Request::new(r),
                (*r).headers_out.status >= NGX_HTTP_BAD_REQUEST as ngx_uint_t,
            );
        }
        let main = config_of(Request::new(r));
        if main.learns {
            follow_up(Request::new(r), Moment::Answered);
        }
        main.next_header_filter.map_or(NGX_ERROR as ngx_int_t, |next| next(r))
    }
}

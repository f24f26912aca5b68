//! A header filter that runs after `expires` and `add_header`, to keep refusals out of caches.
//!
//! Filters run in the reverse of the order in which their modules install them, and this module
//! comes last. So while one configuration is read, nginx's headers module is replaced, in that
//! configuration's list of modules, by a copy that installs this filter just before its own.

use std::ffi::CStr;

use ngx::core::Pool;
use ngx::ffi::*;
use ngx::http::HttpModuleConfExt;

use super::module::{Main, module};
use super::{Conf, OutOfMemory, Request};
use crate::request::keep_refusal_uncached;

const HEADERS_MODULE: &CStr = c"ngx_http_headers_filter_module";

/// The rest of the chain. Like nginx's own links, it belongs to the process: a reload that
/// fails late leaves its chain behind, for the configuration before it.
static mut NEXT: ngx_http_output_header_filter_pt = None;

/// The copy of the headers module.
#[repr(C)]
struct StandIn {
    module: ngx_module_t,
    callbacks: ngx_http_module_t,
    original: *mut ngx_module_t,
}

impl Conf {
    /// Arranges for the filter to be installed, if the merged configuration needs it.
    pub(super) fn prepare_late_filter(&self) -> Result<(), OutOfMemory> {
        let Some(entry) = self.module_entry(HEADERS_MODULE) else { return Ok(()) };
        // SAFETY: the entry is an HTTP module, in a list that only this cycle has. The copy is in
        // the cycle's pool, and differs in one callback.
        unsafe {
            let original = *entry;
            let callbacks =
                ngx_http_module_t { postconfiguration: Some(install), ..*(*original).ctx.cast() };
            let copy = Pool::from_ngx_pool(self.raw().pool).allocate(StandIn {
                module: *original,
                callbacks,
                original,
            });
            let copy = copy.as_mut().ok_or(OutOfMemory)?;
            copy.module.ctx = (&raw mut copy.callbacks).cast();
            *entry = std::ptr::from_mut(copy).cast();
        }
        Ok(())
    }
}

/// Puts the headers module back, installs the filter, and lets that module install its own.
unsafe extern "C" fn install(cf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx passes its parser, and has reached this function through the `StandIn` in the
    // list. It builds the chain of filters anew for each configuration, on this thread.
    unsafe {
        let Some(entry) = Conf::new(cf).module_entry(HEADERS_MODULE) else {
            return NGX_ERROR as ngx_int_t;
        };
        *entry = (*(*entry).cast::<StandIn>()).original;
        let main = (*cf).http_main_conf_unchecked::<Main>(module());
        if main.is_some_and(|main| main.as_ref().config.refusals_may_gain_headers) {
            NEXT = (&raw mut ngx_http_top_header_filter).replace(Some(filter));
        }
        let theirs = (*(**entry).ctx.cast::<ngx_http_module_t>()).postconfiguration;
        theirs.map_or(NGX_OK as ngx_int_t, |theirs| theirs(cf))
    }
}

unsafe extern "C" fn filter(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request, which the next filter takes in the same way.
    // `NEXT` is written only while a configuration is read, on this thread.
    unsafe {
        let request = Request::new(r);
        if request.may_have_been_refused() {
            keep_refusal_uncached(request);
        }
        NEXT.map_or(NGX_ERROR as ngx_int_t, |next| next(r))
    }
}

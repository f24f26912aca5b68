//! The handlers that decide `after_auth` rules.
//!
//! Most are decided just after the access phase. The exception is a rule that reads a variable of
//! `auth_request_set`, in a block with no `auth_request`: `try_files`, `index` or `error_page … =` may
//! yet send the request to a block that has one. Such a rule is postponed, and is decided once none
//! of those has redirected the request, or in the block that it is sent to.

use std::ffi::CStr;
use std::ptr::fn_addr_eq;

use engine::session::{Checkpoint, Host, OutOfMemory};
use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::block::Hooks;
use super::checkpoint::{PASS, WAIT};
use super::conf::{Handler, Phase};
use super::request::Request;
use crate::ffi::{Conf, DECLINED, DONE, OK, elements};

/// The handlers of the content phase. Modules that are loaded after ours may add to them.
pub struct ContentHandlers {
    array: *const ngx_array_t,
    random_index: Option<Handler>,
}

impl ContentHandlers {
    /// Whether nothing runs before `index` that could answer the request.
    ///
    /// # Safety
    /// The configuration is complete, and still stands.
    pub unsafe fn start_with_index(&self) -> bool {
        // SAFETY: it is an array of handlers, in the configuration's pool.
        let handlers = unsafe { elements::<Handler>(self.array) };
        let first = handlers
            .filter(|it| !self.random_index.is_some_and(|theirs| fn_addr_eq(**it, theirs)))
            .last();
        first.is_some_and(|it| fn_addr_eq(*it, index as Handler))
    }
}

pub fn install(conf: &Conf, hooks: &mut Hooks) -> Result<ContentHandlers, OutOfMemory> {
    hooks.auth_request =
        conf.module(c"ngx_http_auth_request_module").map(|module| module.ctx_index);
    hooks.try_files = find_handler(conf, c"ngx_http_try_files_module", Phase::Precontent);
    hooks.index = find_handler(conf, c"ngx_http_index_module", Phase::Content);
    conf.add_handler(Phase::Precontent, after_try_files, hooks.try_files)?;
    conf.add_handler(Phase::Precontent, after_access, None)?;
    if let Some(theirs) = hooks.try_files {
        conf.replace_handler(Phase::Precontent, theirs, try_files)?;
    }
    if let Some(theirs) = hooks.index {
        conf.replace_handler(Phase::Content, theirs, index)?;
    }
    let random_index = find_handler(conf, c"ngx_http_random_index_module", Phase::Content);
    Ok(ContentHandlers { array: conf.handler_array(Phase::Content)?, random_index })
}

/// The handler of one of nginx's modules, whose symbol is private. The module is asked to install
/// it a second time, and that one is taken out again.
fn find_handler(conf: &Conf, module: &CStr, phase: Phase) -> Option<Handler> {
    let (module, array) = (conf.module(module)?, conf.handler_array(phase).ok()?);
    // SAFETY: an HTTP module has these callbacks. Those of the modules that are asked for here
    // do nothing but add one handler to the end of the array.
    unsafe {
        let count = (*array).nelts;
        let status = (*module.ctx.cast::<ngx_http_module_t>()).postconfiguration?(conf.as_ptr());
        let added = elements::<Handler>(array).nth(count).copied();
        (*array).nelts = count;
        added.filter(|_| status == OK)
    }
}

/// # Safety
/// `r` is live.
#[inline(always)]
unsafe fn with_checks<'r>(r: *mut ngx_http_request_t) -> Option<Request<'r>> {
    // SAFETY: by the caller's promise.
    unsafe { Request::main(r) }.filter(|request| request.has_after_auth_checks())
}

/// As [`with_checks`], for a request that [`after_access`] has not decided.
///
/// # Safety
/// `r` is live.
#[inline(always)]
unsafe fn with_postponed<'r>(r: *mut ngx_http_request_t) -> Option<Request<'r>> {
    // SAFETY: by the caller's promise.
    unsafe { Request::main(r) }.filter(|request| request.session().has_postponed())
}

unsafe extern "C" fn after_access(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let Some(request) = (unsafe { with_checks(r) }) else { return PASS };
    if request.is_authenticated() {
        request.reach_late(Checkpoint::AfterAuth)
    } else {
        request.reach_without_auth()
    }
}

/// Stands in for `try_files`, which can end a request with a status such as `=404`.
unsafe extern "C" fn try_files(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request, which is not used once it has been redirected.
    unsafe {
        let theirs = Request::new(r).and_then(|request| request.server().hooks.try_files);
        match theirs.map_or(DECLINED, |theirs| theirs(r)) {
            status @ (DECLINED | DONE) => status,
            status => decide_postponed(r, status),
        }
    }
}

/// It is a handler of its own, since `try_files` must not run again for a request that has waited.
unsafe extern "C" fn after_try_files(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let Some(request) = (unsafe { with_postponed(r) }) else { return PASS };
    let goes_to_index = request.server().hooks.index_comes_first
        && request.fields().content_handler.is_none()
        && request.fields().uri.as_bytes().ends_with(b"/");
    if goes_to_index { PASS } else { request.reach_late(Checkpoint::Content) }
}

/// Stands in for `index`, and decides a request for a folder that has no index file.
unsafe extern "C" fn index(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request, which is not used once it has been redirected.
    unsafe {
        let theirs = Request::new(r).and_then(|request| request.server().hooks.index);
        let status = theirs.map_or(DECLINED, |theirs| theirs(r));
        if status == DONE {
            return status;
        }
        let status = decide_postponed(r, status);
        if status == WAIT {
            // The content phase takes `NGX_DONE` as the end of one use of the request.
            (*r).set_count((*r).count() + 1);
        }
        status
    }
}

/// Decides any postponed rules, and returns `status` if they pass.
///
/// # Safety
/// `r` is live.
unsafe fn decide_postponed(r: *mut ngx_http_request_t, status: ngx_int_t) -> ngx_int_t {
    // SAFETY: by the caller's promise.
    let Some(request) = (unsafe { with_postponed(r) }) else { return status };
    if request.is_taken_over_at(status) {
        request.session().postpone_to_error_page();
        return status;
    }
    match request.reach_late(Checkpoint::Content) {
        PASS => status,
        other => other,
    }
}

impl Request<'_> {
    /// Whether ending with that status sends the request to another block that gives it a status
    /// of its own, as `error_page 404 = @app` does.
    pub fn is_taken_over_at(self, status: ngx_int_t) -> bool {
        let Some(location) = NgxHttpCoreModule::location_conf(self.fields()) else { return false };
        // SAFETY: it is null, or an array of error pages.
        let page = unsafe { elements::<ngx_http_err_page_t>(location.error_pages) }
            .find(|it| it.status == status);
        // nginx sends no error page for these, or to a request that has had one.
        let is_closing =
            [NGX_HTTP_CLOSE, NGX_HTTP_REQUEST_TIME_OUT, NGX_HTTP_CLIENT_CLOSED_REQUEST]
                .contains(&(status as u32));
        let is_internal = |page: &ngx_http_err_page_t| {
            matches!(page.value.value.as_bytes().first(), Some(b'/' | b'@'))
        };
        !is_closing
            && self.fields().error_page() == 0
            && page.is_some_and(|it| (0..300).contains(&it.overwrite) && is_internal(it))
    }
}

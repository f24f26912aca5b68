//! Rules for requests that `return`, or a redirecting `rewrite`, ends before any of our phases.
//!
//! A block's rewrite directives are compiled to a run of instructions, each starting with
//! a pointer to its function. In blocks that have rules, the two functions that end a request
//! are swapped for ones that apply the rules first. By then every `set` has run and no
//! `rewrite … last` has left the block. Other requests pay nothing.

use std::ffi::CStr;

use ngx::ffi::*;
use ngx::http::HttpModuleConfExt;

use super::module::config_of;
use super::parking::note_script;
use super::{Conf, Outcome, Request};
use crate::request::enforce_before_return;

pub(super) type Code = unsafe extern "C" fn(*mut ngx_http_script_engine_t);

/// The engine stops at a null function.
static STOP: usize = 0;

/// A script that stopped at a guarded instruction, because its request waits.
pub(super) struct Paused {
    engine: *mut ngx_http_script_engine_t,
    ip: *mut u8,
    status: ngx_int_t,
}

impl Paused {
    /// Does the rest of what the rewrite phase would have.
    ///
    /// # Safety
    /// The request is live, and is not used afterwards. The engine is in its pool.
    pub(super) unsafe fn resume(self) {
        let Self { engine, ip, status } = self;
        // SAFETY: by the caller's promise. Each instruction starts with its function, or null.
        unsafe {
            ((*engine).ip, (*engine).status) = (ip, status);
            while let Some(code) = (*engine).ip.cast::<Option<Code>>().read() {
                code(engine);
            }
            if (*engine).status != Outcome::WAIT.0 {
                ngx_http_finalize_request((*engine).request, (*engine).status);
            }
        }
    }
}

impl Conf {
    /// Guards the block that is being merged.
    pub(super) fn guard_returns(&self) {
        let Some(code) = self.rewrite_code() else { return };
        // SAFETY: it is the rewrite module's code, which no request runs yet.
        unsafe {
            for (function, guard) in endings(code) {
                function.write(guard);
            }
        }
    }

    fn rewrite_code(&self) -> Option<&ngx_array_t> {
        let rewrite = self.rewrite_module()?;
        // SAFETY: the rewrite module's block configuration starts with a pointer to its code, or
        // null. `self_check.rs` has confirmed that.
        unsafe {
            self.raw().http_location_conf_unchecked::<*mut ngx_array_t>(rewrite)?.read().as_ref()
        }
    }

    pub(super) fn rewrite_module(&self) -> Option<&ngx_module_t> {
        self.find_module(c"ngx_http_rewrite_module")
    }

    /// Finds a module by name. Naming its symbol would keep us out of an nginx built without it.
    pub(super) fn find_module(&self, name: &CStr) -> Option<&ngx_module_t> {
        // SAFETY: the cycle lists `modules_n` named modules.
        unsafe {
            let cycle = &*self.raw().cycle;
            let mut modules = (0..cycle.modules_n).map(|at| &**cycle.modules.add(at));
            modules.find(|module| CStr::from_ptr(module.name) == name)
        }
    }
}

/// Finds the instructions that end a request. Returns each one's function pointer, and its guard.
///
/// # Safety
/// `code` is a block's code, as the rewrite module compiled it.
pub(super) unsafe fn endings(code: &ngx_array_t) -> Vec<(*mut Code, Code)> {
    let mut found = Vec::new();
    // SAFETY: the array holds `nelts` bytes of word-aligned instructions. An operand never
    // equals the address of one of these functions, so a match starts an instruction.
    unsafe {
        let words = code.elts.cast::<usize>();
        for word in (0..code.nelts / size_of::<usize>()).map(|at| words.add(at)) {
            if *word == ngx_http_script_return_code as Code as usize {
                found.push((word.cast(), guarded_return as Code));
            }
            #[cfg(ngx_feature = "pcre")]
            if *word == ngx_http_script_regex_end_code as Code as usize
                && (*word.cast::<ngx_http_script_regex_end_code_t>()).redirect() != 0
            {
                found.push((word.cast(), guarded_redirect as Code));
            }
        }
    }
    found
}

unsafe extern "C" fn guarded_return(engine: *mut ngx_http_script_engine_t) {
    // SAFETY: the engine calls this where it would have called that, and stands at its operands.
    unsafe {
        let status = (*(*engine).ip.cast::<ngx_http_script_return_code_t>()).status;
        guard(engine, ngx_http_script_return_code, Some(status))
    }
}

#[cfg(ngx_feature = "pcre")]
unsafe extern "C" fn guarded_redirect(engine: *mut ngx_http_script_engine_t) {
    // SAFETY: the engine calls this where it would have called that.
    unsafe { guard(engine, ngx_http_script_regex_end_code, None) }
}

/// # Safety
/// `engine` is running, and stands at an instruction that was compiled for `original`.
unsafe fn guard(engine: *mut ngx_http_script_engine_t, original: Code, returned: Option<usize>) {
    // SAFETY: a running engine has a live request, and realip's handler may run for it any
    // number of times. A status and a null function are how an instruction ends a script.
    unsafe {
        let request = Request::new((*engine).request);
        if let Some(realip) = config_of(request).realip.filter(|_| !request.is_subrequest()) {
            // A location's own `set_real_ip_from` would only act in the preaccess phase.
            realip(request.raw());
        }
        match enforce_before_return(request, returned) {
            Outcome::PASS => original(engine),
            status => {
                if status == Outcome::WAIT {
                    note_script(
                        request.raw(),
                        Paused { engine, ip: (*engine).ip, status: (*engine).status },
                    );
                }
                (*engine).status = status.0;
                (*engine).ip = (&raw const STOP).cast_mut().cast();
            }
        }
    }
}

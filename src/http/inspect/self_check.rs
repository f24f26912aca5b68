//! Refuses an nginx whose private layouts are not those that the module relies on.
//!
//! The build checks the bindings against nginx's headers. That cannot cover a struct that no
//! header has, or a program that was patched after the module was built: nginx compares only
//! versions, and security updates change structs within one. So each check here has the running
//! nginx work on a sample, and looks for the result where the module would.

use std::{mem, ptr};

use engine::session::OutOfMemory;
use engine::spec::ConfigError;
use ngx::ffi::*;

use super::realip;
use crate::ffi::Conf;
use crate::http::returns::{Code, REWRITE_MODULE, endings};
use crate::http::value::{LENGTH, NO_CACHEABLE, NOT_FOUND, VALID};

/// A status that `return` only stores, since it needs no response to be sent.
const SAMPLE_STATUS: usize = 418;

/// The size of a sample struct in words. The running nginx's may be larger than ours.
const SAMPLE_WORDS: usize = 1024;

/// Runs the checks. It must come before any block is merged, which edits the rewrite code.
pub fn check_layouts(conf: &Conf) -> Result<(), ConfigError> {
    require(variable_flags_match(), "variable values")?;
    require(pool_matches(conf)?, "memory pools")?;
    require(script_engine_matches(), "the script engine")?;
    require(request_flags_match(), "requests")?;
    require(
        conf.module(REWRITE_MODULE).is_none() || rewrite_code_matches(conf),
        "the rewrite module's configuration",
    )
}

/// Checks that realip's handler was found, if nginx has that module. Without it, rules would
/// count a proxy's address in place of the client's.
pub fn check_realip_handler(conf: &Conf, was_found: bool) -> Result<(), ConfigError> {
    require(was_found || conf.module(realip::MODULE).is_none(), "the realip module's handlers")
}

/// Whether nginx allocates, and lists cleanups, as `Request::allocate` and `Request::own` do.
fn pool_matches(conf: &Conf) -> Result<bool, OutOfMemory> {
    const SIZE: usize = 1024;
    // SAFETY: the pool is ours until it is destroyed, and is larger than any `ngx_pool_t`.
    // No pointer that is read from it is followed.
    unsafe {
        let pool = ngx_create_pool(SIZE, conf.raw().log);
        if pool.is_null() {
            return Err(OutOfMemory);
        }
        let free = (*pool).d.last.addr();
        let is_one_block = (*pool).current == pool
            && (*pool).d.end.addr() == pool.addr() + SIZE
            && (pool.addr()..pool.addr() + SIZE).contains(&free);
        let byte = ngx_palloc(pool, 1).addr();
        // Built with NGX_DEBUG_PALLOC, nginx takes each allocation from `malloc`.
        let allocates_in_order = !(pool.addr()..pool.addr() + SIZE).contains(&byte)
            || byte == free.next_multiple_of(NGX_ALIGNMENT) && (*pool).d.last.addr() == byte + 1;
        let (older, newer) = (ngx_pool_cleanup_add(pool, 0), ngx_pool_cleanup_add(pool, 0));
        let lists_cleanups =
            (*pool).cleanup == newer && newer.as_ref().is_some_and(|it| it.next == older);
        ngx_destroy_pool(pool);
        Ok(is_one_block && allocates_in_order && lists_cleanups)
    }
}

/// Whether `returns.rs` finds the instructions that end a request, and no others.
fn rewrite_code_matches(conf: &Conf) -> bool {
    let count = |directive, arguments: &[&str]| {
        let code = conf.command(REWRITE_MODULE, directive)?.sample_array(conf, arguments);
        // SAFETY: the rewrite module has just compiled it.
        Some(unsafe { endings(code.filter(|code| code.size == 1)?) }.len())
    };
    let finds_redirects = || {
        count("rewrite", &["^", "/", "redirect"]) == Some(1)
            && count("rewrite", &["^", "/", "last"]) == Some(0)
    };
    count("return", &["418"]) == Some(1) && (!cfg!(ngx_feature = "pcre") || finds_redirects())
}

fn require(matches: bool, subject: &str) -> Result<(), ConfigError> {
    if matches {
        return Ok(());
    }
    Err(ConfigError::plain(format!(
        "ngx-throttle cannot run in this nginx, whose layout of {subject} is not the one that the \
         module expects. Build the module from the same source and patches as this nginx. If you \
         have, you need a newer ngx-throttle. Found while checking the \"http\" block"
    )))
}

/// Whether the masks in `value.rs` agree with the bindings, and with a value that nginx has made.
fn variable_flags_match() -> bool {
    // SAFETY: a value is a C struct that may be all zeros, and is larger than the word that is
    // read. nginx never writes its constant, which is the valid text "1".
    unsafe {
        let word = |value: *const ngx_http_variable_value_t| value.cast::<u32>().read();
        let mask = |set: fn(&mut ngx_http_variable_value_t, u32), bits| {
            let mut value = mem::zeroed();
            set(&mut value, bits);
            word(&value)
        };
        mask(ngx_http_variable_value_t::set_len, u32::MAX) == LENGTH
            && mask(ngx_http_variable_value_t::set_valid, 1) == VALID
            && mask(ngx_http_variable_value_t::set_no_cacheable, 1) == NO_CACHEABLE
            && mask(ngx_http_variable_value_t::set_not_found, 1) == NOT_FOUND
            && word(&raw const ngx_http_variable_true_value) == VALID | 1
    }
}

/// Whether `return` reads and sets the engine's `ip` and `status` where the bindings have them.
fn script_engine_matches() -> bool {
    // SAFETY: every word of the engine points at the instruction, so nginx finds that wherever it
    // keeps `ip`. With this status and no text, the instruction does not use the request.
    unsafe {
        let mut instruction = vec![0usize; SAMPLE_WORDS];
        let instruction = instruction.as_mut_ptr().cast::<ngx_http_script_return_code_t>();
        (*instruction).code = Some(ngx_http_script_return_code);
        (*instruction).status = SAMPLE_STATUS;
        let mut engine = vec![instruction; SAMPLE_WORDS];
        let engine = engine.as_mut_ptr().cast::<ngx_http_script_engine_t>();

        ngx_http_script_return_code(engine);
        (*engine).status == SAMPLE_STATUS as ngx_int_t
            && !ptr::eq((*engine).ip, instruction.cast())
            && (*engine).ip.cast::<Option<Code>>().read().is_none()
    }
}

/// Whether `break` finds the engine's request, and two of its bit-fields, where the bindings have
/// them. These come late in a request, so a field that is added anywhere before moves them.
fn request_flags_match() -> bool {
    // SAFETY: every word of the engine points at a zeroed request, so nginx finds one wherever it
    // looks. The instruction only clears the two flags, if `uri_changed` is set.
    unsafe {
        let (mut decoy, mut request) = (vec![0usize; SAMPLE_WORDS], vec![0usize; SAMPLE_WORDS]);
        let request = request.as_mut_ptr().cast::<ngx_http_request_t>();
        (*request).set_uri_changed(1);
        (*request).set_valid_location(1);
        let mut engine = vec![decoy.as_mut_ptr(); SAMPLE_WORDS];
        let engine = engine.as_mut_ptr().cast::<ngx_http_script_engine_t>();
        (*engine).request = request;

        ngx_http_script_break_code(engine);
        (*request).uri_changed() == 0 && (*request).valid_location() == 0
    }
}

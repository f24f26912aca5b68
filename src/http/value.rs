//! Text with variables in it, compiled by nginx.

use std::{mem, ptr};

use engine::session::OutOfMemory;
use engine::spec::ValueSpec;
use ngx::ffi::*;

use crate::ffi::{Conf, ERROR, OK};

// The bit-fields of a variable's value, as masks of its first word. `self_check.rs` checks them.
pub const LENGTH: u32 = (1 << 28) - 1;
pub const VALID: u32 = 1 << 28;
pub const NO_CACHEABLE: u32 = 1 << 29;
pub const NOT_FOUND: u32 = 1 << 30;

type Getter = unsafe extern "C" fn(
    *mut ngx_http_request_t,
    *mut ngx_http_variable_value_t,
    usize,
) -> ngx_int_t;

/// The handler of a variable that has no value.
pub extern "C" fn fail(
    _: *mut ngx_http_request_t,
    _: *mut ngx_http_variable_value_t,
    _: usize,
) -> ngx_int_t {
    ERROR
}

#[derive(Clone, Copy)]
pub enum Value {
    /// A lone variable is read in place. The script engine would copy it.
    Variable(Variable),
    /// In the configuration's pool.
    Script(*mut ngx_http_complex_value_t),
}

/// A variable's index, and a copy of what nginx's core knows of it.
#[derive(Clone, Copy)]
pub struct Variable {
    index: ngx_uint_t,
    get: Getter,
    argument: usize,
    /// [`NO_CACHEABLE`] if it must be evaluated each time.
    volatile: u32,
}

impl Value {
    pub fn compile(conf: &Conf, spec: &ValueSpec) -> Result<Self, OutOfMemory> {
        if let Some(name) = spec.lone_variable() {
            return Ok(Self::Variable(Variable {
                index: conf.variable_index(name)?,
                get: fail,
                argument: 0,
                volatile: 0,
            }));
        }
        let mut source = conf.keep(&spec.text)?;
        // SAFETY: both are C structs that start as zeros, and all that the compiler is
        // pointed at outlives the call. What it builds is in the configuration's pool.
        unsafe {
            let script = ngx_pcalloc(conf.raw().pool, size_of::<ngx_http_complex_value_t>()).cast();
            let mut job: ngx_http_compile_complex_value_t = mem::zeroed();
            (job.cf, job.value, job.complex_value) = (conf.as_ptr(), &raw mut source, script);
            if script.is_null() || ngx_http_compile_complex_value(&mut job) != OK {
                return Err(OutOfMemory);
            }
            Ok(Self::Script(script))
        }
    }

    /// Completes it from the configuration's `variables`, to which nginx gives handlers only at
    /// the end of the `http` block.
    pub fn bind(self, variables: &[ngx_http_variable_t]) -> Self {
        let Self::Variable(Variable { index, .. }) = self else { return self };
        let Some(known) = variables.get(index) else { return self };
        let is_volatile = known.flags & NGX_HTTP_VAR_NOCACHEABLE as ngx_uint_t != 0;
        let volatile = if is_volatile { NO_CACHEABLE } else { 0 };
        Self::Variable(Variable {
            index,
            get: known.get_handler.unwrap_or(fail),
            argument: known.data,
            volatile,
        })
    }

    /// A variable that is not found, or fails, is empty.
    ///
    /// # Safety
    /// `r` is live for `'r`, and is of the configuration that the value was compiled for.
    #[inline(always)]
    pub unsafe fn evaluate<'r>(&self, r: *mut ngx_http_request_t) -> &'r [u8] {
        // SAFETY: by the caller's promise. nginx keeps the text of a value until the request ends.
        unsafe {
            let text = match self {
                Self::Variable(variable) => variable.read(r),
                Self::Script(script) => run_script(r, *script),
            };
            if text.len == 0 { &[] } else { &*ptr::slice_from_raw_parts(text.data, text.len) }
        }
    }
}

impl Variable {
    /// Does what `ngx_http_get_flushed_variable` does, in a third of its instructions. The flags
    /// are read as one word, since bindgen's accessors put a bit-field together byte by byte.
    ///
    /// # Safety
    /// As for [`Value::evaluate`].
    #[inline(always)]
    unsafe fn read(&self, r: *mut ngx_http_request_t) -> ngx_str_t {
        // SAFETY: a request has a value for each variable, and a value starts with these bits.
        unsafe {
            let value = (*r).variables.add(self.index);
            let bits = value.cast::<u32>();
            if !matches!(*bits & (VALID | NO_CACHEABLE | NOT_FOUND), VALID | NOT_FOUND) {
                *bits = 0;
                let is_ok = (self.get)(r, value, self.argument) == OK;
                *bits = if is_ok { *bits | self.volatile } else { NOT_FOUND };
            }
            let len = if *bits & NOT_FOUND == 0 { *bits & LENGTH } else { 0 };
            ngx_str_t { len: len as usize, data: (*value).data }
        }
    }
}

/// # Safety
/// As for [`Value::evaluate`].
#[inline(never)]
unsafe fn run_script(
    r: *mut ngx_http_request_t,
    script: *mut ngx_http_complex_value_t,
) -> ngx_str_t {
    let mut text = ngx_str_t::empty();
    // SAFETY: by the caller's promise.
    let status = unsafe { ngx_http_complex_value(r, script, &mut text) };
    if status == OK { text } else { ngx_str_t::empty() }
}

//! Text with variables in it.

use std::cell::Cell;
use std::rc::Rc;
use std::{mem, ptr};

use ngx::ffi::*;

use super::{Conf, OutOfMemory, Request};

// The bit-fields of a variable's value, as masks of its first word. `self_check.rs` checks them.
pub(super) const LENGTH: u32 = (1 << 28) - 1;
pub(super) const VALID: u32 = 1 << 28;
pub(super) const NO_CACHEABLE: u32 = 1 << 29;
pub(super) const NOT_FOUND: u32 = 1 << 30;

#[derive(Clone)]
pub struct Value(Form);

#[derive(Clone)]
enum Form {
    /// A lone variable is read in place. The script engine would copy it.
    Variable(Variable),
    Script(Rc<ngx_http_complex_value_t>),
}

#[derive(Clone)]
struct Variable {
    index: ngx_uint_t,
    core: *const ngx_http_core_main_conf_t,
    /// A copy of what `core` says of it: its handler, the handler's argument, the bits
    /// that its values take on, and the bits of them that the request is to keep.
    getter: Cell<(ngx_http_get_variable_pt, usize, u32, u32)>,
}

/// The variables that `text` names, or `None` if a `$` is followed by no name.
/// Regular expression captures such as `$1` need no declaration, and are left out.
fn variables(text: &str) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for part in text.split('$').skip(1) {
        if part.starts_with(|first| matches!(first, '1'..='9')) {
            continue;
        }
        let name = match part.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?.0,
            None => part.split(|letter| !is_name(letter)).next()?,
        };
        (!name.is_empty() && name.chars().all(is_name)).then(|| names.push(name))?;
    }
    Some(names)
}

/// Whether well-formed `text` has nothing but variables in it.
pub fn variables_only(text: &str) -> bool {
    let is_whole = |part: &str| {
        let name = part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(part);
        name.chars().all(is_name)
    };
    text.strip_prefix('$').is_some_and(|rest| rest.split('$').all(is_whole))
}

fn is_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl Conf {
    /// The value and the variables that it needs, or `None` if the text is malformed.
    pub fn compile<'t>(&self, text: &'t str) -> Result<Option<(Value, Vec<&'t str>)>, OutOfMemory> {
        let Some(names) = variables(text) else { return Ok(None) };
        let form = match names.as_slice() {
            [name] if text == format!("${name}") || text == format!("${{{name}}}") => {
                let (index, core) = (self.variable_index(name)?, self.core()?);
                Form::Variable(Variable { index, core, getter: Cell::default() })
            }
            _ => Form::Script(self.compile_script(text)?.into()),
        };
        Ok(Some((Value(form), names)))
    }

    fn compile_script(&self, text: &str) -> Result<Box<ngx_http_complex_value_t>, OutOfMemory> {
        let mut source = self.keep(text)?;
        // SAFETY: both are C structs that start as zeros, and all that the compiler is
        // pointed at outlives the call. What it builds is in the configuration's pool.
        unsafe {
            let mut script = Box::new(mem::zeroed());
            let mut job: ngx_http_compile_complex_value_t = mem::zeroed();
            (job.cf, job.value, job.complex_value) = (self.0, &mut source, &mut *script);
            let compiled = ngx_http_compile_complex_value(&mut job) == NGX_OK as ngx_int_t;
            compiled.then_some(script).ok_or(OutOfMemory)
        }
    }
}

impl Value {
    /// Must follow the end of the `http` block, where nginx gives variables their handlers.
    /// What a `provisional` value works out is not cached: a `map` is evaluated anew later.
    pub fn bind(&self, provisional: bool) {
        if let Form::Variable(Variable { index, core, getter }) = &self.0 {
            // SAFETY: the value is part of the configuration `core`, which gave it that index.
            let known =
                unsafe { &*(**core).variables.elts.cast::<ngx_http_variable_t>().add(*index) };
            let volatile = known.flags & NGX_HTTP_VAR_NOCACHEABLE as ngx_uint_t != 0;
            let (extra, kept) =
                (if volatile { NO_CACHEABLE } else { 0 }, if provisional { 0 } else { u32::MAX });
            getter.set((known.get_handler, known.data, extra, kept));
        }
    }

    /// A variable that is not found, or fails, is empty.
    #[inline(always)]
    pub fn evaluate<'r>(&self, request: Request<'r>) -> &'r [u8] {
        // SAFETY: the value was compiled for the request's own configuration, and nginx keeps
        // the text of a value until the request ends.
        unsafe {
            let text = match &self.0 {
                Form::Variable(variable) => variable.read(request.raw()),
                Form::Script(script) => run_script(request.raw(), script),
            };
            if text.len == 0 { &[] } else { std::slice::from_raw_parts(text.data, text.len) }
        }
    }
}

impl Variable {
    /// Does what `ngx_http_get_flushed_variable` does, in a third of its instructions. The flags
    /// are read as one word, since bindgen's accessors put a bit field together byte by byte.
    ///
    /// # Safety
    /// `r` is live, and of the variable's configuration.
    #[inline(always)]
    unsafe fn read(&self, r: *mut ngx_http_request_t) -> ngx_str_t {
        // SAFETY: a request has a value for each variable, and a value starts with these bits.
        unsafe {
            let value = (*r).variables.add(self.index);
            let bits = value.cast::<u32>();
            let mut found = *bits;
            if !matches!(found & (VALID | NO_CACHEABLE | NOT_FOUND), VALID | NOT_FOUND) {
                let (get, argument, extra, kept) = self.getter.get();
                *bits = 0;
                let got = get.is_some_and(|get| get(r, value, argument) == NGX_OK as ngx_int_t);
                found = if got { *bits | extra } else { NOT_FOUND };
                *bits = found & kept;
            }
            let len = if found & NOT_FOUND == 0 { found & LENGTH } else { 0 };
            ngx_str_t { len: len as usize, data: (*value).data }
        }
    }
}

/// # Safety
/// `r` is live, and `script` is of its configuration.
#[inline(never)]
unsafe fn run_script(r: *mut ngx_http_request_t, script: &ngx_http_complex_value_t) -> ngx_str_t {
    let mut text = ngx_str_t::empty();
    // SAFETY: by the caller's promise. The script is only read.
    let status = unsafe { ngx_http_complex_value(r, ptr::from_ref(script).cast_mut(), &mut text) };
    if status == NGX_OK as ngx_int_t { text } else { ngx_str_t::empty() }
}

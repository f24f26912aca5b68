//! Text with variables in it.

use std::{mem, ptr};

use ngx::ffi::*;

use super::{Conf, OutOfMemory, Request};

pub struct Value(Form);

enum Form {
    /// A lone variable is read in place. The script engine would copy it.
    Variable(ngx_uint_t),
    Script(Box<ngx_http_complex_value_t>),
}

/// The variables that `text` names, or `None` if a `$` is followed by no name.
/// Regular expression captures such as `$1` need no declaration, and are left out.
fn variables(text: &str) -> Option<Vec<&str>> {
    let is_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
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

impl Conf {
    /// The value and the variables that it needs, or `None` if the text is malformed.
    pub fn compile<'t>(&self, text: &'t str) -> Result<Option<(Value, Vec<&'t str>)>, OutOfMemory> {
        let Some(names) = variables(text) else { return Ok(None) };
        let form = match names.as_slice() {
            [name] if text == format!("${name}") || text == format!("${{{name}}}") => {
                Form::Variable(self.variable_index(name)?)
            }
            _ => Form::Script(self.compile_script(text)?),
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
    /// A variable that is not found, or fails, is empty.
    #[inline(always)]
    pub fn evaluate<'r>(&self, request: Request<'r>) -> &'r [u8] {
        let mut text = ngx_str_t::empty();
        // SAFETY: the value was compiled for the request's own configuration, the script is
        // only read, and nginx keeps the text of a value until the request ends.
        unsafe {
            match &self.0 {
                Form::Variable(index) => {
                    let value = ngx_http_get_flushed_variable(request.raw(), *index).as_ref();
                    if let Some(value) = value.filter(|value| value.not_found() == 0) {
                        text = ngx_str_t { len: value.len() as usize, data: value.data };
                    }
                }
                Form::Script(script) => {
                    let (script, mut made) = (ptr::from_ref(&**script).cast_mut(), text);
                    if ngx_http_complex_value(request.raw(), script, &mut made)
                        == NGX_OK as ngx_int_t
                    {
                        text = made;
                    }
                }
            }
            if text.len == 0 { &[] } else { std::slice::from_raw_parts(text.data, text.len) }
        }
    }
}

//! The configuration file, while nginx reads it.

use std::fmt;

use ngx::ffi::*;
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use super::OutOfMemory;

/// Where a directive stands.
#[derive(Clone, Debug)]
pub struct Origin {
    file: String,
    line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// nginx's parser, inside the `http` block.
pub struct Conf(pub(super) *mut ngx_conf_t);

impl Conf {
    /// # Safety
    /// `cf` is the argument of the configuration callback that is running, and the result
    /// does not outlive that call.
    pub(super) unsafe fn new(cf: *mut ngx_conf_t) -> Self {
        Self(cf)
    }

    pub(super) fn raw(&self) -> &ngx_conf_t {
        // SAFETY: valid for the callback, as promised to `new`.
        unsafe { &*self.0 }
    }

    pub(super) fn core(&self) -> Result<*mut ngx_http_core_main_conf_t, OutOfMemory> {
        NgxHttpCoreModule::main_conf_mut(self.raw()).map(std::ptr::from_mut).ok_or(OutOfMemory)
    }

    /// The words of the current directive, its name first.
    pub(super) fn words(&self) -> Vec<Vec<u8>> {
        // SAFETY: `args` is the parser's array of strings.
        let words = unsafe { (*self.raw().args).as_slice::<ngx_str_t>() };
        words.iter().map(|word| word.as_bytes().to_vec()).collect()
    }

    pub fn origin(&self) -> Origin {
        // SAFETY: a file is open for as long as the `http` block is being read.
        let file = unsafe { &*self.raw().conf_file };
        Origin { file: file.file.name.to_string(), line: file.line }
    }

    /// A copy that lasts as long as the configuration. A NUL follows it, as it follows the
    /// parser's own words: nginx's script compiler reads one byte past a `$`.
    pub(super) fn keep(&self, text: &str) -> Result<ngx_str_t, OutOfMemory> {
        // SAFETY: the pool is the configuration's own.
        let kept =
            unsafe { ngx_str_t::from_bytes(self.raw().pool, format!("{text}\0").as_bytes()) };
        kept.map(|kept| ngx_str_t { len: text.len(), ..kept }).ok_or(OutOfMemory)
    }
}

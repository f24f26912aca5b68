//! The configuration file, while nginx reads it.

use std::ffi::{CStr, OsStr};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, NgxHttpCoreModule};

use super::log::log_to;
use super::{Level, OutOfMemory};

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

    /// The core module's settings for the block that is being read or merged.
    pub(super) fn location(&self) -> Option<&ngx_http_core_loc_conf_t> {
        NgxHttpCoreModule::location_conf(self.raw())
    }

    /// The entry for the module of that name, in this configuration's list of modules.
    pub(super) fn module_entry(&self, name: &CStr) -> Option<*mut *mut ngx_module_t> {
        // SAFETY: the parser has a cycle, which lists `modules_n` named modules.
        unsafe {
            let cycle = &*self.raw().cycle;
            let mut entries = (0..cycle.modules_n).map(|at| cycle.modules.add(at));
            entries.find(|entry| CStr::from_ptr((***entry).name) == name)
        }
    }

    /// Writes to the parser's log, which `nginx -t` and a starting nginx print.
    pub fn warn(&self, message: impl fmt::Display) {
        // SAFETY: the parser has a log.
        unsafe { log_to(self.raw().log, Level::Warn, format_args!("{message}")) }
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

    /// A relative path starts at the folder of nginx.conf, as `include`'s does.
    pub fn beside_configuration(&self, path: &str) -> PathBuf {
        // SAFETY: the parser has a cycle.
        to_path(unsafe { &(*self.raw().cycle).conf_prefix }).join(path)
    }

    /// A relative path starts at nginx's prefix, as a temporary folder's does.
    pub fn under_prefix(&self, path: &str) -> PathBuf {
        // SAFETY: the parser has a cycle.
        to_path(unsafe { &(*self.raw().cycle).prefix }).join(path)
    }

    /// The folder that holds nginx's own temporary folders, once the servers are merged.
    pub fn temporary_folders(&self) -> Option<PathBuf> {
        // SAFETY: `servers` holds a pointer to each server's configuration, whose context has
        // its block's. A path is null until it is set or merged.
        unsafe {
            let first =
                (*self.core().ok()?).servers.as_slice::<*mut ngx_http_core_srv_conf_t>().first();
            let blocks = [
                NgxHttpCoreModule::location_conf(self.raw()),
                first.and_then(|it| NgxHttpCoreModule::location_conf(&**it)),
            ];
            let path = blocks
                .into_iter()
                .flatten()
                .find_map(|block| block.client_body_temp_path.as_ref())?;
            Some(to_path(&path.name).parent()?.into())
        }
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

fn to_path(text: &ngx_str_t) -> &Path {
    OsStr::from_bytes(text.as_bytes()).as_ref()
}

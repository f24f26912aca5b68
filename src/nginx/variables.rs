//! Declaring variables, and finding out which ones exist.
//!
//! None of ours takes room in `variables_hash`, whose default size has little to spare.

use std::mem;
use std::ptr::NonNull;

use ngx::ffi::*;
use ngx::http::{HttpModuleMainConf, NgxHttpCoreModule};

use super::module::config_of;
use super::{Conf, OutOfMemory, Request, Slot};
use crate::config::Config;
use crate::request::{VARIABLES, is_in_list};

const PREFIX: &str = "throttle_";
const LIST_PREFIX: &str = "throttle_in_";

impl Conf {
    pub(super) fn add_variables(&self) -> Result<(), OutOfMemory> {
        for (index, (name, _)) in VARIABLES.iter().enumerate() {
            self.add_variable(name, NGX_HTTP_VAR_NOCACHEABLE | NGX_HTTP_VAR_NOHASH, index)?;
        }
        Ok(())
    }

    /// Gives a handler to each `$throttle_in_LIST` that the configuration uses. They are not
    /// declared, since nginx sizes `variables_hash` by all that are. It still refuses any other
    /// name that is left without a handler.
    pub fn bind_list_variables(&self, config: &Config) -> Result<(), OutOfMemory> {
        // SAFETY: it is an array of variables, to which nothing else refers during this call.
        let used = unsafe { (*self.core()?).variables.as_slice_mut::<ngx_http_variable_t>() };
        for variable in used {
            if let Some(list) = list_index(config, variable.name.as_bytes()) {
                variable.get_handler = Some(get);
                variable.data = VARIABLES.len() + list;
                variable.flags = NGX_HTTP_VAR_NOCACHEABLE as ngx_uint_t;
            }
        }
        Ok(())
    }

    /// Module contexts are wiped by an internal redirect, but a variable's place in the
    /// request is not. No configuration or script can name this one.
    pub fn reserve_slot(&self) -> Result<Slot, OutOfMemory> {
        const NAME: &str = "throttle record";
        self.add_variable(NAME, NGX_HTTP_VAR_NOHASH, usize::MAX)?;
        self.variable_index(NAME).map(Slot)
    }

    fn add_variable(&self, name: &str, flags: u32, data: usize) -> Result<(), OutOfMemory> {
        // SAFETY: nginx copies the name, and returns null or a variable for us to fill in.
        let variable =
            unsafe { ngx_http_add_variable(self.0, &mut self.keep(name)?, flags as _).as_mut() };
        let variable = variable.ok_or(OutOfMemory)?;
        variable.get_handler = Some(get);
        variable.data = data;
        Ok(())
    }

    pub(super) fn variable_index(&self, name: &str) -> Result<ngx_uint_t, OutOfMemory> {
        // SAFETY: nginx copies the name.
        let index = unsafe { ngx_http_get_variable_index(self.0, &mut self.keep(name)?) };
        index.try_into().map_err(|_| OutOfMemory)
    }

    pub(super) fn variable_name(&self, index: ngx_uint_t) -> Option<String> {
        // SAFETY: it is an array of variables.
        let used = unsafe { (*self.core().ok()?).variables.as_slice::<ngx_http_variable_t>() };
        Some(used.get(index)?.name.to_string())
    }

    /// The variable that a module or a directive has declared under that very name.
    pub(super) fn declared_variable(&self, name: &str) -> Option<&ngx_http_variable_t> {
        // SAFETY: the keys stand until the `http` block is done, and each has a variable for its value.
        unsafe {
            let keys = (*(*self.core().ok()?).variables_keys).keys.as_slice::<ngx_hash_key_t>();
            let key =
                keys.iter().find(|it| it.key.as_bytes().eq_ignore_ascii_case(name.as_bytes()))?;
            key.value.cast::<ngx_http_variable_t>().as_ref()
        }
    }

    /// Whether something else has declared the variable of the list of that name.
    pub fn is_list_variable_taken(&self, list: &str) -> bool {
        self.declared_variable(&format!("{LIST_PREFIX}{list}")).is_some()
    }

    /// Meaningful once every module has declared its own. nginx makes the same check later,
    /// but does not say where the variable was used.
    pub fn knows_variable(&self, config: &Config, name: &str) -> bool {
        let (Ok(core), name) = (self.core(), name.to_ascii_lowercase()) else { return false };
        // SAFETY: it is an array of variables.
        let prefixes = unsafe { (*core).prefix_variables.as_slice::<ngx_http_variable_t>() };
        self.declared_variable(&name).is_some()
            || prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix.name.as_bytes()))
            || list_index(config, name.as_bytes()).is_some()
    }
}

/// Lets SSI, Perl, Lua and njs find our variables by name while a request runs. If the prefix were
/// added while the configuration is read, nginx would accept any name that starts with it.
///
/// # Safety
/// `cycle` is fully configured, and has no requests yet.
pub(super) unsafe fn add_prefix(cycle: *mut ngx_cycle_t) -> Result<(), OutOfMemory> {
    // SAFETY: by the caller's promise. It is an array of variables, in the cycle's pool. nginx
    // does not write through a variable's name.
    unsafe {
        let Some(core) = NgxHttpCoreModule::main_conf_mut(&*cycle) else { return Ok(()) };
        let place = NonNull::new(ngx_array_push(&raw mut core.prefix_variables).cast());
        place.ok_or(OutOfMemory)?.write(ngx_http_variable_t {
            name: ngx_str_t { len: PREFIX.len(), data: PREFIX.as_ptr().cast_mut() },
            get_handler: Some(get_by_name),
            ..mem::zeroed()
        });
    }
    Ok(())
}

fn list_index(config: &Config, variable: &[u8]) -> Option<usize> {
    let name = variable.strip_prefix(LIST_PREFIX.as_bytes())?;
    config.lists.iter().position(|list| list.settings.name.as_bytes().eq_ignore_ascii_case(name))
}

impl Request<'_> {
    /// Differs between requests, and stays the same while one runs on without waiting.
    pub fn instant(self) -> impl std::hash::Hash {
        // SAFETY: a live request has a connection. nginx's clock is written on this thread alone.
        let (connection, now) = unsafe { (&*self.fields().connection, ngx_current_msec) };
        (connection.number, connection.requests, self.raw().addr(), now)
    }
}

unsafe extern "C" fn get(
    r: *mut ngx_http_request_t,
    value: *mut ngx_http_variable_value_t,
    index: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request, and a value that is ours to fill in.
    let (request, value) = unsafe { (Request::new(r), &mut *value) };
    let text = match VARIABLES.get(index) {
        Some((_, read)) => read(request),
        None => config_of(request)
            .config
            .lists
            .get(index - VARIABLES.len())
            .and_then(|it| is_in_list(request, it)),
    };
    let text = text.unwrap_or_default();
    let Ok(text) = request.keep_text(text.as_bytes()) else { return NGX_ERROR as ngx_int_t };
    value.data = text.data;
    value.set_len(text.len as _);
    value.set_valid(1);
    value.set_not_found(0);
    NGX_OK as ngx_int_t
}

unsafe extern "C" fn get_by_name(
    r: *mut ngx_http_request_t,
    value: *mut ngx_http_variable_value_t,
    name: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes what `get` takes, but gives a prefix's handler the whole name.
    unsafe {
        let (config, name) =
            (&config_of(Request::new(r)).config, (*(name as *const ngx_str_t)).as_bytes());
        let index = VARIABLES.iter().position(|(known, _)| known.as_bytes() == name);
        *value = mem::zeroed();
        match index.or_else(|| Some(VARIABLES.len() + list_index(config, name)?)) {
            Some(index) => get(r, value, index),
            None => {
                (*value).set_not_found(1);
                NGX_OK as ngx_int_t
            }
        }
    }
}

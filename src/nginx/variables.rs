//! Declaring variables, and finding out which ones exist.

use ngx::ffi::*;

use super::module::config_of;
use super::{Conf, OutOfMemory, Request, Slot};
use crate::request::{VARIABLES, is_in_list};

impl Conf {
    pub(super) fn add_variables(&self) -> Result<(), OutOfMemory> {
        for (index, (name, _)) in VARIABLES.iter().enumerate() {
            self.add_variable(name, NGX_HTTP_VAR_NOCACHEABLE, index)?;
        }
        Ok(())
    }

    /// Declares `$throttle_in_LIST` for the list at that index.
    pub fn add_list_variable(&self, list: &str, index: usize) -> Result<(), OutOfMemory> {
        self.add_variable(
            &format!("throttle_in_{list}"),
            NGX_HTTP_VAR_NOCACHEABLE,
            VARIABLES.len() + index,
        )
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

    /// Meaningful once every module has declared its own. nginx makes the same check later,
    /// but does not say where the variable was used.
    pub fn knows_variable(&self, name: &str) -> bool {
        let (Ok(core), name) = (self.core(), name.to_ascii_lowercase()) else { return false };
        // SAFETY: these arrays hold these types, and stand until the `http` block is done.
        let (whole, prefixes) = unsafe {
            let whole = (*(*core).variables_keys).keys.as_slice::<ngx_hash_key_t>();
            (whole, (*core).prefix_variables.as_slice::<ngx_http_variable_t>())
        };
        whole.iter().any(|known| known.key.as_bytes() == name.as_bytes())
            || prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix.name.as_bytes()))
    }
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

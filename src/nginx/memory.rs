//! nginx's shared memory zones, and the moment at which a configuration gets its memory.
//!
//! A zone's `init` is the only callback that comes after the whole file is read and can still
//! fail a reload without harm. So one small zone is declared last, and its `init` sets up everything.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use ngx::ffi::*;
use store::{Inheritance, Pages};

use super::log::log_to;
use super::module::{Main, module};
use super::{Conf, Level, OutOfMemory};
use crate::config::Site;

/// All modules' zones share one set of names.
const PREFIX: &str = "throttle:";

type Init = unsafe extern "C" fn(*mut ngx_shm_zone_t, *mut c_void) -> ngx_int_t;

impl Conf {
    pub(super) fn add_zones(&self, main: &mut Main) -> Result<(), OutOfMemory> {
        main.cycle = Some(self.raw().cycle);
        let zones = main.config.zone_sizes();
        let data = ptr::from_mut(main).cast();
        let add = |name: &str, size, init: Init| {
            let (mut name, tag) = (self.keep(name)?, ptr::from_ref(module()).cast_mut().cast());
            // SAFETY: the name is in the configuration's pool. nginx returns null, or a zone
            // for us to fill in.
            let zone = unsafe { ngx_shared_memory_add(self.0, &mut name, size, tag).as_mut() };
            let zone = zone.ok_or(OutOfMemory)?;
            zone.init = Some(init);
            zone.data = data;
            Ok(())
        };
        zones
            .iter()
            .try_for_each(|(name, size)| add(&format!("{PREFIX}{name}"), *size, note_pages))?;
        // SAFETY: nginx sets it once, at its start.
        add("throttle", 8 * unsafe { ngx_pagesize }, set_up)
    }
}

/// `previous` is null unless the zone has the same memory as before the reload.
unsafe extern "C" fn note_pages(zone: *mut ngx_shm_zone_t, previous: *mut c_void) -> ngx_int_t {
    // SAFETY: nginx passes a zone that `add_zones` filled in, and keeps it mapped while a
    // configuration that uses it runs. The first page stays nginx's, since the master reads
    // a slab pool's mutex there whenever a worker dies. Nothing uses the pool's other pages.
    unsafe {
        let (shm, main) = (&(*zone).shm, &mut *(*zone).data.cast::<Main>());
        if previous.is_null()
            && let Some(start) = NonNull::new(shm.addr.add(ngx_pagesize))
        {
            let name = shm.name.to_string().replacen(PREFIX, "", 1);
            main.fresh.push((name, Pages::new(start, shm.size.saturating_sub(ngx_pagesize))));
        }
    }
    NGX_OK as ngx_int_t
}

unsafe extern "C" fn set_up(zone: *mut ngx_shm_zone_t, previous: *mut c_void) -> ngx_int_t {
    // SAFETY: the data of this zone, now and in the running cycle, is that cycle's `Main`.
    // The core module's configuration is complete. With no `previous`, no file is ours yet.
    unsafe {
        let (main, raw_log) = (&mut *(*zone).data.cast::<Main>(), (*zone).shm.log);
        let Some(cycle) = main.cycle else { return NGX_ERROR as ngx_int_t };
        let first = (*(*cycle).old_cycle).conf_ctx.is_null();
        let log = |level, message: String| log_to(raw_log, level, format_args!("{message}"));
        let inherits = if first { ngx_inherited != 0 } else { previous.is_null() };
        let inheritance = inherits.then(|| Inheritance::collect(first)).transpose();
        let inheritance = inheritance
            .map_err(|error| log(Level::Error, format!("nothing carries over: {error}")));
        let mut inheritance = inheritance.ok().flatten().unwrap_or_default();
        // A new master is the old one's child, until that exits.
        let is_upgrading = ngx_inherited != 0 && libc::getppid() == ngx_parent;
        inheritance.old_master = is_upgrading.then_some(ngx_parent as u32);
        let core = (*(*cycle).conf_ctx.add(ngx_core_module.index)).cast::<ngx_core_conf_t>();

        let site = Site {
            previous: previous.cast::<Main>().as_ref().map(|main| &main.config),
            inheritance,
            fresh: std::mem::take(&mut main.fresh),
            worker_user: (*core).user,
            testing: ngx_test_config != 0,
            log: &log,
            warn: &|message| {
                log_to((*(*cycle).old_cycle).log, Level::Warn, format_args!("{message}"))
            },
        };
        let Err(error) = main.config.set_up(site) else { return NGX_OK as ngx_int_t };
        // The log of the cycle before is the one that a starting nginx also prints.
        let shown_in = (*(*cycle).old_cycle).log;
        ngx::log::log_error(Level::Emerg as ngx_uint_t, shown_in, 0, error.to_string().as_bytes());
        NGX_ERROR as ngx_int_t
    }
}

//! A zone's memory, from one configuration or binary to the next.

use std::cell::{Cell, OnceCell};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use ngx::ffi::*;
use store::{Region, Zone, ZoneError};

use super::log::log_to;
use super::module::module;
use super::{Conf, Level, OutOfMemory, now};

/// One of nginx's shared memory zones, in one configuration.
#[derive(Default)]
pub struct SharedZone {
    name: String,
    /// The zone of that name before the reload or the binary upgrade.
    predecessor: Cell<Option<Rc<Zone>>>,
    zone: OnceCell<Rc<Zone>>,
}

impl SharedZone {
    /// `None` until nginx has mapped the memory, which it does after reading the configuration.
    pub fn get(&self) -> Option<&Rc<Zone>> {
        self.zone.get()
    }
}

impl Conf {
    /// Asks nginx for the zones, given by name and size. The configuration must keep them.
    pub fn add_zones<'a>(
        &self,
        wanted: impl Iterator<Item = (&'a str, usize)>,
    ) -> Result<Vec<Rc<SharedZone>>, OutOfMemory> {
        let mut previous = self.previous_zones();
        let add = |(name, size): (&str, usize)| {
            let at = previous.iter().position(|(previous, _)| previous == name);
            let predecessor = Cell::new(at.map(|at| previous.swap_remove(at).1));
            let shared = Rc::new(SharedZone { name: name.into(), predecessor, ..<_>::default() });
            // All modules' zones share one set of names.
            let mut name = self.keep(&format!("throttle:{name}"))?;
            // SAFETY: the name is in the configuration's pool. nginx returns null, or a zone
            // for us to fill in.
            let zone = unsafe { ngx_shared_memory_add(self.0, &mut name, size, tag()).as_mut() };
            let zone = zone.ok_or(OutOfMemory)?;
            zone.init = Some(init);
            zone.data = Rc::as_ptr(&shared).cast_mut().cast();
            Ok(shared)
        };
        wanted.map(add).collect()
    }

    fn previous_zones(&self) -> Vec<(String, Rc<Zone>)> {
        let mut zones = Vec::new();
        // SAFETY: the running cycle outlives the reading of the next, and the data of a zone
        // with our tag is a `SharedZone` that its configuration keeps.
        unsafe {
            let old = &*(*self.raw().cycle).old_cycle;
            if old.conf_ctx.is_null() {
                return if ngx_inherited == 0 { zones } else { self.inherited_zones() };
            }
            let mut part = Some(&old.shared_memory.part);
            while let Some(ngx_list_part_t { elts, nelts, next }) = part {
                let all = (0..*nelts).map(|at| &*elts.cast::<ngx_shm_zone_t>().add(at));
                for ours in all.filter(|zone| zone.tag == tag()) {
                    let shared = &*ours.data.cast::<SharedZone>();
                    zones.extend(shared.get().map(|zone| (shared.name.clone(), zone.clone())));
                }
                part = next.as_ref();
            }
        }
        zones
    }

    /// # Safety
    /// This is the process's first configuration, so it has made no zone of its own.
    unsafe fn inherited_zones(&self) -> Vec<(String, Rc<Zone>)> {
        let warn = |what: &str, error: ZoneError| {
            // SAFETY: the parser has a log.
            unsafe {
                log_to(self.raw().log, Level::Warn, format_args!("{what} starts afresh: {error}"))
            }
        };
        // SAFETY: by the caller's promise.
        let regions = unsafe { Region::inherited() };
        let regions = regions.map_err(|error| warn("every zone", error.into())).unwrap_or_default();
        let open = |(name, region)| match Zone::open(region) {
            Ok(zone) => Some((name, Rc::new(zone))),
            Err(error) => {
                warn(&format!("zone \"{name}\""), error);
                None
            }
        };
        regions.into_iter().filter_map(open).collect()
    }
}

fn tag() -> *mut c_void {
    ptr::from_ref(module()).cast_mut().cast()
}

/// Runs in the master while old workers are live, and is not undone if the reload fails.
/// So it only ever writes to fresh memory.
unsafe extern "C" fn init(zone: *mut ngx_shm_zone_t, same_memory: *mut c_void) -> ngx_int_t {
    // SAFETY: nginx passes a zone that `add_zones` filled in.
    let (shm, shared) = unsafe { (&(*zone).shm, &*(*zone).data.cast::<SharedZone>()) };
    let attached = match shared.predecessor.take() {
        Some(old) if !same_memory.is_null() => Ok(old),
        // SAFETY: nginx has just mapped this memory.
        old => unsafe { lay_out(&shared.name, shm, old.as_deref()) }.map(Rc::new),
    };
    match attached {
        Ok(zone) => {
            shared.zone.get_or_init(|| zone);
            NGX_OK as ngx_int_t
        }
        Err(error) => {
            let message = format_args!("cannot set up zone \"{}\": {error}", shared.name);
            // SAFETY: nginx gives each zone the cycle's log.
            unsafe { log_to(shm.log, Level::Emerg, message) };
            NGX_ERROR as ngx_int_t
        }
    }
}

/// # Safety
/// `shm` is fresh, and nginx keeps it mapped while a configuration that uses it runs.
unsafe fn lay_out(name: &str, shm: &ngx_shm_t, old: Option<&Zone>) -> Result<Zone, ZoneError> {
    // SAFETY: the first page stays nginx's, since the master reads a slab pool's mutex there
    // whenever a worker dies. Nothing uses the pool's other pages.
    let region = unsafe {
        let len = shm.size.checked_sub(ngx_pagesize).ok_or(ZoneError::Size)?;
        let start = NonNull::new(shm.addr.add(ngx_pagesize)).ok_or(ZoneError::Size)?;
        Region::replacing(name, start, len)?
    };
    match old {
        Some(old) => Zone::succeed(region, old, now()),
        None => Zone::create(region, now()),
    }
}

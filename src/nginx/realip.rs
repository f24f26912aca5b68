//! Reads the proxies that `set_real_ip_from` names.
//!
//! The realip module's block configuration is private to it. From nginx 1.22 to 1.31 it starts
//! with a pointer to an array of `ngx_cidr_t`, which is null in a block that trusts nobody.

use std::ffi::{CStr, c_void};
use std::iter;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use ngx::core::NGX_CONF_OK;
use ngx::ffi::*;
use ngx::http::HttpModuleConfExt;

use super::{Conf, OutOfMemory};
use crate::config::ConfigError;

const DIRECTIVE: &str = "set_real_ip_from";

/// The range that the layout check has realip parse.
const PROBE: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 0)), 24);

/// Holds all that realip allocates for the probe, many times over.
const PROBE_POOL_SIZE: usize = 4096;

impl Conf {
    fn realip_module(&self) -> Option<&ngx_module_t> {
        // SAFETY: the parser has a cycle, which lists `modules_n` named modules.
        unsafe {
            let cycle = &*self.raw().cycle;
            let mut modules = (0..cycle.modules_n).map(|at| &**cycle.modules.add(at));
            modules.find(|module| CStr::from_ptr(module.name) == c"ngx_http_realip_module")
        }
    }

    /// Returns the ranges that the current block trusts, or none if nginx has no realip module.
    /// [`Conf::check_realip_layout`] must have passed.
    pub fn trusted_ranges(&self) -> Vec<IpNet> {
        let Some(module) = self.realip_module() else { return Vec::new() };
        // SAFETY: each block has a configuration for each module, and the check has shown that
        // realip's starts with null or with a pointer to such an array.
        unsafe {
            let block = self.raw().http_location_conf_unchecked::<*const ngx_array_t>(module);
            block.and_then(|it| it.read().as_ref()).map(|it| ranges_in(it)).unwrap_or_default()
        }
    }

    /// Refuses an nginx whose realip module keeps its ranges in another way. It has the module
    /// parse a directive into a scratch block, and looks for the range there.
    pub(super) fn check_realip_layout(&self) -> Result<(), ConfigError> {
        let Some(module) = self.realip_module() else { return Ok(()) };
        let mut words = [self.keep(DIRECTIVE)?, self.keep(&PROBE.to_string())?];
        // SAFETY: the scratch parser is a copy of the running one, with a pool and words of its
        // own that outlive the probe. Nothing refers to the pool afterwards.
        let found = unsafe {
            let pool = ngx_create_pool(PROBE_POOL_SIZE, self.raw().log);
            if pool.is_null() {
                return Err(OutOfMemory.into());
            }
            let (elts, nelts) = (words.as_mut_ptr().cast(), words.len());
            let mut args =
                ngx_array_t { elts, nelts, size: size_of::<ngx_str_t>(), nalloc: nelts, pool };
            let found = probe(module, &mut ngx_conf_t { pool, args: &raw mut args, ..*self.raw() });
            ngx_destroy_pool(pool);
            found
        };
        if found == Some(vec![PROBE]) {
            return Ok(());
        }
        Err(ConfigError::plain(format!(
            "cannot read \"{DIRECTIVE}\" to keep bans off trusted proxies, \
             expected the realip module of nginx 1.22 to 1.31"
        )))
    }
}

/// Runs realip's directive on a new block, and returns the ranges found at the block's start.
///
/// # Safety
/// `module` is an HTTP module. `parser` has the directive's words, and a fresh pool of
/// [`PROBE_POOL_SIZE`] bytes.
unsafe fn probe(module: &ngx_module_t, parser: &mut ngx_conf_t) -> Option<Vec<IpNet>> {
    let pool = parser.pool.addr();
    let is_in_pool = |start: *const c_void, size: usize| {
        (pool..=pool + PROBE_POOL_SIZE - size).contains(&start.addr())
            && start.addr().is_multiple_of(align_of::<usize>())
    };
    // SAFETY: a module's commands end with an empty name, and its callbacks are called as nginx
    // calls them. A pointer from the private block is followed only if it leads into the pool.
    unsafe {
        let commands = iter::successors(module.commands.as_mut().map(std::ptr::from_mut), |it| {
            Some(it.wrapping_add(1))
        });
        let command = commands
            .take_while(|it| (**it).name.len != 0)
            .find(|it| (**it).name.as_bytes() == DIRECTIVE.as_bytes())?;
        let block = module.ctx.cast::<ngx_http_module_t>().as_ref()?.create_loc_conf?(parser);
        let first_field = block.cast::<*const ngx_array_t>();
        if !is_in_pool(block, size_of::<usize>())
            || !first_field.read().is_null()
            || (*command).set?(parser, command, block) != NGX_CONF_OK
            || !is_in_pool(first_field.read().cast(), size_of::<ngx_array_t>())
        {
            return None;
        }
        let array = &*first_field.read();
        let size = size_of::<ngx_cidr_t>();
        (array.nelts == 1 && array.size == size && is_in_pool(array.elts, size))
            .then(|| ranges_in(array))
    }
}

/// Converts nginx's ranges, leaving out `unix:`.
///
/// # Safety
/// `array` holds `ngx_cidr_t` values.
unsafe fn ranges_in(array: &ngx_array_t) -> Vec<IpNet> {
    let convert = |cidr: &ngx_cidr_t| {
        // SAFETY: the family says which member of the union is set. The IPv6 member, which some
        // builds lack, is an address and a mask of 16 bytes each.
        let [address, mask]: [IpAddr; 2] = unsafe {
            let union = &raw const cidr.u;
            match cidr.family as i32 {
                libc::AF_INET => union.cast::<[[u8; 4]; 2]>().read().map(IpAddr::from),
                libc::AF_INET6 => union.cast::<[[u8; 16]; 2]>().read().map(IpAddr::from),
                _ => return None,
            }
        };
        IpNet::with_netmask(address, mask).ok()
    };
    // SAFETY: by the caller's promise.
    unsafe { array.as_slice() }.iter().filter_map(convert).collect()
}

//! The module as nginx sees it: its directives and the callbacks of its life.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ngx::core::{NGX_CONF_ERROR, NGX_CONF_OK, Pool};
use ngx::ffi::*;
use ngx::http::HttpModuleConfExt;
use store::Pages;

use super::phases::Handler;
use super::{Conf, Level, OutOfMemory, Request, background, log};
use crate::config::{self, Block, Config, ConfigError, DIRECTIVES, Stage};
use crate::request::listen_for_turns;

ngx::ngx_modules!(ngx_http_throttle_module);

#[allow(non_upper_case_globals)]
#[unsafe(no_mangle)]
static mut ngx_http_throttle_module: ngx_module_t = ngx_module_t {
    ctx: (&raw const CALLBACKS).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: NGX_HTTP_MODULE as ngx_uint_t,
    init_module: Some(init_module),
    init_process: Some(init_process),
    exit_process: Some(exit_process),
    ..ngx_module_t::default()
};

static CALLBACKS: ngx_http_module_t = ngx_http_module_t {
    preconfiguration: Some(preconfiguration),
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create::<Main>),
    init_main_conf: Some(init_main_conf),
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: Some(create::<Block>),
    merge_loc_conf: Some(merge_loc_conf),
};

/// The blocks in which a directive may stand.
#[derive(Clone, Copy)]
pub enum Context {
    Http = NGX_HTTP_MAIN_CONF as isize,
    Location = NGX_HTTP_LOC_CONF as isize,
    Anywhere = (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF) as isize,
}

/// Each takes any number of words, so that the complaint about them is ours and says more.
#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static mut COMMANDS: [ngx_command_t; DIRECTIVES.len() + 1] = {
    let mut commands = [const { ngx_command_t::empty() }; _];
    let mut index = 0;
    while index < DIRECTIVES.len() {
        let directive = &DIRECTIVES[index];
        commands[index] = ngx_command_t {
            name: ngx_str_t {
                len: directive.name.count_bytes(),
                data: directive.name.as_ptr().cast_mut().cast(),
            },
            type_: directive.context as ngx_uint_t | NGX_CONF_ANY as ngx_uint_t,
            set: Some(read_directive),
            conf: NGX_HTTP_LOC_CONF_OFFSET,
            offset: index,
            post: ptr::null_mut(),
        };
        index += 1;
    }
    commands
};

#[derive(Default)]
pub(super) struct Main {
    pub config: Config,
    pub realip: Option<Handler>,
    /// Every merged block. They are in the same pool as this.
    blocks: Vec<*mut Block>,
    /// Whether a refusal can lead to an `error_page`.
    has_error_pages: bool,
    pub learns: bool,
    pub next_header_filter: ngx_http_output_header_filter_pt,
    pub next_request_body_filter: ngx_http_request_body_filter_pt,
    pub next_body_filter: ngx_http_output_body_filter_pt,
    pub cycle: Option<*mut ngx_cycle_t>,
    /// The zones that nginx has mapped anew, by name.
    pub fresh: Vec<(String, Pages)>,
}

/// The module's `ctx_index`, which reloads keep. An exported static is one more pointer away.
static INDEX: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub(super) fn index() -> usize {
    INDEX.load(Relaxed)
}

pub(super) fn module() -> &'static ngx_module_t {
    let module = &raw const ngx_http_throttle_module;
    // SAFETY: nginx writes it only while loading modules, when none of our code runs.
    unsafe { &*module }
}

pub(super) fn config_of<'r>(request: Request<'r>) -> &'r Main {
    // SAFETY: `create` put a `Main` at our index, and it outlives its requests.
    unsafe { &*(*(*request.raw()).main_conf.add(index())).cast() }
}

unsafe extern "C" fn create<T: Default>(cf: *mut ngx_conf_t) -> *mut c_void {
    const { assert!(align_of::<T>() <= NGX_ALIGNMENT) };
    // SAFETY: nginx passes its parser. The pool drops the value with the configuration.
    unsafe { Pool::from_ngx_pool((*cf).pool) }.allocate(T::default()).cast()
}

/// Runs one step of configuring, and reports its error.
///
/// # Safety
/// `cf` is the argument of the running callback, which holds no reference to our `Main`.
unsafe fn configure(
    cf: *mut ngx_conf_t,
    step: impl FnOnce(&Conf, &mut Main) -> Result<(), ConfigError>,
) -> bool {
    // SAFETY: by the caller's promise, and `create` put a `Main` at our index.
    let (conf, main) = unsafe {
        (Conf::new(cf), (*cf).http_main_conf_unchecked(module()).map(|mut main| main.as_mut()))
    };
    let Err(error) = main.ok_or(OutOfMemory.into()).and_then(|main| step(&conf, main)) else {
        return true;
    };
    let line = error.at(&conf.origin()).to_string();
    // SAFETY: the parser has a log.
    unsafe { ngx::log::log_error(Level::Emerg as ngx_uint_t, conf.raw().log, 0, line.as_bytes()) };
    false
}

fn conf_result(ok: bool) -> *mut c_char {
    if ok { NGX_CONF_OK } else { NGX_CONF_ERROR }
}

fn status(ok: bool) -> ngx_int_t {
    if ok { NGX_OK as ngx_int_t } else { NGX_ERROR as ngx_int_t }
}

unsafe extern "C" fn preconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx passes its parser.
    status(unsafe { configure(cf, |conf, _| Ok(conf.add_variables()?)) })
}

unsafe extern "C" fn read_directive(
    cf: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    block: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes its parser, one of `COMMANDS`, and the `Block` that it stands in.
    conf_result(unsafe {
        let Some(directive) = DIRECTIVES.get((*command).offset) else { return NGX_CONF_ERROR };
        let block = &mut *block.cast();
        configure(cf, |conf, main| {
            config::read(directive, &conf.words(), conf, &mut main.config, block)
        })
    })
}

/// nginx merges every block but `http` itself, which comes here first.
unsafe extern "C" fn init_main_conf(cf: *mut ngx_conf_t, _: *mut c_void) -> *mut c_char {
    // SAFETY: nginx passes its parser, which stands in the `http` block.
    conf_result(unsafe {
        let http = (*cf).http_location_conf_unchecked::<Block>(module());
        configure(cf, |conf, main| {
            conf.check_layouts()?;
            conf.prepare_late_filter()?;
            main.config.close(conf, http.ok_or(OutOfMemory)?.as_mut())?;
            if !main.config.lists.is_empty() {
                conf.check_realip_layout()?;
            }
            main.config.note_trusted_ranges(conf);
            Ok(())
        })
    })
}

unsafe extern "C" fn merge_loc_conf(
    cf: *mut ngx_conf_t,
    outer: *mut c_void,
    inner: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes its parser and two different `Block`s.
    conf_result(unsafe {
        let (outer, inner) = (&*outer.cast::<Block>(), &mut *inner.cast::<Block>());
        configure(cf, |conf, main| {
            main.config.merge(conf, outer, inner)?;
            main.config.note_trusted_ranges(conf);
            if !inner.plan.all.is_empty() {
                conf.guard_returns();
            }
            conf.merge_api(outer.api.as_ref(), &mut inner.api);
            main.has_error_pages |=
                inner.plan.all.scopes().any(|it| conf.has_error_page(it.status));
            main.blocks.push(inner);
            Ok(())
        })
    })
}

unsafe extern "C" fn postconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
    let finish = |conf: &Conf, main: &mut Main| {
        main.config.finish(conf)?;
        main.learns = main.config.learns();
        if main.has_error_pages || main.learns {
            main.next_header_filter = conf.install_header_filter();
        }
        if main.config.paces() {
            main.next_body_filter = conf.install_body_filter();
        }
        if main.learns {
            main.next_request_body_filter = conf.install_trial_hooks()?;
        }
        if main.config.settles() {
            conf.install_ending()?;
        }
        conf.add_zones(main)?;
        conf.check_realip()?;
        main.realip = conf.realip_handler();
        let mut used = Stage::ALL.into_iter().filter(|stage| main.config.uses(*stage));
        Ok(used.try_for_each(|stage| conf.install(stage))?)
    };
    // SAFETY: nginx passes its parser.
    status(unsafe { configure(cf, finish) })
}

/// # Safety
/// `cycle` is fully configured.
unsafe fn main_in<'a>(cycle: *mut ngx_cycle_t) -> Option<&'a Main> {
    // SAFETY: `create` put a `Main` at our index, if there is an `http` block.
    unsafe { Some((*cycle).http_main_conf_unchecked(module())?.as_ref()) }
}

/// The configuration has been accepted, and its zones are mapped.
unsafe extern "C" fn init_module(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    INDEX.store(module().ctx_index, Relaxed);
    // SAFETY: nginx passes the new cycle, whose blocks no request refers to yet.
    unsafe {
        if let Some(main) = main_in(cycle) {
            main.config.attach();
            main.blocks.iter().for_each(|block| (**block).plan.attach());
        }
        status(super::variables::add_prefix(cycle).is_ok())
    }
}

/// nginx unloads modules as a process exits, while our threads still run. The master must be able
/// to unload it, since only that makes nginx forget the module's numbers.
fn stay_loaded() {
    // SAFETY: `dladdr` fills in the name of the object that we are in, which is loaded already.
    // If that is nginx itself, `dlopen` fails, and nothing was needed.
    unsafe {
        let mut found = std::mem::zeroed();
        if libc::dladdr(stay_loaded as *const c_void, &raw mut found) != 0 {
            libc::dlopen(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
    }
}

unsafe extern "C" fn init_process(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx passes the running cycle, and has said what kind of process this is.
    let (main, kind, number) = unsafe { (main_in(cycle), ngx_process as u32, ngx_worker) };
    let prepare = |Main { config, .. }: &Main| {
        stay_loaded();
        // The cache's helpers come here too.
        let serves = matches!(kind, NGX_PROCESS_WORKER | NGX_PROCESS_SINGLE);
        config.join(serves)?;
        config.zones_with_queues().filter(|_| serves).try_for_each(listen_for_turns)?;
        if serves && config.needs_threads() {
            background::start(config, number == 0)
        } else {
            Ok(())
        }
    };
    let prepared = main.map_or(Ok(()), prepare);
    status(
        prepared.map_err(|error| log(Level::Emerg, format_args!("cannot start: {error}"))).is_ok(),
    )
}

unsafe extern "C" fn exit_process(_: *mut ngx_cycle_t) {
    background::stop();
}

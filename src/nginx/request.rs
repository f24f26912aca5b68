//! A request.

use std::cell::Cell;
use std::ffi::c_void;
use std::fmt::Arguments;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::ptr::NonNull;

use ngx::ffi::*;
use store::{ProxyDetector, client_address};

use super::Level;
use super::log::log_to;
use super::module::{config_of, index};
use crate::config::{Block, Plan};
use crate::request::Newest;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("out of memory")]
pub struct OutOfMemory;

/// Where each request keeps its record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot(pub(super) ngx_uint_t);

/// Its memory and its configuration both last for `'r`. The lifetime is invariant, so that
/// nothing shorter-lived can be put in the request's record.
#[derive(Clone, Copy)]
pub struct Request<'r>(*mut ngx_http_request_t, PhantomData<*mut &'r ()>);

impl<'r> Request<'r> {
    /// # Safety
    /// `r` is live for `'r`, on the event loop's thread.
    #[inline(always)]
    pub(super) unsafe fn new(r: *mut ngx_http_request_t) -> Self {
        Self(r, PhantomData)
    }

    #[inline(always)]
    pub(super) fn raw(self) -> *mut ngx_http_request_t {
        self.0
    }

    /// Never held across a call into nginx, which may change the request.
    #[inline(always)]
    pub(super) fn fields(&self) -> &ngx_http_request_t {
        // SAFETY: live, as promised to `new`.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn is_subrequest(self) -> bool {
        self.fields().main != self.0
    }

    /// The block that the request is in now.
    #[inline(always)]
    pub(super) fn block(self) -> &'r Block {
        // SAFETY: every block has our configuration at our index, and it outlives its requests.
        unsafe { &*(*self.fields().loc_conf.add(index())).cast() }
    }

    #[inline(always)]
    pub fn plan(self) -> &'r Plan {
        &self.block().plan
    }

    /// The client's address: the peer's, or the one that realip put in its place, in the form of
    /// [`client_address`]. A Unix socket has none.
    #[inline(always)]
    pub fn client(self) -> Option<IpAddr> {
        // SAFETY: a request has a connection, whose address is of the type its family names.
        unsafe {
            let address = (*self.fields().connection).sockaddr;
            match i32::from((*address).sa_family) {
                libc::AF_INET => {
                    let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                    Some(address.sin_addr.s_addr.to_ne_bytes().into())
                }
                libc::AF_INET6 => {
                    let address = address.cast::<libc::sockaddr_in6>().read_unaligned();
                    Some(client_address(address.sin6_addr.s6_addr.into()))
                }
                _ => None,
            }
        }
    }

    pub fn forwarded_for(self) -> Option<&'r [u8]> {
        self.header("X-Forwarded-For")
    }

    pub fn proxy_detector(self) -> Option<&'r ProxyDetector> {
        config_of(self).config.proxy_detector.get()
    }

    /// The request's record, which subrequests share and redirects keep.
    #[inline(always)]
    pub fn record(self, slot: Slot) -> &'r Cell<Newest<'r>> {
        const { assert!(size_of::<Newest>() <= size_of::<ngx_http_variable_value_t>()) };
        // SAFETY: the slot is that of a variable that is never evaluated, so its bytes are
        // ours. They start as zeros, which is `Newest::Nothing`.
        unsafe { &*self.fields().variables.add(slot.0).cast() }
    }

    /// Moves a value into the request's pool, which will not drop it.
    #[inline(always)]
    pub fn keep<T: Copy>(self, value: T) -> Result<&'r T, OutOfMemory> {
        let place = self.allocate()?;
        // SAFETY: the memory is ours, and lasts as long as the request.
        unsafe {
            place.write(value);
            Ok(place.as_ref())
        }
    }

    /// Moves a value into the request's pool, which drops it when the request ends: newest first,
    /// and before any memory is freed. On failure it is dropped at once.
    #[inline(always)]
    pub fn own<T: 'r>(self, value: T) -> Result<&'r T, OutOfMemory> {
        unsafe extern "C" fn drop_value<T>(value: *mut c_void) {
            // SAFETY: the pool calls this once, with the value that was written for it.
            unsafe { value.cast::<T>().drop_in_place() }
        }

        let cleanup = self.allocate::<(ngx_pool_cleanup_t, T)>()?.as_ptr();
        // SAFETY: the memory is ours and lasts as long as the pool, whose cleanups are a list.
        unsafe {
            let (pool, place) = (self.fields().pool, &raw mut (*cleanup).1);
            let link = ngx_pool_cleanup_t {
                handler: Some(drop_value::<T>),
                data: place.cast(),
                next: (*pool).cleanup,
            };
            cleanup.write((link, value));
            (*pool).cleanup = &raw mut (*cleanup).0;
            Ok(&*place)
        }
    }

    #[inline(always)]
    fn allocate<T>(self) -> Result<NonNull<T>, OutOfMemory> {
        const { assert!(align_of::<T>() <= NGX_ALIGNMENT) };
        // SAFETY: the pool is the live request's. The first branch is `ngx_palloc`'s own first
        // try, without the call.
        unsafe {
            let pool = self.fields().pool;
            let block = &mut (*(*pool).current).d;
            let mut place =
                block.last.map_addr(|last| (last + NGX_ALIGNMENT - 1) & !(NGX_ALIGNMENT - 1));
            if place.addr() + size_of::<T>() <= block.end.addr() {
                block.last = place.add(size_of::<T>());
            } else {
                place = ngx_palloc(pool, size_of::<T>()).cast();
            }
            NonNull::new(place.cast()).ok_or(OutOfMemory)
        }
    }

    pub(super) fn keep_text(self, text: &[u8]) -> Result<ngx_str_t, OutOfMemory> {
        // SAFETY: the pool is the live request's.
        unsafe { ngx_str_t::from_bytes(self.fields().pool, text) }.ok_or(OutOfMemory)
    }

    /// Whether a regular expression has matched, so that `$1` means something.
    #[inline(always)]
    pub fn has_captures(self) -> bool {
        #[cfg(ngx_feature = "pcre")]
        return self.fields().ncaptures != 0;
        #[cfg(not(ngx_feature = "pcre"))]
        false
    }

    /// A `map` that a rule reads may run a regular expression, and must not change `$1`.
    #[inline(always)]
    pub fn keeping_captures<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(ngx_feature = "pcre")]
        let saved = self.has_captures().then(|| {
            let r = self.fields();
            let saved = (r.ncaptures, r.captures, r.captures_data, r.realloc_captures());
            // SAFETY: live. With this flag, the next match leaves the present array alone.
            unsafe { (*self.0).set_realloc_captures(1) };
            saved
        });
        let result = work();
        #[cfg(ngx_feature = "pcre")]
        if let Some((count, captures, data, shared)) = saved {
            // SAFETY: live, and the array is in its pool.
            let r = unsafe { &mut *self.0 };
            (r.ncaptures, r.captures, r.captures_data) = (count, captures, data);
            r.set_realloc_captures(shared);
        }
        result
    }

    /// Whether nginx is serving an `error_page` that will keep an error status.
    pub fn is_showing_error(self) -> bool {
        self.fields().err_status >= NGX_HTTP_BAD_REQUEST as ngx_uint_t
    }

    /// Whether the client went away, or was dropped, before it had the whole response.
    pub fn was_cut_short(self) -> bool {
        // SAFETY: a request has a connection.
        let (r, connection) = (self.fields(), unsafe { &*self.fields().connection });
        let length = r.headers_out.content_length_n;
        let is_whole = r.header_sent() != 0
            && length >= 0
            && connection.sent >= r.header_size as off_t + length;
        r.headers_out.status == NGX_HTTP_CLIENT_CLOSED_REQUEST as ngx_uint_t
            || (connection.error() != 0 || connection.timedout() != 0) && !is_whole
    }

    /// nginx follows one `error_page` for a request. This grants another.
    pub fn allow_error_page(self) {
        // SAFETY: live, and nothing else refers to its fields during this call.
        unsafe { (*self.0).set_error_page(0) }
    }

    /// nginx adds the client, the server and the request line.
    pub fn log(self, level: Level, message: Arguments<'_>) {
        // SAFETY: a request has a connection, which has a log.
        unsafe { log_to((*self.fields().connection).log, level, message) }
    }
}

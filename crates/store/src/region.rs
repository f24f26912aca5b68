//! Memory that processes share, and the roll of those that use it. All of the crate's
//! unsafe code is here.
//!
//! The memory belongs to an anonymous file. Its descriptor outlives `exec`, which hands a
//! zone to a new binary, and the kernel's locks on it tell who is alive, with no pid that
//! could be reused.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::{fs, io, slice};

use rustix::fs::{MemfdFlags, fstat, ftruncate, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::bucket::Bucket;
use crate::lock::{Roll, Ticket};
use crate::zone::Header;

const FILE_PREFIX: &str = "throttle:";

/// # Safety
/// The type holds only atomic integers, so any bits are valid and any process may write them.
pub(crate) unsafe trait Shared {}

// SAFETY: its fields are atomic integers, and structs of them.
unsafe impl Shared for Bucket {}
// SAFETY: as above.
unsafe impl Shared for Header {}

#[derive(Debug)]
pub struct Region {
    file: OwnedFd,
    start: NonNull<u8>,
    len: usize,
    unmap_on_drop: bool,
}

// SAFETY: the memory is only ever seen as `Shared` types.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// `len` bytes of zeros, shared with the processes forked from now on.
    pub fn new(name: &str, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address.
        unsafe { Self::map(new_file(name, len)?, None, len) }
    }

    /// As [`Region::new`], in place of the pages of a mapping that the caller goes on owning.
    ///
    /// # Safety
    /// `start` is page-aligned. The `len` bytes there are used by nothing else, and stay
    /// mapped for as long as the region is used.
    pub unsafe fn replacing(name: &str, start: NonNull<u8>, len: usize) -> io::Result<Self> {
        // SAFETY: the caller gives up these pages.
        unsafe { Self::map(new_file(name, len)?, Some(start), len) }
    }

    /// The regions that the process had before its `exec`, by name.
    ///
    /// # Safety
    /// No `Region` exists in this process yet, so nothing owns their descriptors.
    pub unsafe fn inherited() -> io::Result<Vec<(String, Self)>> {
        let mut regions = Vec::new();
        for entry in fs::read_dir("/proc/self/fd")?.collect::<io::Result<Vec<_>>>()? {
            let target = fs::read_link(entry.path()).unwrap_or_default();
            let name = target.to_str().and_then(|link| link.strip_prefix("/memfd:"));
            let name = name.and_then(|name| name.strip_prefix(FILE_PREFIX)?.split(' ').next());
            if let (Some(name), Ok(fd)) = (name, entry.file_name().to_string_lossy().parse()) {
                // SAFETY: the descriptor is open, and by the caller's promise has no owner.
                let file = unsafe { OwnedFd::from_raw_fd(fd) };
                let len = fstat(&file)?.st_size as usize;
                // SAFETY: the kernel chooses the address.
                regions.push((name.to_owned(), unsafe { Self::map(file, None, len) }?));
            }
        }
        Ok(regions)
    }

    /// # Safety
    /// As [`Region::replacing`], if `at` is given.
    unsafe fn map(file: OwnedFd, at: Option<NonNull<u8>>, len: usize) -> io::Result<Self> {
        let (address, flags) = match at {
            Some(start) => (start.as_ptr(), MapFlags::SHARED | MapFlags::FIXED),
            None => (ptr::null_mut(), MapFlags::SHARED),
        };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping replaces nothing but what the caller gave up.
        let start = unsafe { mmap(address.cast(), len, access, flags, &file, 0) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { file, start, len, unmap_on_drop: at.is_none() })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Keeps the programs that this process runs from inheriting the region.
    pub(crate) fn close_on_exec(&self) -> io::Result<()> {
        Ok(fcntl_setfd(&self.file, FdFlags::CLOEXEC)?)
    }

    /// Shows `ticket` as alive until this process ends. A child does not inherit that.
    pub(crate) fn enrol(&self, ticket: Ticket) -> io::Result<()> {
        self.lock_byte(libc::F_SETLK, ticket).map(drop)
    }

    fn lock_byte(&self, command: i32, ticket: Ticket) -> io::Result<libc::flock> {
        let mut lock = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: ticket.get() as _,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        }
    }
}

/// A region, seen as a header and the items that fit behind it.
#[derive(Debug)]
pub(crate) struct View<H, T> {
    pub(crate) region: Region,
    count: usize,
    types: PhantomData<fn() -> (H, T)>,
}

impl<H: Shared, T: Shared> View<H, T> {
    pub(crate) fn new(region: Region) -> Self {
        const { assert!(size_of::<H>() <= 4096 && size_of::<H>().is_multiple_of(align_of::<T>())) };
        let count = region.len.saturating_sub(size_of::<H>()) / size_of::<T>();
        Self { region, count, types: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &H {
        // SAFETY: a mapping is at least one aligned page, which holds a `Shared` header.
        unsafe { self.region.start.cast().as_ref() }
    }

    #[inline(always)]
    pub(crate) fn items(&self) -> &[T] {
        // SAFETY: `count` aligned `Shared` items fit behind the header.
        unsafe {
            slice::from_raw_parts(self.region.start.add(size_of::<H>()).cast().as_ptr(), self.count)
        }
    }
}

impl Roll for Region {
    fn is_alive(&self, ticket: Ticket) -> bool {
        // Unlike F_GETLK, this also sees the tickets of this process's other threads.
        let holder = self.lock_byte(libc::F_OFD_GETLK, ticket);
        !holder.is_ok_and(|lock| i32::from(lock.l_type) == libc::F_UNLCK)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.unmap_on_drop {
            // SAFETY: the mapping is this region's own, and every view borrows the region.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}

fn new_file(name: &str, len: usize) -> io::Result<OwnedFd> {
    let file = memfd_create(format!("{FILE_PREFIX}{name}"), MemfdFlags::empty())?;
    ftruncate(&file, len as u64)?;
    Ok(file)
}

/// Starts to fetch all of `item` into the cache.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    for line in 0..size_of::<T>().div_ceil(64) {
        let address = ptr::from_ref(item).cast::<i8>().wrapping_add(line * 64);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is a hint that cannot fault, and every x86-64 has it.
        unsafe {
            std::arch::x86_64::_mm_prefetch(address, std::arch::x86_64::_MM_HINT_T0);
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }
}

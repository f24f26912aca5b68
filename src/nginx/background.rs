//! A worker's background thread, and how the event loop hears from it.
//!
//! Only owned values cross between them. An eventfd wakes the loop.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use keeper::{Job, Notice};
use ngx::ffi::*;
use store::ZoneError;

use super::{Level, api, log};
use crate::config::Config;

struct Background {
    jobs: Sender<Job>,
    notices: Receiver<Notice>,
    bell: Arc<File>,
    thread: JoinHandle<()>,
}

thread_local! {
    static BACKGROUND: RefCell<Option<Background>> = const { RefCell::new(None) };
}

pub(super) fn start(config: &Config) -> Result<(), ZoneError> {
    // SAFETY: the call returns -1, or a descriptor that nothing else owns.
    let bell = Arc::new(unsafe {
        match libc::eventfd(0, libc::EFD_NONBLOCK | libc::EFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error().into()),
            fd => File::from_raw_fd(fd),
        }
    });
    listen_to(&bell)?;

    let ((jobs, inbox), (outbox, notices), ringer) = (channel(), channel(), bell.clone());
    let keeper = config.keeper(Box::new(move |notice| {
        let _ = outbox.send(notice);
        let _ = (&*ringer).write(&1u64.to_ne_bytes());
    }))?;
    let thread = without_signals(|| {
        thread::Builder::new().name("throttle".into()).spawn(move || keeper.run(&inbox))
    })?;
    BACKGROUND.set(Some(Background { jobs, notices, bell, thread }));
    Ok(())
}

/// Whether the thread has the job.
pub fn submit(job: Job) -> bool {
    BACKGROUND.with_borrow(|it| it.as_ref().is_some_and(|it| it.jobs.send(job).is_ok()))
}

/// Waits for the thread to save what is left. The event loop has ended.
pub(super) fn stop() {
    if let Some(Background { jobs, notices, thread, .. }) = BACKGROUND.take() {
        drop(jobs);
        let _ = thread.join();
        notices.try_iter().filter(|notice| !matches!(notice, Notice::Reply(..))).for_each(deliver);
    }
}

fn listen_to(bell: &File) -> io::Result<()> {
    // SAFETY: the event modules have been initialised, and the descriptor stays open for as long
    // as the loop runs. nginx returns null, or a connection for us to fill in.
    unsafe {
        let log = (*ngx_cycle).log;
        let connection = ngx_get_connection(bell.as_raw_fd(), log).as_mut();
        let read = connection.ok_or(io::Error::other("too few worker_connections"))?.read;
        (*read).log = log;
        (*read).handler = Some(on_bell);
        // Like the master's channel, it is not a socket left open at exit.
        (*read).set_channel(1);
        (ngx_handle_read_event(read, 0) == NGX_OK as ngx_int_t)
            .then_some(())
            .ok_or_else(io::Error::last_os_error)
    }
}

/// A new thread takes this mask, so nginx's signals keep interrupting the event loop.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}

unsafe extern "C" fn on_bell(_: *mut ngx_event_t) {
    BACKGROUND.with_borrow(|it| it.iter().for_each(|it| _ = (&*it.bell).read(&mut [0; 8])));
    while let Some(notice) = BACKGROUND.with_borrow(|it| it.as_ref()?.notices.try_recv().ok()) {
        deliver(notice);
    }
}

fn deliver(notice: Notice) {
    match notice {
        Notice::Reply(id, reply) => api::complete(id, reply),
        Notice::Error(message) => log(Level::Error, format_args!("{message}")),
        Notice::Warning(message) => log(Level::Warn, format_args!("{message}")),
        Notice::Event(message) => log(Level::Notice, format_args!("{message}")),
    }
}

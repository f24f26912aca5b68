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
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use keeper::{Job, Notice, Notify};
use store::ZoneError;

use super::{Level, api, log, on_readable};
use crate::config::Config;

struct Background {
    jobs: Sender<Job>,
    notices: Receiver<Notice>,
    bell: Arc<File>,
    leaving: Arc<AtomicBool>,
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
    on_readable(bell.as_raw_fd(), on_bell)?;

    let ((jobs, inbox), (outbox, notices), ringer) = (channel(), channel(), bell.clone());
    let notify: Notify = Arc::new(move |notice| {
        let _ = outbox.send(notice);
        let _ = (&*ringer).write(&1u64.to_ne_bytes());
    });
    let (keeper, watcher) = config.background(&notify)?;
    let (leaving, named) =
        (keeper.leaving.clone(), || thread::Builder::new().name("throttle".into()));
    if !watcher.lists.is_empty() {
        without_signals(|| named().spawn(move || watcher.run()))?;
    }
    let thread = without_signals(|| named().spawn(move || keeper.run(&inbox)))?;
    BACKGROUND.set(Some(Background { jobs, notices, bell, leaving, thread }));
    Ok(())
}

/// Whether the thread has the job.
pub fn submit(job: Job) -> bool {
    BACKGROUND.with_borrow(|it| it.as_ref().is_some_and(|it| it.jobs.send(job).is_ok()))
}

/// Waits for the thread to save what is left. The event loop has ended.
pub(super) fn stop() {
    if let Some(Background { jobs, notices, leaving, thread, .. }) = BACKGROUND.take() {
        leaving.store(true, Relaxed);
        drop(jobs);
        let _ = thread.join();
        notices.try_iter().filter(|notice| !matches!(notice, Notice::Reply(..))).for_each(deliver);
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

fn on_bell() {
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

//! A worker's background threads, and how the event loop hears from them.
//!
//! Only owned values cross between them. An eventfd wakes the loop.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use admin::{Job, Notice};
use fleet::{Command, Event};
use limits::Millis;
use store::ZoneError;

use super::{Level, Timer, api, log, now, on_readable};
use crate::config::{Config, Threads};
use crate::request::deliver_answers;

/// A worker that exits waits this long for Redis to take back its leases and slots.
const FAREWELL: Duration = Duration::from_millis(500);

enum Message {
    Admin(Notice),
    Fleet(Event),
}

struct Background {
    jobs: Sender<Job>,
    messages: Receiver<Message>,
    bell: Arc<File>,
    leaving: Arc<AtomicBool>,
    admin: JoinHandle<()>,
    askers: Vec<Line>,
    /// Sends the errands together, at the end of the event loop's turn.
    dispatch: Rc<Timer>,
    next_dispatch: Rc<Cell<Option<Millis>>>,
}

/// To one Redis's asker.
struct Line {
    waiting: Vec<Command>,
    errands: Sender<Vec<Command>>,
    thread: JoinHandle<()>,
}

thread_local! {
    static BACKGROUND: RefCell<Option<Background>> = const { RefCell::new(None) };
}

pub(super) fn start(config: &Config, is_first_worker: bool) -> Result<(), ZoneError> {
    // SAFETY: the call returns -1, or a descriptor that nothing else owns.
    let bell = Arc::new(unsafe {
        match libc::eventfd(0, libc::EFD_NONBLOCK | libc::EFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error().into()),
            fd => File::from_raw_fd(fd),
        }
    });
    on_readable(bell.as_raw_fd(), on_bell)?;

    let ((jobs, inbox), (outbox, messages), ringer) = (channel(), channel(), bell.clone());
    let post = Arc::new(move |message| {
        let _ = outbox.send(message);
        let _ = (&*ringer).write(&1u64.to_ne_bytes());
    });
    let twin = post.clone();
    let notify: admin::Notify = Arc::new(move |notice| post(Message::Admin(notice)));
    let tell: fleet::Notify = Arc::new(move |event| twin(Message::Fleet(event)));
    let Threads { admin, watcher, askers, stewards } =
        config.threads(is_first_worker, &notify, &tell)?;

    watcher.map(|watcher| spawn(move || watcher.run())).transpose()?;
    stewards.into_iter().try_for_each(|steward| spawn(move || steward.run()).map(drop))?;
    let line = |asker: fleet::RedisWorker| {
        let (errands, inbox) = channel();
        Ok(Line { waiting: Vec::new(), errands, thread: spawn(move || asker.run(&inbox))? })
    };
    let askers = askers.into_iter().map(line).collect::<io::Result<_>>()?;
    if is_first_worker {
        let _ = jobs.send(Job::EndOutdatedChanges);
    }
    let (leaving, dispatch) = (admin.leaving.clone(), Timer::new(dispatch));
    let admin = spawn(move || admin.run(&inbox))?;
    BACKGROUND.set(Some(Background {
        jobs,
        messages,
        bell,
        leaving,
        admin,
        askers,
        dispatch,
        next_dispatch: Rc::default(),
    }));
    Ok(())
}

/// Gives an errand to the asker of that Redis.
pub fn send_errand(link: u8, errand: Command) {
    BACKGROUND.with_borrow_mut(|it| {
        let Some(Background { askers, dispatch, .. }) = it else { return };
        if let Some(line) = askers.get_mut(usize::from(link)) {
            line.waiting.push(errand);
        }
        if !dispatch.is_set() {
            dispatch.post();
        }
    });
}

/// It will hold the time at which the errands given so far were sent.
pub fn next_dispatch() -> Rc<Cell<Option<Millis>>> {
    BACKGROUND.with_borrow(|it| {
        it.as_ref().map_or_else(|| Cell::new(Some(0)).into(), |it| it.next_dispatch.clone())
    })
}

fn dispatch() {
    BACKGROUND.with_borrow_mut(|it| {
        let Some(Background { askers, next_dispatch, .. }) = it else { return };
        mem::take(next_dispatch).set(Some(now().steady));
        for line in askers.iter_mut().filter(|line| !line.waiting.is_empty()) {
            let next = Vec::with_capacity(line.waiting.len());
            let _ = line.errands.send(mem::replace(&mut line.waiting, next));
        }
    });
}

/// Whether the thread has the job.
pub fn submit(job: Job) -> bool {
    BACKGROUND.with_borrow(|it| it.as_ref().is_some_and(|it| it.jobs.send(job).is_ok()))
}

/// Waits for the threads to save and give back what is left. The event loop has ended.
pub(super) fn stop() {
    dispatch();
    let Some(Background { jobs, messages, leaving, admin, askers, .. }) = BACKGROUND.take() else {
        return;
    };
    leaving.store(true, Relaxed);
    drop(jobs);
    let (askers, began): (Vec<_>, _) =
        (askers.into_iter().map(|line| line.thread).collect(), Instant::now());
    let _ = admin.join();
    while !askers.iter().all(JoinHandle::is_finished) && began.elapsed() < FAREWELL {
        thread::sleep(Duration::from_millis(1));
    }
    let is_for_request = |it: &Message| {
        matches!(it, Message::Admin(Notice::Reply(..)) | Message::Fleet(Event::Answers(_)))
    };
    messages.try_iter().filter(|message| !is_for_request(message)).for_each(deliver);
}

/// A new thread takes a full mask, so nginx's signals keep interrupting the event loop.
fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = thread::Builder::new().name("throttle".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        thread
    }
}

fn on_bell() {
    // SAFETY: nginx sets the flags as the worker starts. epoll tells of each ring, read or not.
    if unsafe { ngx::ffi::ngx_event_flags } & ngx::ffi::NGX_USE_CLEAR_EVENT as usize == 0 {
        BACKGROUND.with_borrow(|it| it.iter().for_each(|it| _ = (&*it.bell).read(&mut [0; 8])));
    }
    while let Some(message) = BACKGROUND.with_borrow(|it| it.as_ref()?.messages.try_recv().ok()) {
        deliver(message);
    }
}

fn deliver(message: Message) {
    let (level, line) = match message {
        Message::Admin(Notice::Reply(id, reply)) => return api::complete(id, reply),
        Message::Fleet(Event::Answers(answers)) => return deliver_answers(answers),
        // An operator must see a warning too, and nginx's default `error_log` leaves out `warn`.
        Message::Admin(Notice::Error(line) | Notice::Warning(line))
        | Message::Fleet(Event::Error(line) | Event::Warning(line)) => (Level::Error, line),
        Message::Admin(Notice::Event(line)) => (Level::Notice, line),
    };
    log(level, format_args!("{line}"));
}

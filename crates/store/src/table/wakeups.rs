//! How one worker wakes another's waiting requests: a datagram that names keys.
//!
//! A socket with an abstract name needs no file and no common ancestor, so it reaches across
//! reloads and binary upgrades. A wakeup only says to check a queue, so one that is lost or
//! forged costs time and nothing else.
//!
//! The kernel keeps as few as ten datagrams for a socket. The sender keeps those that do not fit
//! and sends them again, so that the receiver need not search its queues for what it has missed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::Relaxed;

use limits::Millis;

use crate::keys::fingerprint::{Fingerprint, KeySpace};
use crate::table::zone::Zone;

const KEYS_PER_DATAGRAM: usize = 256;

/// A worker that reads no datagram for this long is stopped, and its wakeups are dropped.
/// Otherwise it would keep the sender from exiting.
const GIVE_UP_AFTER: Millis = 5000;

/// One worker's socket, and the wakeups that it has yet to deliver.
pub(crate) struct Wakeups {
    socket: UnixDatagram,
    notify: fn(),
    /// Those for this worker itself, which need no datagram.
    own: RefCell<VecDeque<Fingerprint>>,
    /// Those that did not fit, by the worker that they are for.
    backlogs: RefCell<BTreeMap<u32, Backlog>>,
}

#[derive(Default)]
struct Backlog {
    keys: BTreeSet<Fingerprint>,
    /// When retries began to fail.
    stuck_since: Option<Millis>,
}

impl Backlog {
    /// Sends as many wakeups as fit. True if some are left that are worth another try.
    fn send(&mut self, socket: &UnixDatagram, address: &SocketAddr, now: Millis) -> bool {
        while !self.keys.is_empty() {
            let keys: Vec<_> = self.keys.iter().copied().take(KEYS_PER_DATAGRAM).collect();
            let datagram: Vec<_> = keys.iter().flat_map(|key| key.0.to_le_bytes()).collect();
            if let Err(error) = socket.send_to_addr(&datagram, address) {
                let stuck_for = now.saturating_sub(*self.stuck_since.get_or_insert(now));
                return error.kind() == io::ErrorKind::WouldBlock && stuck_for < GIVE_UP_AFTER;
            }
            self.stuck_since = None;
            for key in &keys {
                self.keys.remove(key);
            }
        }
        false
    }
}

impl Zone {
    /// The address of a worker's socket. It cannot be foreseen, so no other program can take it
    /// first.
    fn wakeup_address(&self, worker: u32) -> io::Result<SocketAddr> {
        let instance = self.header().instance.load(Relaxed).to_le_bytes();
        let name = KeySpace::new(self.secret(), &instance, 0).fingerprint(&worker.to_le_bytes());
        SocketAddr::from_abstract_name(format!("ngx-throttle-{:016x}", name.0))
    }

    /// Opens this worker's socket, for an event loop to watch.
    ///
    /// `notify` is called when there is work for [`Self::next_own_wakeup`] or
    /// [`Self::retry_wakeups`]. A key's lock may be held during that call.
    pub fn open_wakeup_socket(&self, notify: fn()) -> io::Result<&UnixDatagram> {
        let socket = UnixDatagram::bind_addr(&self.wakeup_address(self.ticket().get())?)?;
        socket.set_nonblocking(true)?;
        let (own, backlogs) = Default::default();
        Ok(&self.wakeups.get_or_init(|| Wakeups { socket, notify, own, backlogs }).socket)
    }

    /// Tells a worker to check its queue for a key.
    pub(crate) fn wake(&self, worker: u32, key: Fingerprint) {
        let send = |socket: &UnixDatagram| {
            socket.send_to_addr(&key.0.to_le_bytes(), &self.wakeup_address(worker)?)
        };
        let Some(wakeups) = self.wakeups.get() else {
            // A background thread has no socket, and wakes a worker only when a key is reset.
            if let Ok(socket) = UnixDatagram::unbound() {
                let _ = socket.set_nonblocking(true).and_then(|()| send(&socket));
            }
            return;
        };
        if worker == self.ticket().get() {
            wakeups.own.borrow_mut().push_back(key);
            (wakeups.notify)();
        } else if send(&wakeups.socket)
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            wakeups.backlogs.borrow_mut().entry(worker).or_default().keys.insert(key);
            (wakeups.notify)();
        }
    }

    /// Takes a key for which this worker has woken itself.
    pub fn next_own_wakeup(&self) -> Option<Fingerprint> {
        self.wakeups.get()?.own.borrow_mut().pop_front()
    }

    /// Sends the wakeups that found a socket full. True if it should be called again soon.
    pub fn retry_wakeups(&self, now: Millis) -> bool {
        let Some(Wakeups { socket, backlogs, .. }) = self.wakeups.get() else { return false };
        let mut backlogs = backlogs.borrow_mut();
        backlogs.retain(|worker, backlog| {
            self.wakeup_address(*worker).is_ok_and(|address| backlog.send(socket, &address, now))
        });
        !backlogs.is_empty()
    }

    /// Passes each key for which other workers have woken this one to `visit`.
    pub fn receive_wakeups(&self, mut visit: impl FnMut(Fingerprint)) {
        let Some(wakeups) = self.wakeups.get() else { return };
        let mut keys = [[0; 8]; KEYS_PER_DATAGRAM];
        while let Ok(length) = wakeups.socket.recv(keys.as_flattened_mut()) {
            for key in keys.iter().take(length / 8) {
                visit(Fingerprint::untagged(u64::from_le_bytes(*key)));
            }
        }
    }
}

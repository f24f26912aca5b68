//! How one worker wakes another: a datagram that names keys.
//!
//! A socket with an abstract name needs no file and no common ancestor, so it reaches across
//! reloads and binary upgrades. A ring says only "look": one that is lost or forged costs
//! time and nothing else.
//!
//! The kernel keeps as few as ten datagrams for a socket. The sender keeps those that do not fit
//! and sends them again, so that the receiver need not search its queues for what it has missed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::Relaxed;

use limits::Millis;

use crate::{Fingerprint, KeySpace, Zone};

/// The most keys in one datagram.
const KEYS_PER_RING: usize = 256;

/// A worker that takes no ring for this long is stopped, and its rings are dropped. Otherwise it
/// would keep the sender from exiting.
const PATIENCE: Millis = 5000;

pub(crate) struct Bell {
    socket: UnixDatagram,
    nudge: fn(&Zone, Fingerprint),
    retry_soon: fn(),
    /// Rings that did not fit, by the worker that they are for.
    backlogs: RefCell<BTreeMap<u32, Backlog>>,
}

#[derive(Default)]
struct Backlog {
    keys: BTreeSet<Fingerprint>,
    /// When retries began to fail.
    stuck_since: Option<Millis>,
}

impl Backlog {
    /// Sends as many rings as fit. True if some are left that are worth another try.
    fn send(&mut self, socket: &UnixDatagram, address: &SocketAddr, now: Millis) -> bool {
        while !self.keys.is_empty() {
            let keys: Vec<_> = self.keys.iter().copied().take(KEYS_PER_RING).collect();
            let datagram: Vec<_> = keys.iter().flat_map(|key| key.0.to_le_bytes()).collect();
            if let Err(error) = socket.send_to_addr(&datagram, address) {
                let stuck_for = now.saturating_sub(*self.stuck_since.get_or_insert(now));
                return error.kind() == io::ErrorKind::WouldBlock && stuck_for < PATIENCE;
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
    /// The name cannot be foreseen, so no other program can take it first.
    fn bell_of(&self, worker: u32) -> io::Result<SocketAddr> {
        let names =
            KeySpace::new(self.secret(), &self.header().instance.load(Relaxed).to_le_bytes(), 0);
        SocketAddr::from_abstract_name(format!(
            "ngx-throttle-{:016x}",
            names.fingerprint(&worker.to_le_bytes()).0
        ))
    }

    /// Makes this worker's bell, for an event loop to watch.
    ///
    /// When the worker would ring its own bell, `nudge` is called instead. When another's bell is
    /// full, `retry_soon` is called, and should arrange for [`Self::retry_rings`]. A key's lock may
    /// be held during either call.
    pub fn hang_bell(
        &self,
        nudge: fn(&Self, Fingerprint),
        retry_soon: fn(),
    ) -> io::Result<&UnixDatagram> {
        let socket = UnixDatagram::bind_addr(&self.bell_of(self.ticket().get())?)?;
        socket.set_nonblocking(true)?;
        let bell = || Bell { socket, nudge, retry_soon, backlogs: RefCell::default() };
        Ok(&self.bell.get_or_init(bell).socket)
    }

    pub(crate) fn ring(&self, worker: u32, key: Fingerprint) {
        let send = |socket: &UnixDatagram| {
            socket.send_to_addr(&key.0.to_le_bytes(), &self.bell_of(worker)?)
        };
        let Some(bell) = self.bell.get() else {
            // A background thread has no bell, and rings only when a key is reset.
            if let Ok(socket) = UnixDatagram::unbound() {
                let _ = socket.set_nonblocking(true).and_then(|()| send(&socket));
            }
            return;
        };
        if worker == self.ticket().get() {
            (bell.nudge)(self, key);
        } else if send(&bell.socket).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            bell.backlogs.borrow_mut().entry(worker).or_default().keys.insert(key);
            (bell.retry_soon)();
        }
    }

    /// Sends the rings that found a bell full. True if it should be called again soon.
    pub fn retry_rings(&self, now: Millis) -> bool {
        let Some(bell) = self.bell.get() else { return false };
        let mut backlogs = bell.backlogs.borrow_mut();
        backlogs.retain(|worker, backlog| {
            self.bell_of(*worker).is_ok_and(|address| backlog.send(&bell.socket, &address, now))
        });
        !backlogs.is_empty()
    }

    /// Passes each key for which this worker's bell has rung to `visit`.
    pub fn take_rings(&self, mut visit: impl FnMut(Fingerprint)) {
        let Some(bell) = self.bell.get() else { return };
        let mut keys = [[0; 8]; KEYS_PER_RING];
        while let Ok(length) = bell.socket.recv(keys.as_flattened_mut()) {
            for key in keys.iter().take(length / 8) {
                visit(Fingerprint::untagged(u64::from_le_bytes(*key)));
            }
        }
    }
}

//! How one worker wakes another: a datagram that names a key.
//!
//! A socket with an abstract name needs no file and no common ancestor, so it reaches across
//! reloads and binary upgrades. A ring says only "look": one that is lost or forged costs a
//! little time and nothing else.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::Relaxed;

use crate::{Fingerprint, KeySpace, Zone};

pub(crate) struct Bell {
    socket: UnixDatagram,
    nudge: fn(&Zone, Fingerprint),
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

    /// Makes this worker's bell, for an event loop to watch. When it would ring its own,
    /// `nudge` is called instead, with no lock held.
    pub fn hang_bell(&self, nudge: fn(&Self, Fingerprint)) -> io::Result<&UnixDatagram> {
        let socket = UnixDatagram::bind_addr(&self.bell_of(self.ticket().get())?)?;
        socket.set_nonblocking(true)?;
        Ok(&self.bell.get_or_init(|| Bell { socket, nudge }).socket)
    }

    pub(crate) fn ring(&self, worker: u32, key: Fingerprint) {
        let Some(Bell { socket, nudge }) = self.bell.get() else { return };
        if worker == self.ticket().get() {
            nudge(self, key);
        } else if let Ok(address) = self.bell_of(worker) {
            let _ = socket.send_to_addr(&key.0.to_le_bytes(), &address);
        }
    }

    /// The next key for which this worker's bell has rung.
    pub fn next_ring(&self) -> Option<Fingerprint> {
        let mut key = [0; 8];
        self.bell.get()?.socket.recv(&mut key).ok()?;
        Some(Fingerprint::untagged(u64::from_le_bytes(key)))
    }
}

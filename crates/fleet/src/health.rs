//! The state of a node's connection to one Redis. All its workers share this, through reloads too.

use std::iter;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use store::{Metric, StatsBlock};

/// The places of the shared words in the stats block's head.
#[derive(Clone, Copy)]
enum Word {
    Fallback,
    Generation,
    Moves,
    Nodes,
    Owes,
    Heartbeat,
    Node,
    Epoch,
    /// The primary's port, and a check on the words that follow, which hold its host.
    Primary,
}

/// The longest host name, in words.
const HOST: usize = 32;

#[derive(Clone)]
pub struct Health {
    pub stats: StatsBlock,
}

impl Health {
    #[inline]
    fn word(&self, word: Word) -> &AtomicU64 {
        static NOWHERE: AtomicU64 = AtomicU64::new(0);
        self.stats.head().get(word as usize).unwrap_or(&NOWHERE)
    }

    /// Whether the node has stopped calling Redis, and uses its fallback.
    #[inline]
    pub fn is_down(&self) -> bool {
        self.word(Word::Fallback).load(Relaxed) != 0
    }

    /// Notes the failure of a call that began in that `generation`. If it is the one that starts
    /// the fallback, returns the line to log.
    pub fn fail(&self, name: &str, cause: &str, generation: u64) -> Option<String> {
        self.stats.count(Metric::Errors);
        (generation == self.generation() && self.word(Word::Fallback).swap(1, Relaxed) == 0).then(
            || format!("redis \"{name}\" is out of reach, so this node is on its own: {cause}"),
        )
    }

    /// Ends the fallback. Returns whether the node was in it.
    pub(crate) fn recover(&self) -> bool {
        self.renew();
        self.word(Word::Fallback).swap(0, Relaxed) != 0
    }

    pub(crate) fn renew(&self) {
        self.word(Word::Generation).fetch_add(1, Relaxed);
    }

    /// A number that rises at each recovery, and when Redis has lost data. A call from an earlier
    /// generation may still fail, and that says nothing new.
    pub fn generation(&self) -> u64 {
        self.word(Word::Generation).load(Relaxed)
    }

    /// A number that rises when the Sentinels name a new primary.
    pub(crate) fn moves(&self) -> u64 {
        self.word(Word::Moves).load(Acquire)
    }

    fn host(&self) -> &[AtomicU64] {
        self.stats
            .head()
            .get(Word::Primary as usize + 1..)
            .and_then(|it| it.get(..HOST))
            .unwrap_or_default()
    }

    /// The primary that the Sentinels last named. It is `None` too while it is being written.
    pub(crate) fn primary(&self) -> Option<(String, u16)> {
        let checked_port = self.word(Word::Primary).load(Acquire);
        let bytes = self.host().iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        let host = String::from_utf8(bytes.take_while(|byte| *byte != 0).collect()).ok()?;
        (checked_port == checked_port_of(&host, checked_port as u16))
            .then_some((host, checked_port as u16))
    }

    /// The Sentinels' number for the primary.
    pub(crate) fn epoch(&self) -> u64 {
        self.word(Word::Epoch).load(Relaxed)
    }

    pub(crate) fn set_epoch(&self, epoch: u64) {
        self.word(Word::Epoch).store(epoch, Relaxed);
    }

    pub(crate) fn set_primary(&self, host: &str, port: u16) {
        let mut bytes = host.bytes().chain(iter::repeat(0));
        for word in self.host() {
            word.store(u64::from_le_bytes([(); 8].map(|()| bytes.next().unwrap_or(0))), Relaxed);
        }
        self.word(Word::Primary).store(checked_port_of(host, port), Release);
        self.word(Word::Moves).fetch_add(1, Release);
    }

    /// The nodes that were last seen alive.
    pub fn nodes(&self) -> u32 {
        self.word(Word::Nodes).load(Relaxed) as u32
    }

    pub(crate) fn set_nodes(&self, nodes: u32) {
        self.word(Word::Nodes).store(nodes.into(), Relaxed);
    }

    /// Notes that some key has a debt to pay.
    pub fn note_debt(&self) {
        if self.word(Word::Owes).load(Relaxed) == 0 {
            self.word(Word::Owes).store(1, Relaxed);
        }
    }

    pub(crate) fn take_owing(&self) -> bool {
        self.word(Word::Owes).swap(0, Relaxed) != 0
    }

    /// The time of the node's last heartbeat, on Redis's clock. Zero while it has counts to
    /// restore.
    pub(crate) fn heartbeat(&self) -> &AtomicU64 {
        self.word(Word::Heartbeat)
    }

    /// The node's name in the fleet.
    pub(crate) fn node(&self) -> u64 {
        let word = self.word(Word::Node);
        let _ = word.compare_exchange(0, getrandom::u64().unwrap_or(1), Relaxed, Relaxed);
        word.load(Relaxed)
    }
}

/// A port with a checksum of its host, which shows a host that is half written.
fn checked_port_of(host: &str, port: u16) -> u64 {
    let check = crc16::State::<crc16::XMODEM>::calculate(host.as_bytes());
    1 << 32 | u64::from(check) << 16 | u64::from(port)
}

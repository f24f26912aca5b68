//! How a node stands with one Redis. All its workers share this, through reloads too.

use std::iter;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use store::{Metric, StatsBlock};

/// Places in the stats's head.
#[derive(Clone, Copy)]
enum Word {
    Fallback,
    Generation,
    Moves,
    Nodes,
    Owes,
    Beat,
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

    /// Whether the node has stopped asking.
    #[inline]
    pub fn is_down(&self) -> bool {
        self.word(Word::Fallback).load(Relaxed) != 0
    }

    /// Notes the failure of a call that began in that `generation`. If it is the one that puts
    /// the node on its own, gives the line to log.
    pub fn fail(&self, name: &str, cause: &str, generation: u64) -> Option<String> {
        self.stats.count(Metric::Errors);
        (generation == self.generation() && self.word(Word::Fallback).swap(1, Relaxed) == 0).then(
            || format!("redis \"{name}\" is out of reach, so this node is on its own: {cause}"),
        )
    }

    /// True if the node was on its own until now.
    pub(crate) fn recover(&self) -> bool {
        self.renew();
        self.word(Word::Fallback).swap(0, Relaxed) != 0
    }

    pub(crate) fn renew(&self) {
        self.word(Word::Generation).fetch_add(1, Relaxed);
    }

    /// Rises at each recovery, and when Redis has lost data. A call from before that may still fail, and says nothing new.
    pub fn generation(&self) -> u64 {
        self.word(Word::Generation).load(Relaxed)
    }

    /// Rises when the Sentinels name a new primary.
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

    /// The one that the Sentinels last named. `None` too while that is being written.
    pub(crate) fn primary(&self) -> Option<(String, u16)> {
        let seal = self.word(Word::Primary).load(Acquire);
        let bytes = self.host().iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        let host = String::from_utf8(bytes.take_while(|byte| *byte != 0).collect()).ok()?;
        (seal == seal_of(&host, seal as u16)).then_some((host, seal as u16))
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
        self.word(Word::Primary).store(seal_of(host, port), Release);
        self.word(Word::Moves).fetch_add(1, Release);
    }

    /// The nodes that were last seen alive.
    pub fn nodes(&self) -> u32 {
        self.word(Word::Nodes).load(Relaxed) as u32
    }

    pub(crate) fn set_nodes(&self, nodes: u32) {
        self.word(Word::Nodes).store(nodes.into(), Relaxed);
    }

    /// Some key has a debt.
    pub fn owe(&self) {
        if self.word(Word::Owes).load(Relaxed) == 0 {
            self.word(Word::Owes).store(1, Relaxed);
        }
    }

    pub(crate) fn take_owing(&self) -> bool {
        self.word(Word::Owes).swap(0, Relaxed) != 0
    }

    /// When the node last beat, on Redis's clock. Zero while it has counts to restore.
    pub(crate) fn beat(&self) -> &AtomicU64 {
        self.word(Word::Beat)
    }

    /// The node's name in the fleet.
    pub(crate) fn node(&self) -> u64 {
        let word = self.word(Word::Node);
        let _ = word.compare_exchange(0, getrandom::u64().unwrap_or(1), Relaxed, Relaxed);
        word.load(Relaxed)
    }
}

fn seal_of(host: &str, port: u16) -> u64 {
    let check = crc16::State::<crc16::XMODEM>::calculate(host.as_bytes());
    1 << 32 | u64::from(check) << 16 | u64::from(port)
}

//! How a node stands with one Redis. All its workers share this, through reloads too.

use std::iter;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::UNIX_EPOCH;

use store::{Figure, Panel};

/// Places in the panel's head.
#[derive(Clone, Copy)]
enum Word {
    Alone,
    Generation,
    Moves,
    Nodes,
    Owes,
    Beat,
    Node,
    /// The Sentinels' number for the primary, and when one of them last named it.
    Epoch,
    Named,
    /// The primary's port, and a check on the words that follow, which hold its host.
    Primary,
}

/// A primary that no Sentinel has named for this many milliseconds gives way to any other.
const FORSAKEN: u64 = 2000;

/// The longest host name, in words.
const HOST: usize = 32;

#[derive(Clone)]
pub struct Health {
    pub panel: Panel,
}

impl Health {
    #[inline]
    fn word(&self, word: Word) -> &AtomicU64 {
        static NOWHERE: AtomicU64 = AtomicU64::new(0);
        self.panel.head().get(word as usize).unwrap_or(&NOWHERE)
    }

    /// Whether the node has stopped asking.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.word(Word::Alone).load(Relaxed) != 0
    }

    /// Notes the failure of a call that began in that `generation`. If it is the one that puts
    /// the node on its own, gives the line to log.
    pub fn fail(&self, name: &str, cause: &str, generation: u64) -> Option<String> {
        self.panel.count(Figure::Errors);
        (generation == self.generation() && self.word(Word::Alone).swap(1, Relaxed) == 0).then(
            || format!("redis \"{name}\" is out of reach, so this node is on its own: {cause}"),
        )
    }

    /// True if the node was on its own until now.
    pub(crate) fn recover(&self) -> bool {
        self.renew();
        self.word(Word::Alone).swap(0, Relaxed) != 0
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
        self.panel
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

    /// Of Sentinels that disagree, the one with the highest `epoch` has seen the latest failover.
    /// True if the node has moved to that primary from another.
    pub(crate) fn note_primary(&self, host: &str, port: u16, epoch: u64) -> bool {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (known_epoch, named) = (self.word(Word::Epoch), self.word(Word::Named));
        if self.primary().is_some_and(|known| known == (host.into(), port)) {
            known_epoch.fetch_max(epoch, Relaxed);
            named.store(now, Relaxed);
            return false;
        } else if epoch <= known_epoch.load(Relaxed) && now.abs_diff(named.load(Relaxed)) < FORSAKEN
        {
            return false;
        }
        known_epoch.store(epoch, Relaxed);
        named.store(now, Relaxed);
        let mut bytes = host.bytes().chain(iter::repeat(0));
        for word in self.host() {
            word.store(u64::from_le_bytes([(); 8].map(|()| bytes.next().unwrap_or(0))), Relaxed);
        }
        let seal = seal_of(host, port);
        let has_moved = ![0, seal].contains(&self.word(Word::Primary).swap(seal, Release));
        self.word(Word::Moves).fetch_add(has_moved.into(), Release);
        has_moved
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

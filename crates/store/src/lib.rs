//! What each key has used, in memory that processes share.
//!
//! A [`Zone`] is a hash table of 128-byte buckets. A key's home bucket holds the lock for
//! it, and for the spare buckets chained behind it. The table starts small and splits one
//! home at a time, so live keys stay close together and no request pays for a rehash.
//!
//! A process may be killed at any instruction. Every change is ordered so that what it
//! leaves behind is usable as it is, and its locks pass to the next process that wants them.

mod address;
mod backend;
mod board;
mod bucket;
mod chain;
mod claim;
mod decide;
mod eviction;
mod figures;
mod fingerprint;
mod forwarding;
mod key;
mod list;
mod lock;
mod measure;
mod occupancy;
mod offenders;
mod owners;
mod pending;
mod placement;
mod proxies;
mod queue;
mod rates;
mod region;
mod rounds;
mod shared;
mod slots;
mod spares;
mod state;
mod subnet;
mod table;
mod tag;
mod turn;
mod verdict;
mod wakeups;
mod zone;

pub use address::client_address;
pub use backend::Admission;
pub use board::{Lead, Stats, StatsBlock};
pub use claim::Claim;
pub use decide::decide;
pub use figures::{BOUNDS, Metric, Metrics};
pub use fingerprint::{Fingerprint, KeySpace};
pub use forwarding::{ProxyDetector, UntrustedProxy};
pub use key::{Key, KeySpaces, Label, Naming};
pub use list::{
    Ban, BanError, ChangeError, Cursor, CursorError, Entry, EntryError, FileError, List, ListEvent,
    ListSettings, Listing, Progress, REMOVALS_KEPT, Revision, Role, Source, Until, Version,
    decode_text,
};
pub use list::{Concern, FileWarning, ListFile, Loaded, Opened};
pub use measure::{Feedback, Inspection, Measure};
pub use offenders::Offender;
use placement::Placement;
pub use proxies::TrustedProxies;
pub use queue::{PRIORITIES, QueueRank, QueueSignals, Waiting};
pub use region::{Inheritance, Pages, Region, memory_file};
pub use rounds::{ExitWatch, Rounds};
pub use shared::{Fallback, Shared};
pub use state::{Folder, FolderError, Report};
pub use subnet::Subnet;
pub use verdict::{Outcome, Verdict};
pub use zone::{Zone, ZoneError};

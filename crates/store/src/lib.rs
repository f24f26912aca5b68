//! What each key has used, in memory that processes share.
//!
//! A [`Zone`] is a hash table of 128-byte buckets. A key's home bucket holds the lock for
//! it, and for the spare buckets chained behind it. The table starts small and splits one
//! home at a time, so live keys stay close together and no request pays for a rehash.
//!
//! A process may be killed at any instruction. Every change is ordered so that what it
//! leaves behind is usable as it is, and its locks pass to the next process that wants them.

mod decision;
mod keys;
mod list;
mod memory;
mod state;
mod stats;
mod table;

pub use decision::backend::Admission;
pub use decision::claim::Claim;
pub use decision::decide::decide;
pub use decision::measure::{Feedback, Inspection, Measure};
pub use decision::queue::{PRIORITIES, QueueRank, QueueSignals, Waiting};
pub use decision::rounds::{ExitWatch, Rounds};
pub use decision::shared::{Fallback, Shared};
pub use decision::verdict::{Outcome, Verdict};
pub use keys::address::client_address;
pub use keys::fingerprint::{Fingerprint, KeySpace};
pub use keys::forwarding::{ProxyDetector, UntrustedProxy};
pub use keys::key::{Key, KeySpaces, Label, Naming};
pub use keys::proxies::TrustedProxies;
pub use keys::subnet::Subnet;
pub use list::{
    Ban, BanError, ChangeError, Cursor, CursorError, Entry, EntryError, FileError, List, ListEvent,
    ListSettings, Listing, Progress, REMOVALS_KEPT, Revision, Role, Source, Until, Version,
    decode_text,
};
pub use list::{Concern, FileWarning, ListFile, Loaded, Opened};
pub use memory::region::{Inheritance, Pages, Region, memory_file};
pub use state::{Folder, FolderError, Report};
pub use stats::blocks::{Lead, Stats, StatsBlock};
pub use stats::metrics::{BOUNDS, Metric, Metrics};
pub use stats::top_keys::Offender;
use table::placement::Placement;
pub use table::zone::{Zone, ZoneError};

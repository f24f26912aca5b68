//! What a worker's event loop and its [`RedisWorker`](crate::RedisWorker) say to each other.

use limits::{Millis, Quota, Unspent};
use store::{Fingerprint, Verdict};

/// A shared key, here and in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// Its place among the configuration's zones.
    pub zone: u16,
    pub key: Fingerprint,
    pub name: u64,
}

impl Target {
    /// See [`Fingerprint::beside`].
    pub fn beside(self) -> Self {
        Self { key: self.key.beside(), name: self.name ^ 2, ..self }
    }

    /// The name under which a key's dry runs count.
    pub fn dry(name: u64) -> u64 {
        name ^ 1
    }

    /// Its own name, and those of its dry runs and of what counts beside it.
    pub(crate) fn names_of(name: u64) -> [u64; 4] {
        [0, 1, 2, 3].map(|variant| name ^ variant)
    }
}

/// Joins an answer to its ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId {
    /// See [`Server::index`](crate::Server::index).
    pub index: u8,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub target: Target,
    pub quota: Quota,
    /// Its place among the asker's calendars.
    pub calendar: u16,
    pub cost: u32,
    pub leases: bool,
    /// Charged even if that leaves a debt.
    pub forced: bool,
    /// Its tier is missing. If the key has use under a longer period, it counts beside that.
    pub tier_is_missing: bool,
}

pub enum Command {
    /// With no number, it is a forced charge that nobody waits for.
    Charge(Option<CallId>, Charge),
    Refund(Target, Unspent),
    /// Slots that were taken without asking, or if negative, given back.
    Hold(Target, i64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Answer {
    /// For a forced ask, `retry_in` is how long until the debt is paid.
    pub verdict: Verdict,
    pub grant: Option<Grant>,
}

/// What Redis has charged for one request.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub target: Target,
    pub units: u32,
    /// On Redis's clock. Slots have none.
    pub paid_at: Option<Millis>,
}

impl Grant {
    /// For a request that did not use it.
    pub fn undo(self) -> Command {
        match self.paid_at {
            Some(paid_at) => Command::Refund(self.target, Unspent { units: self.units, paid_at }),
            None => Command::Hold(self.target, -i64::from(self.units)),
        }
    }
}

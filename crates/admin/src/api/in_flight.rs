//! The cap on the API calls and scrapes that one worker holds at once.
//!
//! A call counts from its headers until its reply has been sent, since it holds memory all that
//! time. So that stalled clients cannot lock others out, a new call may evict one of theirs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use store::Subnet;

use super::Reply;

/// How long a reply may stay unsent before any new call can evict it, even one from the same
/// address, as all are behind a proxy. Far below Prometheus's scrape interval and timeout.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// The kinds of call. Each has a cap of its own, because scrapes need no token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Api,
    Scrape,
}

impl CallKind {
    /// The most calls of this kind that a worker holds.
    pub fn cap(self) -> usize {
        match self {
            Self::Api => 256,
            Self::Scrape => 32,
        }
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// Waiting for the client to send the body.
    Receiving,
    /// With the background thread. Evicting such a call would free nothing.
    Working,
    /// Waiting, since that moment, for the client to read the reply.
    Sending(Instant),
}

struct Held<R> {
    /// `None` if the request ended while the background thread had the call.
    request: Option<R>,
    kind: CallKind,
    client: Option<IpAddr>,
    stage: Stage,
    /// Its connection is about to be closed, so it no longer counts.
    evicted: bool,
}

/// A call that fits under the cap.
pub struct Admitted<R> {
    pub id: u64,
    /// The request whose place it took. The caller must close that request's connection.
    pub evicted: Option<R>,
}

/// The calls that a worker holds. `R` is the caller's handle to a request.
pub struct InFlight<R> {
    /// By id, and so oldest first.
    calls: BTreeMap<u64, Held<R>>,
    last_id: u64,
}

impl<R> Default for InFlight<R> {
    fn default() -> Self {
        Self { calls: BTreeMap::new(), last_id: 0 }
    }
}

impl<R: Copy> InFlight<R> {
    /// Counts a new call, or returns the 503 that refuses it.
    pub fn admit(
        &mut self,
        request: R,
        kind: CallKind,
        client: Option<IpAddr>,
        now: Instant,
    ) -> Result<Admitted<R>, Reply> {
        let client = client.map(|address| Subnet::default().cut(address));
        let mut evicted = None;
        if self.counted(kind).count() >= kind.cap() {
            let victim = self.victim(kind, client, now).and_then(|id| self.calls.get_mut(&id));
            let Some(victim) = victim else {
                let problem = Reply::problem(503, "too many calls are under way");
                return Err(problem.with("Retry-After", "1"));
            };
            victim.evicted = true;
            evicted = victim.request;
        }
        self.last_id += 1;
        let (request, stage) = (Some(request), Stage::Receiving);
        self.calls.insert(self.last_id, Held { request, kind, client, stage, evicted: false });
        Ok(Admitted { id: self.last_id, evicted })
    }

    /// Notes that the background thread has the call.
    pub fn submitted(&mut self, id: u64) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.stage = Stage::Working;
        }
    }

    /// Notes that the background thread has replied. Returns the request, unless it has ended.
    pub fn answered(&mut self, id: u64, now: Instant) -> Option<R> {
        let call = self.calls.get_mut(&id)?;
        call.stage = Stage::Sending(now);
        let request = call.request;
        if request.is_none() {
            self.calls.remove(&id);
        }
        request
    }

    /// Forgets the call's request. A call that the background thread still has counts until it is
    /// answered, or clients that hang up could make that thread's queue as long as they liked.
    pub fn ended(&mut self, id: u64) {
        match self.calls.get_mut(&id) {
            Some(Held { stage: Stage::Working, request, .. }) => *request = None,
            _ => drop(self.calls.remove(&id)),
        }
    }

    fn counted(&self, kind: CallKind) -> impl Iterator<Item = (&u64, &Held<R>)> {
        self.calls.iter().filter(move |(_, call)| call.kind == kind && !call.evicted)
    }

    /// The call that must make room for one from `newcomer`, if any must. Only the client that
    /// holds most can lose one, so a flood of calls evicts its own and not a slow reader's.
    fn victim(&self, kind: CallKind, newcomer: Option<IpAddr>, now: Instant) -> Option<u64> {
        let mut calls_by_client = AHashMap::<_, usize>::new();
        for (_, call) in self.counted(kind) {
            *calls_by_client.entry(call.client).or_default() += 1;
        }
        let held_by = |client| calls_by_client.get(&client).copied().unwrap_or(0);
        let most = calls_by_client.values().copied().max()?;
        let newcomer_holds_fewer = held_by(newcomer) < most;

        let can_be_evicted = |call: &Held<R>| match call.stage {
            Stage::Receiving => newcomer_holds_fewer,
            Stage::Working => false,
            Stage::Sending(since) => {
                newcomer_holds_fewer || now.saturating_duration_since(since) >= STALLED_AFTER
            }
        };
        let mut oldest_first = self.counted(kind);
        let victim = oldest_first.find(|(_, it)| held_by(it.client) == most && can_be_evicted(it));
        victim.map(|(id, _)| *id)
    }
}

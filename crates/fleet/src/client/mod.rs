//! Calls to a single Redis, to the primary that Sentinels name, or to a Cluster.
//!
//! The redis crate's own Cluster client sends a command again when a connection fails, which
//! could charge twice. Here a call is repeated only when Redis has said that it did not run it.

mod batches;
mod locating;

use std::sync::Arc;
use std::time::{Duration, Instant};

use limits::Millis;
use redis::{Cmd, ConnectionInfo, RedisError, Value};

use crate::connection::{Connection, TIME, open};
use crate::{Event, Failure, Health, Notify, Script, Server, Topology};

/// The most keys in one call. The script then holds Redis for about a millisecond.
const BATCH: usize = 256;

const HASH_SLOTS: usize = 16_384;

/// The most tries of one call: enough for a `MOVED`, an `ASK`, and loading the script.
const ATTEMPTS: usize = 5;

/// This often, the clock is read again together with a call.
const BETWEEN_READINGS: Duration = Duration::from_secs(1);

/// After this long with no reading of the clock, a connection is tested at the next check.
const IDLE: Duration = Duration::from_millis(1500);

/// After this long with no reading, a connection is tested before any call uses it.
const STALE: Duration = Duration::from_secs(3);

struct Primary {
    info: ConnectionInfo,
    connection: Option<Connection>,
}

impl Primary {
    /// Tests the connection, and drops it unless it answers.
    fn try_connection(&mut self) {
        self.connection = self.connection.take().and_then(|it| Connection::new(it.socket).ok());
    }
}

/// A call that is yet to run.
#[derive(Clone, Copy)]
struct Attempt {
    call: usize,
    primary: usize,
    asking: bool,
    with_source: bool,
}

pub struct Client {
    pub server: Arc<Server>,
    pub health: Health,
    /// Whom to ask where the data is. The one that last answered comes first.
    seeds: Vec<ConnectionInfo>,
    primaries: Vec<Primary>,
    /// In a Cluster, each slot's primary.
    owners: Vec<u16>,
    /// As of its last use. See [`Health::generation`] and [`Health::moves`].
    generation: u64,
    moves: u64,
}

impl Client {
    pub fn new(server: Arc<Server>, health: Health) -> Self {
        let (seeds, generation, moves) =
            (server.seeds.clone(), health.generation(), health.moves());
        let (primaries, owners) = Default::default();
        Self { server, health, seeds, primaries, owners, generation, moves }
    }

    /// How many keys one call may have. While a slot moves, a Cluster refuses a call with several.
    pub(crate) fn batch(&self) -> usize {
        if matches!(self.server.topology, Topology::Cluster) { 1 } else { BATCH }
    }

    pub(crate) fn is_connected(&self) -> bool {
        !self.primaries.is_empty()
    }

    /// See [`Health::fail`].
    pub(crate) fn fail(&self, failure: &Failure, notify: &Notify) {
        if let Some(line) = self.health.fail(&self.server.name, &failure.cause, self.generation) {
            notify(Event::Error(line));
        }
    }

    pub(crate) fn nodes(&self) -> u32 {
        self.health.nodes().max(self.server.nodes)
    }

    /// Tries the connections that are due for it, or with `all`, every one. A server that has
    /// gone may have handed its data over first, so a failure is followed by a fresh look.
    pub(crate) fn check(&mut self, all: bool) -> Result<(), Failure> {
        let (trusted, had_map) = (
            if all { Duration::ZERO } else { IDLE },
            !self.owners.is_empty() && self.is_connected(),
        );
        let mut attempt = || {
            let checked = self.locate().and_then(|()| {
                (0..self.primaries.len())
                    .try_for_each(|index| self.connect(index, trusted).map(drop))
            });
            checked.map_err(|failure| self.give_up(failure))
        };
        attempt().or_else(|failure| if had_map { attempt() } else { Err(failure) })
    }

    /// The earliest that Redis's clock can be reading, at the server that has `key`.
    pub(crate) fn clock(&mut self, key: &str) -> Result<Millis, Failure> {
        let clock =
            self.locate().and_then(|()| Ok(self.connect(self.owner(key), STALE)?.clock().0));
        clock.map_err(|failure| self.give_up(failure))
    }

    /// Makes `count` calls at once. `key` gives one key of a call. `fill` writes its keys and
    /// arguments, given Redis's clock and the deadline that must be its first argument.
    pub(crate) fn run(
        &mut self,
        script: &Script,
        count: usize,
        key: impl Fn(usize) -> String,
        fill: impl Fn(usize, &mut Cmd, Millis, Millis),
    ) -> Vec<Result<Value, Failure>> {
        if let Err(failure) = self.locate() {
            return vec![Err(self.give_up(failure)); count];
        }
        let (began, timeout) = (Instant::now(), self.server.timeout.as_millis() as Millis);
        let mut results = vec![Ok(Value::Nil); count];
        let route = |call| if self.owners.is_empty() { 0 } else { self.owner(&key(call)) };
        let first =
            |call| Attempt { call, primary: route(call), asking: false, with_source: false };
        let mut attempts: Vec<_> = (0..count).map(first).collect();
        for _ in 0..ATTEMPTS {
            let replies = self.send(&mut attempts, |attempt, (earliest, latest)| {
                let (name, body) = if attempt.with_source {
                    ("EVAL", &script.source)
                } else {
                    ("EVALSHA", &script.hash)
                };
                // Room for a call about one key.
                let mut command = Cmd::with_capacity(8, 256);
                fill(attempt.call, command.arg(name).arg(body), earliest, latest + timeout);
                command
            });
            let mut again = Vec::new();
            for (attempt, reply) in replies {
                let result = match reply {
                    Ok(Value::ServerError(error)) => {
                        let error = RedisError::from(error);
                        again.extend(self.redirect(attempt, &error));
                        Err(error.into())
                    }
                    other => other,
                };
                if let Some(place) = results.get_mut(attempt.call) {
                    *place = result;
                }
            }
            if again.is_empty() {
                break;
            }
            attempts = again;
        }
        self.health.stats.time(began.elapsed().as_micros() as u64);
        results.into_iter().map(|result| result.map_err(|it| self.give_up(it))).collect()
    }

    /// Writes to every primary before it reads from any.
    fn send(
        &mut self,
        attempts: &mut [Attempt],
        command: impl Fn(Attempt, (Millis, Millis)) -> Cmd,
    ) -> Vec<(Attempt, Result<Value, Failure>)> {
        attempts.sort_by_key(|it| it.primary);
        let groups = attempts.chunk_by(|one, other| one.primary == other.primary);
        let mut write = |primary: usize, group: &[Attempt]| {
            let connection = self.connect(primary, STALE)?;
            let timed = (connection.age() > BETWEEN_READINGS).then(Instant::now);
            let (clock, mut bytes) =
                (connection.clock(), timed.map_or(Vec::new(), |_| TIME.into()));
            for attempt in group {
                if attempt.asking {
                    redis::cmd("ASKING").write_packed_command(&mut bytes);
                }
                command(*attempt, clock).write_packed_command(&mut bytes);
            }
            let doubt =
                move |error: RedisError| Failure { doubt_since: Some(clock.0), ..error.into() };
            connection.socket.send_packed_command(&bytes).map(|()| (doubt, timed)).map_err(doubt)
        };
        let sent: Vec<_> = groups
            .filter_map(|group| Some((group.first()?.primary, group)))
            .map(|(at, group)| (at, write(at, group), group))
            .collect();

        let mut replies = Vec::new();
        for (primary, mut state, group) in sent {
            let mut connection =
                self.primaries.get_mut(primary).and_then(|it| it.connection.as_mut());
            for &attempt in group {
                let reply = state.as_mut().map_err(|it| it.clone()).and_then(|(doubt, timed)| {
                    let (connection, doubt) =
                        (connection.as_mut().ok_or(Failure::new("no connection"))?, *doubt);
                    timed
                        .take()
                        .map(|asked| connection.read_clock(asked))
                        .transpose()
                        .map_err(doubt)?;
                    let socket = &mut connection.socket;
                    attempt.asking.then(|| socket.recv_response()).transpose().map_err(doubt)?;
                    socket.recv_response().map_err(doubt)
                });
                if let Err(failure) = &reply {
                    state = Err(failure.clone());
                }
                replies.push((attempt, reply));
            }
            // A reply that is still to come must reach nobody.
            if let (Err(_), Some(primary)) = (state, self.primaries.get_mut(primary)) {
                primary.connection = None;
            }
        }
        replies
    }

    fn redirect(&mut self, attempt: Attempt, error: &RedisError) -> Option<Attempt> {
        if error.code() == Some("NOSCRIPT") {
            return Some(Attempt { with_source: true, ..attempt });
        }
        let (address, slot) = error.redirect_node().filter(|_| !self.owners.is_empty())?;
        let (host, port) = address.rsplit_once(':')?;
        let from = &self.primaries.get(attempt.primary)?.info;
        let primary = self.index_of(Server::beside(from, host, port.parse().ok()?));
        let asking = error.code() == Some("ASK");
        if !asking {
            *self.owners.get_mut(usize::from(slot))? = primary as u16;
        }
        Some(Attempt { primary, asking, ..attempt })
    }

    /// Forgets the primaries after a failure, so that they are located afresh. Returns the failure
    /// with its passwords masked.
    fn give_up(&mut self, failure: Failure) -> Failure {
        if !self.primaries.is_empty() {
            self.primaries.clear();
            self.seeds.rotate_left(1);
        }
        Failure { cause: self.server.without_passwords(&failure.cause), ..failure }
    }

    fn owner(&self, key: &str) -> usize {
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|it| it.0);
        let slot = crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key).as_bytes());
        self.owners.get(usize::from(slot) % HASH_SLOTS).map_or(0, |owner| usize::from(*owner))
    }

    fn index_of(&mut self, info: ConnectionInfo) -> usize {
        self.primaries.iter().position(|it| it.info.addr() == info.addr()).unwrap_or_else(|| {
            self.primaries.push(Primary { info, connection: None });
            self.primaries.len() - 1
        })
    }

    /// Returns the connection to a primary. One whose clock reading is older than `trusted` is
    /// tested first, and opened again if Redis has closed it.
    fn connect(&mut self, index: usize, trusted: Duration) -> Result<&mut Connection, Failure> {
        let primary = self.primaries.get_mut(index).ok_or(Failure::new("no primary is known"))?;
        if primary.connection.as_ref().is_some_and(|known| known.age() >= trusted) {
            primary.try_connection();
        }
        let connection = (primary.connection.take())
            .map_or_else(|| Connection::new(open(&primary.info, self.server.timeout)?), Ok);
        let at = |failure: Failure| Failure::new(format!("{}: {failure}", primary.info.addr()));
        Ok(primary.connection.insert(connection.map_err(at)?))
    }
}

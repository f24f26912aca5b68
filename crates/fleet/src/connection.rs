//! One connection, and what time it is at the other end.

use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use limits::Millis;
use redis::{ConnectionAddr, ConnectionInfo, RedisError};

use crate::script::from_wall;

/// The least time allowed for a handshake. Requests have their own timers, so it may be longer than
/// they would wait.
const HANDSHAKE: Duration = Duration::from_secs(1);

pub(crate) const TIME: &[u8] = b"*1\r\n$4\r\nTIME\r\n";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub cause: String,
    /// When a call was sent that Redis may have run, on Redis's clock.
    pub doubt_since: Option<Millis>,
}

impl Failure {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), doubt_since: None }
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        if error.is_timeout() { Self::new("no answer in time") } else { Self::new(error) }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<bytes::TryGetError> for Failure {
    fn from(_: bytes::TryGetError) -> Self {
        Self::new("a reply is malformed")
    }
}

pub(crate) fn open(info: &ConnectionInfo, timeout: Duration) -> Result<redis::Connection, Failure> {
    let connect_timeout = timeout.max(HANDSHAKE);
    let connect = |info| redis::Client::open(info)?.get_connection_with_timeout(connect_timeout);
    // The crate has one time limit for the lookup and all of a name's addresses, so a silent one
    // would hide the rest. TLS needs the name.
    let mut socket = match info.addr() {
        ConnectionAddr::Tcp(host, port) => {
            let mut tries = (host.as_str(), *port).to_socket_addrs()?.map(|address| {
                connect(info.clone().set_addr(ConnectionAddr::Tcp(address.ip().to_string(), *port)))
            });
            let first = tries.next().ok_or(Failure::new("the name has no address"))?;
            first.or_else(|error| tries.find(Result::is_ok).unwrap_or(Err(error)))?
        }
        _ => connect(info.clone())?,
    };
    // A proxy may accept at once, and only then make its own connection.
    socket.set_read_timeout(Some(connect_timeout))?;
    redis::cmd("PING").exec(&mut socket)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

pub(crate) struct Connection {
    pub(crate) socket: redis::Connection,
    /// What Redis's clock read, in microseconds, between two instants here.
    reading: u64,
    asked: Instant,
    answered: Instant,
}

impl Connection {
    pub(crate) fn new(socket: redis::Connection) -> Result<Self, Failure> {
        let asked = Instant::now();
        let mut connection = Self { socket, reading: 0, asked, answered: asked };
        connection.socket.send_packed_command(TIME)?;
        connection.read_clock(asked)?;
        Ok(connection)
    }

    /// Takes the reply to a [`TIME`] that was sent no sooner than `asked`.
    pub(crate) fn read_clock(&mut self, asked: Instant) -> Result<(), RedisError> {
        let reply = self.socket.recv_response()?.extract_error()?;
        let (seconds, micros): (u64, u64) = redis::from_redis_value(reply)?;
        self.reading = seconds.saturating_mul(1_000_000).saturating_add(micros);
        (self.asked, self.answered) = (asked, Instant::now());
        Ok(())
    }

    pub(crate) fn age(&self) -> Duration {
        self.answered.elapsed()
    }

    /// The earliest and the latest that Redis's clock can be reading now.
    pub(crate) fn clock(&self) -> (Millis, Millis) {
        let since = |then: Instant| {
            from_wall(self.reading.saturating_add(then.elapsed().as_micros() as u64) / 1000)
        };
        (since(self.answered), since(self.asked) + 1)
    }
}

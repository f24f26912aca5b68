//! Asks one Sentinel for the primary.

use std::collections::HashMap;
use std::sync::Arc;

use redis::{ConnectionInfo, Value};

use super::NamedPrimary;
use crate::connection::open;
use crate::{Failure, Server, Topology};

pub(crate) struct SentinelClient {
    server: Arc<Server>,
    seed: ConnectionInfo,
    connection: Option<redis::Connection>,
}

impl SentinelClient {
    pub(crate) fn new(server: &Arc<Server>, seed: &ConnectionInfo) -> Self {
        Self { server: server.clone(), seed: seed.clone(), connection: None }
    }

    pub(crate) fn ask(&mut self) -> Result<NamedPrimary, Failure> {
        let Topology::Sentinel(name, password) = &self.server.topology else {
            return Err(Failure::new("it is no Sentinel"));
        };
        let sentinel = Server::as_sentinel(&self.seed, password.as_deref());
        let mut connection =
            self.connection.take().map_or_else(|| open(&sentinel, self.server.timeout), Ok)?;
        let command = |about| redis::cmd("SENTINEL").arg(about).arg(name).clone();
        let with_name = |cause: Failure| Failure::new(format!("primary \"{name}\": {cause}"));
        let mut facts: HashMap<String, Value> =
            command("MASTER").query(&mut connection).map_err(Failure::from).map_err(with_name)?;
        // During a failover, those facts have the new epoch beside the old address.
        let (host, port) = command("GET-MASTER-ADDR-BY-NAME").query(&mut connection)?;
        let epoch = facts.remove("config-epoch").unwrap_or_default();
        self.connection = Some(connection);
        Ok(NamedPrimary {
            host,
            port,
            epoch: redis::from_redis_value(epoch).map_err(Failure::new)?,
        })
    }
}

//! Whom one Sentinel names as the primary.

use std::collections::HashMap;
use std::sync::Arc;

use redis::{ConnectionInfo, Value};

use crate::connection::open;
use crate::{Failure, Server, Topology};

pub(crate) struct SentinelClient {
    server: Arc<Server>,
    seed: ConnectionInfo,
    connection: Option<redis::Connection>,
}

pub(crate) struct Named {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Rises with each failover that the Sentinel has heard of.
    pub(crate) epoch: u64,
}

impl SentinelClient {
    pub(crate) fn new(server: &Arc<Server>, seed: &ConnectionInfo) -> Self {
        Self { server: server.clone(), seed: seed.clone(), connection: None }
    }

    pub(crate) fn ask(&mut self) -> Result<Named, Failure> {
        let Topology::Sentinel(name, password) = &self.server.topology else {
            return Err(Failure::new("it is no Sentinel"));
        };
        let sentinel = Server::as_sentinel(&self.seed, password.as_deref());
        let mut connection =
            self.connection.take().map_or_else(|| open(&sentinel, self.server.timeout), Ok)?;
        let question = |about| redis::cmd("SENTINEL").arg(about).arg(name).clone();
        let unnamed = |cause: Failure| Failure::new(format!("primary \"{name}\": {cause}"));
        let mut facts: HashMap<String, Value> =
            question("MASTER").query(&mut connection).map_err(Failure::from).map_err(unnamed)?;
        // During a failover, those facts have the new epoch beside the old address.
        let (host, port) = question("GET-MASTER-ADDR-BY-NAME").query(&mut connection)?;
        let epoch = facts.remove("config-epoch").unwrap_or_default();
        self.connection = Some(connection);
        Ok(Named { host, port, epoch: redis::from_redis_value(epoch).map_err(Failure::new)? })
    }
}

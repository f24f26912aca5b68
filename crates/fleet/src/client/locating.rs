//! Finding the servers that hold the data.

use redis::{ConnectionInfo, Value};

use super::{Client, HASH_SLOTS, Primary};
use crate::connection::open;
use crate::sentinel::{NamedPrimary, SentinelClient};
use crate::{Failure, Server, Topology};

impl Client {
    /// Finds the primaries, unless they are known already.
    pub(super) fn locate(&mut self) -> Result<(), Failure> {
        if std::mem::replace(&mut self.moves, self.health.moves()) != self.moves {
            self.primaries.clear();
        }
        // An outage that another thread saw may have closed this one's connections.
        if std::mem::replace(&mut self.generation, self.health.generation()) != self.generation {
            self.primaries.iter_mut().for_each(Primary::try_connection);
        }
        if !self.primaries.is_empty() {
            return Ok(());
        }
        let found = match self.server.topology {
            Topology::Single => self.ask_seeds(|_, seed| Ok(seed.clone())),
            // The last that was named will do: as a replica it would refuse to write.
            Topology::Sentinel(..) => match self.health.primary().zip(self.seeds.first()) {
                Some(((host, port), seed)) => Ok(Server::beside(seed, &host, port)),
                None => self.ask_seeds(|client, seed| {
                    let NamedPrimary { host, port, .. } =
                        SentinelClient::new(&client.server, seed).ask()?;
                    Ok(Server::beside(seed, &host, port))
                }),
            },
            Topology::Cluster => return self.ask_seeds(Self::ask_cluster),
        };
        self.index_of(found?);
        Ok(())
    }

    /// The addresses that [`Client::locate`] finds.
    #[cfg(test)]
    pub(crate) fn located(&mut self) -> Result<Vec<String>, Failure> {
        self.locate()?;
        Ok(self.primaries.iter().map(|primary| primary.info.addr().to_string()).collect())
    }

    /// Asks each seed in turn until one answers, and leaves that one first for the next time.
    fn ask_seeds<T>(
        &mut self,
        ask: impl Fn(&mut Self, &ConnectionInfo) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut last = Failure::new("no URL");
        for seed in self.seeds.clone() {
            match ask(self, &seed) {
                Err(failure) => last = Failure::new(format!("{}: {failure}", seed.addr())),
                found => return found,
            }
            self.seeds.rotate_left(1);
        }
        Err(last)
    }

    fn ask_cluster(&mut self, seed: &ConnectionInfo) -> Result<(), Failure> {
        let mut connection = open(seed, self.server.timeout)?;
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query(&mut connection)?;
        self.owners = vec![0; HASH_SLOTS];
        for range in ranges {
            if let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] =
                range.as_slice()
                && let [host, Value::Int(port), ..] = primary.as_slice()
            {
                let host: String = redis::from_redis_value_ref(host).unwrap_or_default();
                let index = self.index_of(Server::beside(seed, &host, *port as u16));
                self.owners
                    .get_mut(*first as usize..=*last as usize)
                    .unwrap_or_default()
                    .fill(index as u16);
            }
        }
        // The servers in the configuration may all be replaced in time.
        let is_new =
            |info: &&ConnectionInfo| self.server.seeds.iter().all(|it| it.addr() != info.addr());
        let others = self.server.seeds.iter().filter(|it| it.addr() != seed.addr());
        let found = self
            .primaries
            .iter()
            .map(|it| &it.info)
            .filter(is_new)
            .filter(|it| it.addr() != seed.addr());
        self.seeds = [seed].into_iter().chain(others).chain(found).cloned().collect();
        if self.primaries.is_empty() {
            return Err(Failure::new("the Cluster has no slots"));
        }
        Ok(())
    }
}

//! Finding the servers that hold the data.

use redis::{ConnectionInfo, Value};

use super::{Client, HASH_SLOTS};
use crate::connection::open;
use crate::{Failure, Server, Topology};

impl Client {
    /// Does nothing while they are known.
    pub(super) fn locate(&mut self) -> Result<(), Failure> {
        self.generation = self.health.generation();
        if std::mem::replace(&mut self.moves, self.health.moves()) != self.moves {
            self.primaries.clear();
            self.named = None;
        }
        if !self.primaries.is_empty() {
            return Ok(());
        }
        let found = match self.server.topology {
            Topology::Single => self.ask_seeds(|_, seed| Ok(seed.clone())),
            // With no Sentinel in reach, the last primary will do: as a replica it would refuse to write.
            Topology::Sentinel(..) => {
                self.ask_seeds(Self::ask_sentinel).or_else(|it| self.named.clone().ok_or(it))
            }
            Topology::Cluster => return self.ask_seeds(Self::ask_cluster),
        };
        let info = found?;
        self.named.get_or_insert_with(|| info.clone());
        self.index_of(info);
        Ok(())
    }

    /// Whether the Sentinels name another primary than when this was last asked. The old one may
    /// go on taking writes for a while.
    pub(crate) fn has_moved(&mut self) -> bool {
        let is_watched = matches!(self.server.topology, Topology::Sentinel(..));
        let Some(Ok(named)) = is_watched.then(|| self.ask_seeds(Self::ask_sentinel)) else {
            return false;
        };
        self.named.replace(named.clone()).is_some_and(|before| before.addr() != named.addr())
    }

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

    fn ask_sentinel(&mut self, seed: &ConnectionInfo) -> Result<ConnectionInfo, Failure> {
        let Topology::Sentinel(name, password) = &self.server.topology else {
            return Ok(seed.clone());
        };
        let connect = || open(&Server::as_sentinel(seed, password.as_deref()), self.server.timeout);
        let mut link = self.sentinel.take().map_or_else(connect, Ok)?;
        let found: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query(&mut link)?;
        let (host, port) =
            found.ok_or(Failure::new(format!("the Sentinel knows no primary \"{name}\"")))?;
        self.sentinel = Some(link);
        Ok(Server::beside(seed, &host, port))
    }

    fn ask_cluster(&mut self, seed: &ConnectionInfo) -> Result<(), Failure> {
        let mut link = open(seed, self.server.timeout)?;
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query(&mut link)?;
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
        (!self.primaries.is_empty()).then_some(()).ok_or(Failure::new("the Cluster has no slots"))
    }
}

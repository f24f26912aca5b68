//! Changes through the API, to what a fleet shares.

use std::cell::RefMut;
use std::time::{Duration, Instant};

use fleet::Client;
use serde::Serialize;
use store::List;

use crate::Admin;

/// A larger change is answered before all of it has reached Redis.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where a change holds by the time that it is answered.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    Node,
    Fleet,
}

impl Admin {
    /// `None` while the node is on its own.
    pub(crate) fn client(&self, redis: usize) -> Option<RefMut<'_, Client>> {
        Some(self.clients.get(redis)?.borrow_mut()).filter(|client| !client.health.is_down())
    }

    pub(crate) fn redis_name(&self, redis: Option<usize>) -> Option<String> {
        Some(self.clients.get(redis?)?.borrow().server.name.clone())
    }

    /// Brings a list into step with the fleet's, if it is shared.
    pub(crate) fn share(&self, list: &List, redis: Option<usize>) -> Scope {
        let (Some(mut client), began) =
            (redis.and_then(|redis| self.client(redis)), Instant::now())
        else {
            return Scope::Node;
        };
        loop {
            match client.exchange(list, self.clock) {
                Ok(false) => return Scope::Fleet,
                Ok(true) if began.elapsed() < PATIENCE => {}
                _ => return Scope::Node,
            }
        }
    }
}

//! The JSON API.

mod access;
mod chosen;
mod dashboard;
mod input;
mod keys;
mod lists;
mod reply;
mod rules;
mod settings;
mod status;

use std::sync::Arc;

pub use access::Access;
pub use dashboard::page;
pub use reply::Reply;

use crate::{Keeper, RuleView};

const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Room for over 100,000 entries in one call.
pub const LARGEST_BODY: usize = 16 << 20;

/// A request that [`Access::admit`] has let in.
pub struct Call {
    pub access: Arc<Access>,
    pub method: String,
    /// Below the API's location.
    pub path: String,
    pub query: Vec<u8>,
    pub body: Vec<u8>,
}

impl Keeper {
    pub fn answer(&self, call: &Call) -> Reply {
        self.route(call).unwrap_or_else(|problem| problem)
    }

    fn route(&self, call: &Call) -> Result<Reply, Reply> {
        let path: Vec<_> = call.path.split('/').filter(|part| !part.is_empty()).collect();
        let method = if call.method == "HEAD" { "GET" } else { &call.method };
        let reading = || (method == "GET").then_some(()).ok_or(Reply::wrong_method("GET"));
        match path.as_slice() {
            _ if call.access.is_metrics => {
                Ok(Reply::text(METRICS, self.metrics().into_bytes().into()))
            }
            ["openapi.json"] => {
                reading().and_then(|()| call.query(&[]))?;
                Ok(Reply::text("application/json", include_bytes!("../../openapi.json").into()))
            }
            ["lists"] => reading().and_then(|()| self.describe_lists(call)),
            ["lists", name] => {
                let list = self.list(name, &call.access)?;
                match method {
                    "GET" => self.read_list(list, call),
                    "POST" => self.add_entries(list, call),
                    "DELETE" => self.remove_entries(list, call),
                    _ => Err(Reply::wrong_method("GET, POST, DELETE")),
                }
            }
            ["status" | "rules", ..] if !call.access.only.is_empty() => {
                Err(call.access.too_narrow())
            }
            ["status"] => reading().and_then(|()| self.status(call)),
            ["rules"] => reading().and_then(|()| self.describe_rules(call)),
            ["rules", name, rest @ ..] => self.route_rule(self.rule(name)?, rest, method, call),
            _ => Err(Reply::problem(
                404,
                "no such call, expected \"rules\", \"lists\", \"status\" or \"openapi.json\"",
            )),
        }
    }

    fn route_rule(
        &self,
        rule: &RuleView,
        path: &[&str],
        method: &str,
        call: &Call,
    ) -> Result<Reply, Reply> {
        match (path, method) {
            ([], "GET") => self.read_rule(rule, call),
            ([], "PATCH") => self.change_rule(rule, call),
            ([], _) => Err(Reply::wrong_method("GET, PATCH")),
            (["override"], "DELETE") => self.restore_rule(rule, call),
            (["override"], _) => Err(Reply::wrong_method("DELETE")),
            (["keys"], "GET") => self.read_key(rule, call),
            (["keys"], "DELETE") => self.forgive_key(rule, call),
            (["keys"], _) => Err(Reply::wrong_method("GET, DELETE")),
            (["keys", "override"], "PUT") => self.limit_key(rule, call),
            (["keys", "override"], "DELETE") => self.restore_key(rule, call),
            (["keys", "override"], _) => Err(Reply::wrong_method("PUT, DELETE")),
            _ => Err(Reply::problem(
                404,
                "no such call, expected \"override\", \"keys\" or \"keys/override\" after a rule",
            )),
        }
    }
}

//! The JSON API.

mod access;
mod input;
mod lists;
mod reply;

use std::sync::Arc;

pub use access::Access;
pub use reply::Reply;

use crate::Keeper;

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
        match (path.as_slice(), call.method.as_str()) {
            (["lists"], "GET" | "HEAD") => self.describe_lists(call),
            (["lists"], _) => Err(Reply::wrong_method("GET")),
            (["lists", name], method) => {
                let list = self.list(name, &call.access)?;
                match method {
                    "GET" | "HEAD" => self.read_list(list, call),
                    "POST" => self.add_entries(list, call),
                    "DELETE" => self.remove_entries(list, call),
                    _ => Err(Reply::wrong_method("GET, POST, DELETE")),
                }
            }
            _ => Err(Reply::problem(404, "no such call, expected \"lists\" or \"lists/NAME\"")),
        }
    }
}

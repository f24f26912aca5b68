//! Many counters in few calls.

use limits::Millis;
use redis::Value;

use super::Client;
use crate::{Failure, Script};

impl Client {
    /// Runs a script that takes one argument for each counter, in as few calls as may be.
    pub(crate) fn run_each<T, R: Clone>(
        &mut self,
        script: &Script,
        (items, name): (&[T], fn(&T) -> u64),
        common: Option<&str>,
        encode: impl Fn(&T, Millis) -> Vec<u8>,
        decode: impl Fn(&[u8]) -> Result<Vec<R>, Failure>,
    ) -> Vec<Result<R, Failure>> {
        if items.is_empty() {
            return Vec::new();
        }
        let (server, batches) = (self.server.clone(), items.chunks(self.batch()));
        let batch = |index: usize| batches.clone().nth(index).unwrap_or_default();
        let keys = |index| batch(index).iter().map(|item| server.counter(name(item)));
        let values = self.run(
            script,
            batches.len(),
            |index| keys(index).next().unwrap_or_default(),
            |index, command, clock, deadline| {
                command.arg(batch(index).len());
                keys(index).for_each(|key| _ = command.arg(key));
                command.arg(deadline).arg(common);
                batch(index)
                    .iter()
                    .for_each(|item| _ = command.arg(encode(item, clock).as_slice()));
            },
        );
        let mut results = Vec::with_capacity(items.len());
        for (value, batch) in values.into_iter().zip(batches) {
            let replies = value.and_then(|value| match value {
                Value::BulkString(bytes) => decode(&bytes),
                _ => Ok(Vec::new()),
            });
            match replies {
                Ok(replies) if replies.len() == batch.len() => {
                    results.extend(replies.into_iter().map(Ok))
                }
                other => {
                    let failure = other.err().unwrap_or(Failure::new("a reply is malformed"));
                    results.extend(vec![Err(failure); batch.len()]);
                }
            }
        }
        results
    }
}

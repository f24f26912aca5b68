//! Keeps lists up to date with their files.

use std::thread;

use limits::Now;
use store::List;

use crate::{Notice, Notify, TICK};

/// It has a thread of its own, which nobody waits for: a large file takes seconds to read, and
/// must hold up neither the API nor the last save.
pub struct Watcher {
    pub lists: Vec<List>,
    pub clock: fn() -> Now,
    pub notify: Notify,
}

impl Watcher {
    pub fn run(self) -> ! {
        for list in &self.lists {
            if let Err(error) = list.check_file() {
                let name = &list.settings.name;
                (self.notify)(Notice::Warning(format!(
                    "workers will not see changes to list \"{name}\": {error}"
                )));
            }
        }
        loop {
            thread::sleep(TICK);
            for list in &self.lists {
                let name = &list.settings.name;
                (self.notify)(match list.watch_file((self.clock)()) {
                    Ok(None) => continue,
                    Ok(Some(count)) => {
                        Notice::Event(format!("list \"{name}\" has {count} entries from its file"))
                    }
                    Err(error) => {
                        Notice::Warning(format!("list \"{name}\" keeps its old entries: {error}"))
                    }
                });
            }
        }
    }
}

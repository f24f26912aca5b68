//! An accepted configuration, on its way into the workers.

use std::io;

use store::List;

use super::Config;

impl Config {
    /// The configuration has been accepted. Ties each rule to its zone.
    pub fn attach(&self) {
        self.board.get().inspect(|board| self.hand_out_panels(board));
        for list in &self.lists {
            list.scope.bind(std::iter::empty());
            list.scope.name_keys("list", b"", self.board.get());
        }
        for config in &self.zones {
            config.replaces.take().inspect(|old| old.retire());
            config.forgotten_reported.set(config.zone.get().map_or(0, |zone| zone.forgotten()));
        }
        for rule in self.rules.values() {
            self.zone(&rule.zone)
                .ok()
                .and_then(|it| it.zone.get())
                .inspect(|zone| rule.attach(zone, self.board.get()));
        }
        for step in self.steps.values() {
            let steering = self.steering_of(&step.rule);
            self.zone(&step.rule.zone).into_iter().for_each(|zone| step.attach(zone, steering));
        }
    }

    /// Prepares a freshly forked process, which may be one that `serves` no requests.
    pub fn join(&self, serves: bool) -> io::Result<()> {
        self.folder.get().iter().try_for_each(|folder| folder.join())?;
        self.board.get().filter(|_| serves).iter().try_for_each(|board| board.join())?;
        // Only the master needs it, and a worker would keep it from being freed.
        drop(self.unused.take());
        self.for_each_list(List::join)?;
        self.zones.iter().filter_map(|config| config.zone.get()).try_for_each(|zone| zone.join())
    }
}

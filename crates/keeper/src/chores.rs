//! The work that no request asks for.

use std::io;

use store::Ban;

use crate::Keeper;

impl Keeper {
    /// Does what is due. A worker that is `leaving` saves everything, and nothing else.
    pub(crate) fn do_chores(&self, leaving: bool) {
        let folder = self.folder.as_deref();
        for list in &self.lists {
            let tended = list.tend(folder, (self.clock)(), leaving, &mut self.report());
            self.check("list", &list.settings.name, tended);
        }
        for (name, zone) in &self.zones {
            let now = (self.clock)();
            if let Some(folder) = folder.filter(|_| leaving || zone.is_due_for_saving(now)) {
                self.check("zone", name, zone.save(name, folder, now, &mut self.report()));
            }
        }
    }

    pub(crate) fn record_bans(&self, bans: &mut Vec<(usize, Ban)>) {
        for (index, list) in self.lists.iter().enumerate() {
            let own: Vec<_> =
                bans.extract_if(.., |(of, _)| *of == index).map(|(_, ban)| ban).collect();
            if !own.is_empty() {
                self.check("list", &list.settings.name, list.record_bans(own));
            }
        }
    }

    fn check(&self, what: &str, name: &str, saved: io::Result<()>) {
        if let Err(error) = saved {
            self.report()(format!("{what} \"{name}\" works on, but cannot be saved: {error}"));
        }
    }
}

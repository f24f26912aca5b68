//! Which primary a node follows, of those that its Sentinels name.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use store::Lead;

use crate::sentinel_client::{Named, SentinelClient};
use crate::{Event, Failure, Health, Notify, Server};

const BETWEEN_QUESTIONS: Duration = Duration::from_millis(250);

/// With no answer from any for this long, the log is told.
const SILENCE: Duration = Duration::from_secs(5);

struct Sentinels {
    server: Arc<Server>,
    health: Health,
    notify: Notify,
    /// What each last said, if it answered.
    views: Vec<Option<Named>>,
    /// When one last did. `None` once their silence has been logged.
    heard: Option<Instant>,
}

/// Keeps asking, since after a failover the old primary may go on taking writes for a while.
/// Each Sentinel has a thread, so that a silent one holds nothing up.
pub(crate) fn watch(
    server: &Arc<Server>,
    health: &Health,
    lead: &Arc<Lead>,
    notify: &Notify,
) -> io::Result<()> {
    let all = Arc::new(Mutex::new(Sentinels {
        server: server.clone(),
        health: health.clone(),
        notify: notify.clone(),
        views: server.seeds.iter().map(|_| None).collect(),
        heard: Some(Instant::now()),
    }));
    for (index, seed) in server.seeds.iter().enumerate() {
        let (mut lookout, lead, all) =
            (SentinelClient::new(server, seed), lead.clone(), all.clone());
        thread::Builder::new().name("throttle lookout".into()).spawn(move || {
            loop {
                if let Some(answer) = lead.is_held().then(|| lookout.ask())
                    && let Ok(mut all) = all.lock()
                {
                    all.record_report(index, answer);
                }
                thread::sleep(BETWEEN_QUESTIONS);
            }
        })?;
    }
    Ok(())
}

impl Sentinels {
    fn record_report(&mut self, index: usize, answer: Result<Named, Failure>) {
        match &answer {
            Ok(_) => self.heard = Some(Instant::now()),
            Err(failure) if self.heard.take_if(|it| it.elapsed() > SILENCE).is_some() => {
                let cause = self.server.without_passwords(&failure.cause);
                self.warn(&format!("cannot follow a failover, as no Sentinel answers: {cause}"));
            }
            Err(_) => {}
        }
        if let Some(view) = self.views.get_mut(index) {
            *view = answer.ok();
        }
        self.follow();
    }

    /// The highest epoch has seen the latest failover. A lower one is that of a Sentinel that is
    /// behind, or of ones that were set up afresh, so it stands only if none is missing or the
    /// node's primary has failed.
    fn follow(&self) {
        let (known, answers) = (self.health.primary(), || self.views.iter().flatten());
        let Some(Named { host, port, epoch }) = answers().max_by_key(|it| it.epoch) else { return };
        let is_known = |it: &&Named| {
            known.as_ref().is_some_and(|known| (&known.0, known.1) == (&it.host, it.port))
        };
        match answers().filter(is_known).map(|it| it.epoch).max() {
            Some(vouched) if vouched == *epoch => return self.health.set_epoch(vouched),
            None if known.is_some()
                && *epoch <= self.health.epoch()
                && answers().count() < self.views.len()
                && !self.health.is_down() =>
            {
                return;
            }
            _ => {}
        }
        self.health.set_epoch(*epoch);
        self.health.set_primary(host, *port);
        if known.is_some() {
            self.warn(&format!("has a new primary, {host:?} port {port}"));
        }
    }

    fn warn(&self, news: &str) {
        (self.notify)(Event::Warning(format!("redis \"{}\" {news}", self.server.name)));
    }
}

//! What a test does to a server: it sends requests, moves the clock, and changes lists and rules.

use std::cell::RefCell;

use engine::plan::{Override, OverrideTarget, Rule};
use engine::worker::Task;
use limits::Millis;
use store::{Entry, List, Listing, Source, Until};

use super::server::{ELAPSED, HAS_WAKEUPS};
use super::{Request, Server, now};

pub struct Site<'r> {
    pub server: &'r Server,
    /// The requests that have not ended, oldest first.
    pub(super) requests: RefCell<Vec<Request<'r>>>,
}

impl<'r> Site<'r> {
    /// Starts a server that is never freed.
    pub fn new(config: &str) -> &'r Self {
        Self::on(Box::leak(Box::new(Server::new(config))))
    }

    /// For a test that starts many servers, and so must free each one's memory and files.
    pub fn on(server: &'r Server) -> &'r Self {
        Box::leak(Box::new(Self { server, requests: RefCell::default() }))
    }

    /// Sends a request, and leaves it in flight.
    pub fn open(&'r self, text: &str) -> Request<'r> {
        Request::start(self, text)
    }

    /// Sends a request that must not have to wait, and lets it end.
    pub fn get(&'r self, text: &str) -> Request<'r> {
        self.open(text).finish()
    }

    /// Sends the same request `count` times, one after another, and says how many passed.
    pub fn passes(&'r self, count: usize, text: &str) -> usize {
        (0..count).filter(|_| self.get(text) == "200").count()
    }

    /// Moves the clock, and stops at each timer on the way.
    pub fn advance(&self, time: Millis) {
        let end = ELAPSED.get() + time;
        self.run_until_idle();
        while let Some(next) = self.next_timer().filter(|next| *next <= end) {
            ELAPSED.set(next);
            self.run_until_idle();
        }
        ELAPSED.set(end);
    }

    fn next_timer(&self) -> Option<Millis> {
        let (tasks, requests) = (self.server.outbox.tasks.borrow(), self.requests.borrow());
        tasks.values().copied().chain(requests.iter().filter_map(|it| it.resumes_at())).min()
    }

    /// Runs the event loop until nothing more is due at this instant.
    pub fn run_until_idle(&self) {
        let Server { worker, outbox, wakeup_sockets, .. } = self.server;
        let is_due = |time: Millis| time <= ELAPSED.get();
        for _ in 0..10_000 {
            wakeup_sockets.iter().for_each(|socket| worker.read_wakeups(*socket));
            let task = outbox.tasks.borrow().iter().find(|it| is_due(*it.1)).map(|it| *it.0);
            let is_ready = |it: &Request<'_>| it.resumes_at().is_some_and(is_due);
            // The newest runs first, so that any order among waiters is the engine's doing.
            let request = self.requests.borrow().iter().copied().rfind(is_ready);
            if HAS_WAKEUPS.take() {
                worker.run(Task::DeliverWakeups);
            } else if let Some(request) = request {
                request.run();
            } else if let Some(task) = task {
                outbox.tasks.borrow_mut().remove(&task);
                worker.run(task);
            } else {
                return;
            }
        }
        panic!("the event loop spins");
    }

    /// The lines that have been logged since the last call.
    pub fn take_log(&self) -> Vec<String> {
        self.server.outbox.log.take()
    }

    pub fn rule(&self, name: &str) -> &'r Rule {
        self.server.runtime.rules.iter().find(|rule| rule.name() == name).expect(name)
    }

    /// Adds an entry to a list, for a time or for good.
    pub fn add_entry(&self, list: &str, entry: &str, ttl: Option<Millis>) {
        let list = self.server.runtime.lists.iter().find(|it| it.name() == list).expect(list);
        let entry = Entry::parse(entry, list.entries.settings.is_text).unwrap();
        let listing = Listing { entry, until: end(ttl), source: Source::Api, note: String::new() };
        add(&list.entries, listing);
    }

    /// Makes a live change to a local rule. The configuration must have a `throttle_api`.
    pub fn change(&self, rule: &str, target: OverrideTarget, to: Override, ttl: Option<Millis>) {
        let listing = target.listing(&self.rule(rule).spec, to, None, end(ttl), now());
        add(&self.server.runtime.local_overrides.as_ref().unwrap().set.borrow().list, listing);
    }
}

fn end(ttl: Option<Millis>) -> Until {
    ttl.map_or(Until::FOREVER, |ttl| Until(now().wall + ttl))
}

fn add(list: &List, listing: Listing) {
    list.add(vec![listing], None, now(), &mut |line| panic!("{line}")).unwrap();
}

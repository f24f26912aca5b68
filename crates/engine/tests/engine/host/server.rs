//! A configuration with its memory, and one worker with a fake event loop.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use engine::plan::{Environment, Plan, Runtime};
use engine::spec::LogLevel;
use engine::worker::{EventLoop, Task, Worker};
use fleet::Command;
use limits::{Millis, Now};
use store::{Ban, Inheritance, Pages};

use super::Config;

/// The wall clock starts at midnight on 1 January 2030, UTC, as every fixed window does.
const START: Now = Now { steady: 3_600_000, wall: 1_893_456_000_000 };

// The engine takes these two as plain functions. Each test has a thread to itself.
thread_local! {
    pub static ELAPSED: Cell<Millis> = const { Cell::new(0) };
    pub static HAS_WAKEUPS: Cell<bool> = const { Cell::new(false) };
}

pub fn now() -> Now {
    Now { steady: START.steady + ELAPSED.get(), wall: START.wall + ELAPSED.get() }
}

/// What the worker has handed to its event loop.
#[derive(Default)]
pub struct Outbox {
    /// With the elapsed time at which each is due.
    pub tasks: RefCell<BTreeMap<Task, Millis>>,
    pub commands: RefCell<Vec<Command>>,
    pub bans: RefCell<Vec<(usize, Ban)>>,
    pub log: RefCell<Vec<String>>,
}

struct FakeLoop(Rc<Outbox>);

impl EventLoop for FakeLoop {
    fn now(&self) -> Now {
        now()
    }

    fn now_in_micros(&self) -> u64 {
        now().steady * 1000
    }

    fn schedule(&self, task: Task, delay: Millis) {
        self.0.tasks.borrow_mut().entry(task).or_insert(ELAPSED.get() + delay);
    }

    fn send_to_redis(&self, _: usize, commands: Vec<Command>) {
        self.0.commands.borrow_mut().extend(commands);
    }

    fn record_ban(&self, list: usize, ban: Ban) {
        self.0.bans.borrow_mut().push((list, ban));
    }

    fn log(&self, level: LogLevel, line: &str) {
        self.0.log.borrow_mut().push(format!("{level:?}: {line}"));
    }
}

pub struct Server {
    pub config: Config,
    pub runtime: Runtime,
    /// For each of the configuration's blocks.
    pub plans: Vec<Plan>,
    pub worker: Worker,
    pub outbox: Rc<Outbox>,
    pub wakeup_sockets: Vec<usize>,
}

impl Server {
    /// Also sets the clock back to its start.
    pub fn new(text: &str) -> Self {
        ELAPSED.set(0);
        let config = Config::read(text, Path::new("/nowhere")).unwrap();
        let zones = config.spec.zones.iter();
        let environment = Environment {
            previous: None,
            inheritance: Inheritance::default(),
            fresh_pages: zones.map(|it| (it.name.text.clone(), Pages::anywhere(it.size))).collect(),
            trusted_proxies: Default::default(),
            worker_user: 0,
            is_test: false,
            clock: &now,
            log: &|_, line| panic!("logged at the start: {line}"),
            warn: &|line| panic!("warned at the start: {line}"),
        };
        let runtime = Runtime::new(&config.spec, environment).unwrap();
        runtime.accept();
        runtime.join(true).unwrap();

        let plans = config.blocks.iter().map(|block| runtime.plan(&block.spec)).collect();
        let outbox = Rc::<Outbox>::default();
        let worker = Worker::new(&runtime, Box::new(FakeLoop(outbox.clone())));
        let sockets = worker.open_wakeup_sockets(|| HAS_WAKEUPS.set(true)).unwrap();
        let wakeup_sockets = sockets.into_iter().map(|(number, _)| number).collect();
        Self { config, runtime, plans, worker, outbox, wakeup_sockets }
    }

    /// The index of a location's block and plan.
    pub fn location(&self, name: &str) -> usize {
        self.config.blocks.iter().position(|block| block.name == name).expect(name)
    }
}

//! A real Redis, on a Unix socket of its own.

use std::cell::{Cell, RefCell};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed, TestRunner};
use store::Stats;
use throttle_fleet::{Client, Health, Server, Topology, Trust};

pub struct Redis {
    server: Child,
    pub url: String,
    pub connection: RefCell<redis::Connection>,
    keys: Cell<u32>,
    _folder: tempfile::TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("redis");
        let mut command = Command::new("redis-server");
        command
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null());
        let (server, url) = (
            command.spawn().expect("redis-server is installed"),
            format!("unix://{}", socket.display()),
        );
        let client = redis::Client::open(url.as_str()).unwrap();
        let connect = |_| {
            let connection = client.get_connection().ok();
            if connection.is_none() {
                std::thread::sleep(Duration::from_millis(10));
            }
            connection
        };
        let connection = (0..2000).find_map(connect).expect("redis-server starts").into();
        Self { server, url, connection, keys: Cell::new(0), _folder: folder }
    }

    pub fn client(&self, stats: &Stats) -> Client {
        let mut server =
            Server::new("test".into(), &[&self.url], Topology::Single, &Trust::default()).unwrap();
        server.timeout = Duration::from_secs(30);
        Client::new(server.into(), Health { stats: stats.blocks(&["test".into()]).remove(0) })
    }

    pub fn new_key(&self) -> u32 {
        self.keys.replace(self.keys.get() + 1)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

pub fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })
}

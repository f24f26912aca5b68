//! What comes from Redis's side: its URLs, and the counters in its replies. Nothing is connected to.
#![no_main]

use fleet::{Reply, Server, Topology, Trust};
use libfuzzer_sys::fuzz_target;

const PASSWORD: &str = "correct-horse";

fuzz_target!(|bytes: &[u8]| {
    for reply in Reply::decode(bytes).unwrap_or_default() {
        reply.standing();
    }

    // A `*` stands for the password. However wrong its URL is, no error may repeat it.
    let text = String::from_utf8_lossy(bytes).replace('*', PASSWORD);
    let urls: Vec<_> = text.split(' ').collect();
    for topology in [Topology::Single, Topology::Cluster] {
        if let Err(error) = Server::new("fleet".into(), &urls, topology, &Trust::default()) {
            assert!(!error.to_string().contains(PASSWORD), "{error}");
        }
    }
});

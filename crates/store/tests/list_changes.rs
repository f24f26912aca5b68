//! A list's entries from the API and from bans.
#![cfg(test)]

mod support;

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::{fs, thread};

use limits::Millis;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::*;
use tempfile::TempDir;
use throttle_store::*;

const BAN_TIME: Millis = 1000;
const BAN_MAX: Millis = 10_000;

/// A blacklist with its state folder and its clock.
struct Node {
    list: List,
    folder: Folder,
    directory: TempDir,
    time: Millis,
}

fn unexpected(report: String) {
    panic!("{report}");
}

impl Node {
    fn new(max_entries: u32) -> Self {
        let settings = ListSettings {
            name: "banned".into(),
            role: Role::Blacklist,
            is_shared: false,
            is_text: false,
            max_entries,
            ban_time: BAN_TIME,
            ban_max: BAN_MAX,
        };
        let directory = TempDir::new().unwrap();
        let folder = Folder::prepare(directory.path(), 0).unwrap();
        Self { list: List::create(settings, at(0)).unwrap(), folder, directory, time: 0 }
    }

    fn add(&self, listings: impl IntoIterator<Item = Listing>) -> Result<u64, ChangeError> {
        let listings = listings.into_iter().collect();
        self.list.add(listings, Some(&self.folder), at(self.time), &mut unexpected)
    }

    fn remove(&self, keys: &[u32]) -> u64 {
        let entries: Vec<_> = keys.iter().copied().map(entry).collect();
        self.list.remove(&entries, Some(&self.folder), at(self.time), &mut unexpected).unwrap()
    }

    /// Gives the ban's length.
    fn ban(&self, key: u32) -> Result<Millis, BanError> {
        let ban = self.list.ban(entry(key), "rule".into(), at(self.time))?;
        self.list.record_bans(vec![ban.clone()], at(0)).unwrap();
        Ok(ban.length)
    }

    fn wait(&mut self, gap: Millis) {
        self.time += gap;
        self.list.maintain(Some(&self.folder), at(self.time), false, &mut unexpected).unwrap();
    }

    /// Starts again from the disk as it is.
    fn crash(&mut self) {
        self.list = List::create(self.list.settings.clone(), at(self.time)).unwrap();
        self.list.load(&self.folder, at(self.time), &mut unexpected).unwrap();
    }

    fn restart(&mut self) {
        self.list.maintain(Some(&self.folder), at(self.time), true, &mut unexpected).unwrap();
        self.crash();
    }

    fn until(&self, key: u32) -> Option<Until> {
        self.list.find(&entry(key)).filter(|until| until.is_ahead(at(self.time)))
    }

    /// Each cursor goes by way of its text, as it does through the API.
    fn pages(&self, mut from: Option<Cursor>, size: usize) -> Vec<Listing> {
        let mut all = Vec::new();
        loop {
            let (page, next) = self.list.page(from, size, &|_| true, at(self.time)).unwrap();
            assert!(page.len() == size || page.len() < size && next.is_none());
            all.extend(page);
            let Some(next) = next else { return all };
            from = Some(next.to_string().parse().unwrap());
        }
    }

    fn file_size(&self) -> u64 {
        fs::metadata(self.directory.path().join("banned.blacklist")).map_or(0, |it| it.len())
    }
}

/// No two overlap.
fn entry(key: u32) -> Entry {
    match key % 3 {
        0 => Entry::range(Ipv4Addr::from(key << 8).into(), 32),
        1 => Entry::range(Ipv4Addr::from(key << 8).into(), 24),
        _ => Entry::range((u128::from(key) << 64).to_be_bytes().into(), 64),
    }
    .unwrap()
}

fn forever(key: u32) -> Listing {
    Listing { entry: entry(key), until: Until::FOREVER, source: Source::Api, note: String::new() }
}

fn ending(key: u32, time: Millis) -> Listing {
    Listing { until: Until(at(time).wall), ..forever(key) }
}

/// Fills the journal quickly.
fn wordy(listing: Listing) -> Listing {
    Listing { note: "n".repeat(1000), ..listing }
}

#[test]
fn the_latest_end_among_nested_ranges_counts() {
    let node = Node::new(10);
    let ranges = [("0.0.0.0/0", 1), ("192.0.2.0/24", 3), ("192.0.2.7", 2), ("::/0", 4), ("::1", 5)];
    let listing =
        |(text, end)| Listing { entry: Entry::parse(text, false).unwrap(), ..ending(0, end) };
    node.add(ranges.map(listing)).unwrap();
    let probes = [("192.0.2.7", 3), ("192.0.2.255", 3), ("192.0.3.0", 1), ("::", 4), ("::1", 5)];
    for (address, end) in probes {
        assert_eq!(node.list.find_client(address.parse().unwrap()), Some(Until(at(end).wall)));
    }
}

#[test]
fn bans_double_up_to_their_cap_through_restarts() {
    let mut node = Node::new(10);
    for length in [1000, 2000, 4000, 8000, BAN_MAX, BAN_MAX] {
        assert_eq!(node.ban(1), Ok(length));
        node.wait(length - 1);
        assert_eq!(node.ban(1), Err(BanError::AlreadyListed));
        node.wait(1);
        assert_eq!(node.until(1), None);
        node.restart();
    }
    node.wait(BAN_MAX - 1);
    assert_eq!(node.ban(1), Ok(BAN_MAX));
    node.wait(2 * BAN_MAX);
    assert_eq!(node.ban(1), Ok(BAN_TIME));
}

#[test]
fn a_ban_recorded_late_undoes_nothing_that_came_after_it() {
    let mut node = Node::new(10);
    let late = [1, 2, 3].map(|key| node.list.ban(entry(key), "late".into(), at(0)).unwrap());
    assert_eq!(node.remove(&[1]), 1);
    node.add([forever(2)]).unwrap();
    node.time = BAN_TIME;
    node.ban(3).unwrap();
    node.list.record_bans(late.into(), at(0)).unwrap();

    node.time = 0;
    let expected = [None, Some(Until::FOREVER), Some(Until(at(3 * BAN_TIME).wall))];
    assert_eq!([1, 2, 3].map(|key| node.until(key)), expected);
    node.restart();
    assert_eq!([1, 2, 3].map(|key| node.until(key)), expected);
}

#[test]
fn a_full_list_takes_all_or_none_and_drops_nothing() {
    let mut node = Node::new(10);
    node.add((0..8).map(forever).chain([ending(8, 500)])).unwrap();
    let refused = node.add([ending(0, 1), forever(20), forever(21)]);
    assert!(matches!(refused, Err(ChangeError::Full { held: 9, most: 10, wanted: 2 })));
    node.crash();
    assert_eq!((node.until(0), node.until(20)), (Some(Until::FOREVER), None));

    assert_eq!(node.add([forever(20), forever(20)]).unwrap(), 1);
    assert_eq!(node.add([wordy(forever(0))]).unwrap(), 0);
    assert!(node.add([forever(21)]).is_err());
    node.time = 500;
    assert_eq!(node.add([forever(21)]).unwrap(), 1);
    assert_eq!((node.list.entries(), node.pages(None, 3).len()), (10, 10));
}

#[test]
fn bans_leave_a_tenth_to_the_operator_and_free_their_places() {
    let mut node = Node::new(100);
    assert!((0..90).all(|key| node.ban(key).is_ok()));
    assert_eq!((node.ban(90), node.until(90)), (Err(BanError::Full), None));
    assert_eq!(node.add((100..110).map(forever)).unwrap(), 10);
    node.wait(BAN_TIME);
    assert_eq!((node.list.entries(), node.ban(90)), (10, Ok(BAN_TIME)));
}

#[test]
fn a_change_that_cannot_be_saved_is_not_made() {
    let mut node = Node::new(10);
    let obstacle = node.directory.path().join("banned.blacklist.new");
    fs::create_dir(&obstacle).unwrap();
    assert!(matches!(node.add([forever(1)]), Err(ChangeError::Disk(_))));
    assert_eq!((node.until(1), node.list.entries()), (None, 0));

    fs::remove_dir(obstacle).unwrap();
    node.add([forever(2)]).unwrap();
    node.crash();
    assert_eq!(node.pages(None, 10), [forever(2)]);
}

#[test]
fn paging_goes_on_across_compactions() {
    for compactions in 1..4 {
        let mut node = Node::new(1000);
        node.add((0..100).map(forever)).unwrap();
        let (first, cursor) = node.list.page(None, 40, &|_| true, at(0)).unwrap();
        assert!(first.into_iter().eq((0..40).map(forever)));
        node.remove(&[0, 39, 40]);
        for _ in 0..compactions {
            node.add((100..500).map(|key| wordy(ending(key, node.time + 1)))).unwrap();
            node.wait(1000);
            assert!(node.file_size() < 10_000);
        }
        assert!(node.pages(cursor, 7).into_iter().eq((41..100).map(forever)));
    }
}

#[test]
fn lookups_miss_nothing_while_another_thread_grows_the_index() {
    for _ in 0..5 {
        let mut node = Node::new(100_000);
        node.add((0..300).map(forever)).unwrap();
        let reader = node.list.handle().unwrap();
        thread::scope(|scope| {
            let growing = scope.spawn(move || {
                for round in 1..12 {
                    let keys = (0..1 << (round + 3)).map(|key| 1000 + key);
                    let passing = keys.map(|key| ending(key, node.time + 1500));
                    node.add(passing.chain((0..100).map(forever))).unwrap();
                    node.wait(1000 * (1 + round % 2));
                }
            });
            while !growing.is_finished() {
                assert!((0..300).all(|key| reader.find(&entry(key)) == Some(Until::FOREVER)));
                assert!((300..330).all(|key| reader.find(&entry(key)).is_none()));
            }
        });
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Keys, each with how long it lasts.
    Add(Vec<(u32, Option<Millis>)>),
    Remove(Vec<u32>),
    Ban(u32),
    Wait(Millis),
    Restart,
}

const KEYS: u32 = 40;

fn step() -> impl Strategy<Value = Step> {
    let lasting = (0..KEYS, prop::option::weighted(0.9, 1..3000u64));
    prop_oneof![
        5 => prop::collection::vec(lasting, 0..12).prop_map(Step::Add),
        2 => prop::collection::vec(0..KEYS, 0..6).prop_map(Step::Remove),
        8 => (0..KEYS / 8).prop_map(Step::Ban),
        5 => (0..3000u64).prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ]
}

/// What each key was last listed as, at which turn, and its ban's length. Nothing is swept.
#[derive(Default)]
struct Model {
    keys: HashMap<u32, (Listing, usize, Millis)>,
    turn: usize,
}

impl Model {
    fn put(&mut self, key: u32, listing: Listing, ban_length: Millis) {
        self.turn += 1;
        self.keys.insert(key, (listing, self.turn, ban_length));
    }

    fn until(&self, key: u32, time: Millis) -> Option<Until> {
        Some(self.keys.get(&key)?.0.until).filter(|until| until.is_ahead(at(time)))
    }

    fn ban(&mut self, key: u32, time: Millis) -> Result<Millis, BanError> {
        if self.until(key, time).is_some() {
            return Err(BanError::AlreadyListed);
        }
        let recent = self.keys.get(&key).filter(|it| at(time).wall < it.0.until.0 + BAN_MAX);
        let length = recent.map_or(0, |it| it.2 * 2).clamp(BAN_TIME, BAN_MAX);
        let (source, note) = (Source::Ban, "rule".into());
        self.put(key, Listing { source, note, ..ending(key, time + length) }, length);
        Ok(length)
    }

    fn listings(&self, time: Millis) -> Vec<Listing> {
        let mut all: Vec<_> =
            self.keys.values().filter(|it| it.0.until.is_ahead(at(time))).collect();
        all.sort_by_key(|it| it.1);
        all.into_iter().map(|it| it.0.clone()).collect()
    }
}

fn take(step: Step, node: &mut Node, model: &mut Model) {
    let time = node.time;
    match step {
        Step::Add(keys) => {
            let (mut listings, mut new) = (Vec::new(), 0);
            for (key, ttl) in keys {
                let listing = wordy(ttl.map_or(forever(key), |ttl| ending(key, time + ttl)));
                new += u64::from(model.until(key, time).is_none());
                model.put(key, listing.clone(), 0);
                listings.push(listing);
            }
            assert_eq!(node.add(listings).unwrap(), new);
        }
        Step::Remove(keys) => {
            let listed: HashSet<_> =
                keys.iter().filter(|key| model.until(**key, time).is_some()).collect();
            assert_eq!(node.remove(&keys), listed.len() as u64);
            model.keys.retain(|key, _| !keys.contains(key));
        }
        Step::Ban(key) => assert_eq!(node.ban(key), model.ban(key, time)),
        Step::Wait(gap) => node.wait(gap),
        Step::Restart => node.restart(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_list_changes_as_a_map_does(steps in prop::collection::vec(step(), 600), size in 1..9usize) {
        let (mut node, mut model, mut compactions) = (Node::new(1000), Model::default(), 0);
        for step in steps {
            let before = node.file_size();
            take(step, &mut node, &mut model);
            compactions += u32::from(node.file_size() < before);
            for key in 0..KEYS {
                prop_assert_eq!(node.until(key), model.until(key, node.time));
            }
            prop_assert_eq!(node.pages(None, size), model.listings(node.time));
        }
        node.wait(1000);
        prop_assert_eq!(node.list.entries(), model.listings(node.time).len() as u64);
        prop_assert!(compactions >= 2);
    }
}

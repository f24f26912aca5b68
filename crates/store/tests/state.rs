//! The state files: what they keep, and what becomes of damaged ones.
#![cfg(test)]

mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;

use limits::*;
use support::*;
use tempfile::TempDir;
use throttle_store::*;

const MINUTE: Millis = 60_000;

/// Files that each version of each format wrote. They stand for those on users' disks, and so are
/// never written again.
const LIST: (&str, &[u8]) = ("banned.blacklist", include_bytes!("fixtures/v1/banned.blacklist"));
const COUNTS: (&str, &[u8]) = ("default.counts", include_bytes!("fixtures/v1/default.counts"));

const SHARED_LIST: (&str, &[u8]) =
    ("banned.blacklist", include_bytes!("fixtures/v2/banned.blacklist"));

/// The same as `LIST` and `COUNTS`, in blocks.
const LIST_3: (&str, &[u8]) = ("banned.blacklist", include_bytes!("fixtures/v3/banned.blacklist"));
const COUNTS_2: (&str, &[u8]) = ("default.counts", include_bytes!("fixtures/v2/default.counts"));

/// A state folder, and what has been reported of it.
struct Disk {
    directory: TempDir,
    folder: Folder,
    reports: Vec<String>,
}

impl Disk {
    fn new(files: &[(&str, &[u8])]) -> Self {
        let directory = TempDir::new().unwrap();
        let folder = Folder::prepare(directory.path(), 0).unwrap();
        let disk = Self { directory, folder, reports: Vec::new() };
        files.iter().for_each(|(name, bytes)| fs::write(disk.path(name), bytes).unwrap());
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn list(&mut self, now: Now) -> List {
        self.list_of(Role::Blacklist, now)
    }

    fn list_of(&mut self, role: Role, now: Now) -> List {
        let settings = ListSettings {
            name: "banned".into(),
            role,
            is_shared: false,
            is_text: true,
            max_entries: 100,
            ban_time: 10 * MINUTE,
            ban_max: 60 * MINUTE,
        };
        let list = List::create(settings, now).unwrap();
        list.load(&self.folder, now, &mut |it| self.reports.push(it)).unwrap();
        list
    }

    fn add(&mut self, list: &List, text: &str) {
        let listings = vec![listing(Entry::text(text.as_bytes()), None, Source::Api, "")];
        list.add(listings, Some(&self.folder), at(0), &mut |it| self.reports.push(it)).unwrap();
    }

    fn zone(&mut self, now: Now) -> Rc<Zone> {
        let report = &mut |it| self.reports.push(it);
        Zone::load(region(1 << 20), "default", &self.folder, now, report).unwrap().into()
    }

    fn save(&mut self, zone: &Zone, now: Now) {
        zone.save("default", &self.folder, now, &mut |it| self.reports.push(it)).unwrap();
    }

    /// One file was reported, by its new name, and holds just these bytes.
    fn assert_set_aside(&self, bytes: &[u8]) {
        let aside = self.folder.damaged_files().unwrap();
        assert_eq!((aside.len(), self.reports.len()), (1, 1), "{bytes:?}");
        assert!(self.reports[0].contains(&aside[0]));
        assert_eq!(fs::read(self.path(&aside[0])).unwrap(), bytes);
    }
}

fn listing(entry: Entry, end: Option<Millis>, source: Source, note: &str) -> Listing {
    let until = end.map_or(Until::FOREVER, |end| Until(at(end).wall));
    Listing { entry, until, source, note: note.into() }
}

fn range(text: &str) -> Entry {
    Entry::parse(text, false).unwrap()
}

fn listings(list: &List, now: Now) -> Vec<Listing> {
    list.page(None, 100, &|_| true, now).unwrap().0
}

/// The machine has just been started again, and its steady clock with it.
fn rebooted(time: Millis) -> Now {
    Now { steady: 5, ..at(time) }
}

/// Charges a key of a lasting rule of 10r/h, and gives what it has used.
fn spend(zone: &Rc<Zone>, kind: RuleKind, key: u32, cost: u32, now: Now) -> u32 {
    let terms = Rule::new(zone, "quota", kind, "10r/h").costing(cost).terms;
    let key = zone.key_space(b"quota", kind.stored_as()).fingerprint(&key.to_le_bytes());
    let key = zone.key_under(key, Rate::parse(b"10r/h").unwrap().period);
    10 - decide_alone(Claim { terms: &terms, key }, || now).unwrap_or_else(|it| it.remaining)
}

/// Of each kind of rule.
fn used(zone: &Rc<Zone>, key: u32, now: Now) -> [u32; 3] {
    [RuleKind::TokenBucket, RuleKind::FixedWindow, RuleKind::SlidingWindow]
        .map(|it| spend(zone, it, key, 0, now))
}

fn spend_each(zone: &Rc<Zone>, key: u32, cost: u32, now: Now) {
    KINDS.into_iter().for_each(|kind| _ = spend(zone, kind, key, cost, now));
}

#[test]
fn lists_of_versions_1_and_3_are_read() {
    [LIST, LIST_3].into_iter().for_each(assert_list_is_read);
}

fn assert_list_is_read(file: (&str, &[u8])) {
    let (mut disk, now) = (Disk::new(&[file]), rebooted(15 * MINUTE));
    let list = disk.list(now);
    let expected = [
        listing(range("203.0.113.0/24"), None, Source::Api, "crawler"),
        listing(Entry::text("clé".as_bytes()), Some(60 * MINUTE), Source::Api, ""),
        listing(range("2001:db8::/64"), Some(20 * MINUTE), Source::Ban, "rule perip"),
    ];
    assert_eq!(listings(&list, now), expected);
    assert!(expected.iter().all(|it| list.find(&it.entry) == Some(it.until)));
    // The file also has an entry that was removed, and a first ban that has ended.
    assert_eq!(list.find(&range("192.0.2.1")), None);
    assert_eq!(list.ban(range("192.0.2.2"), String::new(), now).unwrap().length, 20 * MINUTE);
    assert_eq!(disk.reports, [""; 0]);
}

#[test]
fn counts_of_versions_1_and_2_are_read() {
    [COUNTS, COUNTS_2].into_iter().for_each(assert_counts_are_read);
}

fn assert_counts_are_read(file: (&str, &[u8])) {
    // In the snapshot, key 1 has spent 4 and key 2 has spent 10. Key 1's next 3 were appended.
    let (mut disk, now) = (Disk::new(&[file]), rebooted(12 * MINUTE));
    let zone = disk.zone(now);
    assert_eq!([1, 2, 3].map(|key| used(&zone, key, now)), [[5, 7, 7], [8, 10, 10], [0; 3]]);
    assert_eq!(disk.reports, [""; 0]);
}

/// Every truncation, and every byte with one bit flipped and with all.
fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).flat_map(|at| {
        let flipped = |mask: u8| [&bytes[..at], &[bytes[at] ^ mask], &bytes[at + 1..]].concat();
        [bytes[..at].to_vec(), flipped(1 << (at % 8)), flipped(0xff)]
    })
}

#[test]
fn a_damaged_list_of_version_1_is_set_aside_unread() {
    for bytes in damaged(LIST.1) {
        let mut disk = Disk::new(&[(LIST.0, &bytes)]);
        let list = disk.list(at(0));
        assert_eq!((listings(&list, at(0)), list.entries()), (vec![], 0));
        disk.assert_set_aside(&bytes);
    }
}

#[test]
fn damaged_counts_of_version_1_are_set_aside_unread() {
    for bytes in damaged(COUNTS.1) {
        let mut disk = Disk::new(&[(COUNTS.0, &bytes)]);
        let zone = disk.zone(at(0));
        assert_eq!([1, 2].map(|key| used(&zone, key, at(0))), [[0; 3]; 2]);
        disk.assert_set_aside(&bytes);
    }
}

#[test]
fn a_file_of_the_other_format_is_set_aside() {
    let mut disk = Disk::new(&[(LIST.0, COUNTS.1)]);
    assert_eq!(disk.list(at(0)).entries(), 0);
    disk.assert_set_aside(COUNTS.1);
}

#[test]
fn a_file_cut_short_while_in_use_is_set_aside_and_written_anew() {
    let (mut disk, cut) = (Disk::new(&[LIST]), &LIST.1[..LIST.1.len() - 1]);
    let list = disk.list(at(0));
    fs::write(disk.path(LIST.0), cut).unwrap();
    disk.add(&list, "new");
    assert_eq!(listings(&disk.list(at(0)), at(0)), listings(&list, at(0)));
    disk.assert_set_aside(cut);
}

#[test]
fn an_append_that_was_never_confirmed_is_ignored() {
    let mut disk = Disk::new(&[LIST]);
    let list = disk.list(at(0));
    disk.add(&list, "confirmed");
    let (mut expected, confirmed) = (listings(&list, at(0)), fs::read(disk.path(LIST.0)).unwrap());
    disk.add(&list, "never confirmed");
    let tail = fs::read(disk.path(LIST.0)).unwrap().split_off(confirmed.len());
    assert!(!tail.is_empty());

    expected.push(listing(Entry::text(b"next"), None, Source::Api, ""));
    for written in 1..=tail.len() {
        let mut disk = Disk::new(&[(LIST.0, &[&confirmed, &tail[..written]].concat())]);
        let list = disk.list(at(0));
        disk.add(&list, "next");
        assert_eq!(listings(&disk.list(at(0)), at(0)), expected);
        assert_eq!(disk.reports, [""; 0]);
    }

    let mut disk = Disk::new(&[(COUNTS.0, &[COUNTS.1, &tail].concat())]);
    assert_eq!(used(&disk.zone(at(0)), 1, at(0)), [7; 3]);
}

#[test]
fn downtime_passes_for_counts_as_uptime_does() {
    let (mut disk, zone) = (Disk::new(&[]), zone(1 << 20));
    spend_each(&zone, 1, 10, at(0));
    disk.save(&zone, at(MINUTE));
    for (minutes, expected) in [(1, [10; 3]), (30, [5, 10, 10]), (59, [1, 10, 10]), (66, [0; 3])] {
        let now = rebooted(minutes * MINUTE);
        assert_eq!(used(&disk.zone(now), 1, now), expected, "after {minutes} minutes");
    }
}

#[test]
fn a_wall_clock_that_is_far_off_at_the_start_does_no_harm() {
    for (wall, expected) in [(1000, 10), (at(0).wall * 2, 0)] {
        let now = Now { steady: 5, wall };
        let zone = Disk::new(&[COUNTS]).zone(now);
        assert_eq!(spend(&zone, RuleKind::TokenBucket, 2, 0, now), expected);
        spend_each(&zone, 3, 4, now);
        assert_eq!(used(&zone, 3, now), [4; 3]);
    }
}

#[test]
fn only_counts_that_changed_are_appended() {
    let (mut disk, zone) = (Disk::new(&[]), zone(1 << 20));
    let mut save = || {
        disk.save(&zone, at(0));
        fs::metadata(disk.path(COUNTS.0)).unwrap().len()
    };
    (0..2000).for_each(|key| spend_each(&zone, key, 1, at(0)));
    let snapshot = save();
    assert_eq!(save(), snapshot);
    for key in [7, 7, 2000] {
        spend_each(&zone, key, 2, at(0));
        assert!((snapshot + 1..snapshot + 1000).contains(&save()));
    }

    let loaded = disk.zone(rebooted(0));
    assert_eq!([7, 2000].map(|key| used(&loaded, key, rebooted(0))), [[5; 3], [2; 3]]);
    assert!((8..2000).all(|key| used(&loaded, key, rebooted(0)) == [1; 3]));
}

#[test]
fn counts_add_up_over_restarts_and_only_lasting_ones_do() {
    let mut disk = Disk::new(&[]);
    for starts in 0..4 {
        let zone = disk.zone(at(0));
        let brief = Rule::new(&zone, "brief", RuleKind::FixedWindow, "5r/m");
        assert_eq!((used(&zone, 1, at(0)), brief.used(1, 0)), ([starts; 3], 0));
        spend_each(&zone, 1, 1, at(0));
        assert!(brief.ask(1, 1, 0).fits);
        disk.save(&zone, at(0));
    }
    assert_eq!(disk.reports, [""; 0]);
}

#[test]
fn a_retired_zone_does_not_undo_its_successors_counts() {
    let mut disk = Disk::new(&[COUNTS]);
    let old = disk.zone(at(0));
    let new = Rc::new(Zone::succeed(region(2 << 20), &old, at(0)).unwrap());
    old.retire();
    spend_each(&new, 1, 2, at(0));
    disk.save(&new, at(0));
    disk.save(&old, at(0));
    assert_eq!(used(&disk.zone(at(0)), 1, at(0)), [9; 3]);
    assert_eq!(disk.reports, [""; 0]);
}

#[test]
fn a_shared_list_of_version_2_opens_whole() {
    let mut disk = Disk::new(&[SHARED_LIST]);
    let (page, _) = disk.list(at(0)).page(None, 10, &|_| true, at(0)).unwrap();
    assert_eq!(page, [listing(Entry::text(b"kept"), None, Source::Api, "a note")]);
    assert!(disk.reports.is_empty(), "{:?}", disk.reports);
}

/// A block holds no more than this many of the entries below.
const ENTRIES_IN_A_BLOCK: usize = 16;

fn texts(list: &List) -> BTreeSet<String> {
    listings(list, at(0)).iter().map(|it| it.entry.to_string()).collect()
}

/// The name and bytes of a file in which 40 texts were added and the first then removed, and the
/// 39 that are left.
fn list_with_removal(role: Role) -> (String, Vec<u8>, BTreeSet<String>) {
    let mut disk = Disk::new(&[]);
    let list = disk.list_of(role, at(0));
    let entry = |number: u32| Entry::text(format!("key{number:02}").as_bytes());
    let all = (0..40).map(|number| listing(entry(number), None, Source::Api, "")).collect();
    list.add(all, Some(&disk.folder), at(0), &mut drop).unwrap();
    list.remove(&[entry(0)], Some(&disk.folder), at(0), &mut drop).unwrap();
    let name = list.settings.identity();
    let bytes = fs::read(disk.path(&name)).unwrap();
    (name, bytes, texts(&list))
}

/// Every `step`th byte, with one bit flipped.
fn flips(bytes: &[u8], step: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).step_by(step).map(|at| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1 << (at % 8);
        bytes
    })
}

#[test]
fn a_flipped_bit_costs_a_blacklist_one_block_and_never_a_removal() {
    let (name, bytes, expected) = list_with_removal(Role::Blacklist);
    for bytes in flips(&bytes, 1) {
        let mut disk = Disk::new(&[(&name, &bytes)]);
        let kept = texts(&disk.list(at(0)));
        assert!(kept.is_subset(&expected) && kept.len() + ENTRIES_IN_A_BLOCK >= expected.len());
        assert_eq!(texts(&disk.list(at(0))), kept, "the next start finds the same");
        disk.assert_set_aside(&bytes);
    }
}

#[test]
fn a_blacklist_that_is_cut_short_keeps_the_blocks_before_the_cut() {
    let (name, bytes, _) = list_with_removal(Role::Blacklist);
    for length in (28..bytes.len()).step_by(13) {
        let mut disk = Disk::new(&[(&name, &bytes[..length])]);
        // An entry takes 21 bytes, and a little of a frame.
        assert!(texts(&disk.list(at(0))).len() + ENTRIES_IN_A_BLOCK >= (length - 28) / 22);
        disk.assert_set_aside(&bytes[..length]);
    }
}

#[test]
fn whitelists_and_live_changes_are_read_whole_or_not_at_all() {
    for role in [Role::Whitelist, Role::Changes] {
        let (name, bytes, expected) = list_with_removal(role);
        for bytes in flips(&bytes, 11) {
            let mut disk = Disk::new(&[(&name, &bytes)]);
            assert_eq!(texts(&disk.list_of(role, at(0))), expected);
            disk.assert_set_aside(&bytes);
        }

        // Both copies of the removal are lost.
        let cut = &bytes[..bytes.len() - 32];
        for bytes in [cut.to_vec(), [cut, &[0; 32]].concat(), [&[0; 28], &cut[28..]].concat()] {
            let mut disk = Disk::new(&[(&name, &bytes)]);
            assert_eq!(disk.list_of(role, at(0)).entries(), 0);
            disk.assert_set_aside(&bytes);
        }
    }
}

#[test]
fn a_flipped_bit_costs_a_zone_one_block() {
    let (mut disk, zone) = (Disk::new(&[]), zone(1 << 20));
    for keys in [0..30, 30..40] {
        keys.for_each(|key| _ = spend(&zone, RuleKind::TokenBucket, key, 3, at(0)));
        disk.save(&zone, at(0));
    }
    for bytes in flips(&fs::read(disk.path(COUNTS.0)).unwrap(), 3) {
        let mut disk = Disk::new(&[(COUNTS.0, &bytes)]);
        let [first, second] = [(); 2].map(|()| {
            let zone = disk.zone(at(0));
            (0..40).filter(|key| spend(&zone, RuleKind::TokenBucket, *key, 0, at(0)) == 3).count()
        });
        assert!(first >= 30 && second == first, "{first} and then {second} of 40 keys");
        disk.assert_set_aside(&bytes);
    }
}

#[test]
fn a_zone_with_only_short_counts_has_no_file() {
    let (mut disk, zone) = (Disk::new(&[]), zone(1 << 20));
    assert!(!zone.expect_counts_of(Rate::parse(b"5r/59m").unwrap().period));
    assert!(Rule::new(&zone, "brief", RuleKind::FixedWindow, "5r/59m").ask(1, 1, 0).fits);
    disk.save(&zone, at(0));
    assert!(!disk.path(COUNTS.0).exists());
}

#[test]
fn two_copies_of_a_zone_keep_each_others_counts() {
    for is_rolled_back in [false, true] {
        let mut disk = Disk::new(&[]);
        let old = disk.zone(at(0));
        spend_each(&old, 1, 1, at(0));
        disk.save(&old, at(0));
        let new = Rc::new(Zone::succeed(region(2 << 20), &old, at(0)).unwrap());
        old.retire();
        if is_rolled_back {
            old.join().unwrap();
        }
        for (zone, key, cost) in [(&new, 1, 5), (&old, 2, 2), (&new, 3, 3), (&old, 4, 4)] {
            spend_each(zone, key, cost, at(0));
            disk.save(zone, at(0));
        }
        disk.save(&new, at(0));
        for zone in [old, new, disk.zone(at(0))] {
            assert_eq!(
                [1, 2, 3, 4].map(|key| used(&zone, key, at(0))),
                [6, 2, 3, 4].map(|n| [n; 3])
            );
        }
        assert_eq!(disk.reports, [""; 0]);
    }
}

#[test]
fn an_older_file_of_the_same_zone_is_not_merged() {
    let mut disk = Disk::new(&[]);
    let (zone, kind) = (disk.zone(at(0)), RuleKind::TokenBucket);
    spend(&zone, kind, 1, 9, at(0));
    disk.save(&zone, at(0));
    let backup = fs::read(disk.path(COUNTS.0)).unwrap();
    zone.forget(zone.key_space(b"quota", kind.stored_as()).fingerprint(&1u32.to_le_bytes()));
    zone.mark_for_snapshot();
    disk.save(&zone, at(0));

    fs::write(disk.path(COUNTS.0), backup).unwrap();
    disk.save(&zone, at(0));
    assert_eq!([zone, disk.zone(at(0))].map(|zone| spend(&zone, kind, 1, 0, at(0))), [0, 0]);
}

#[test]
fn the_old_format_is_written_while_an_old_binary_shares_the_list() {
    let mut disk = Disk::new(&[LIST]);
    let mut old_master = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    // No worker of this version has joined the list, just as if version 0.1.0 had made it.
    let (old, mut inheritance) = (disk.list(at(0)), Inheritance::default());
    old.keep_in(&mut inheritance).unwrap();
    inheritance.old_master = Some(old_master.id());
    let settings = old.settings.clone();
    drop(old);
    let list = List::inherit(&settings, &mut inheritance).unwrap().unwrap();

    disk.add(&list, "beside the old binary");
    assert_eq!(fs::read(disk.path(LIST.0)).unwrap()[8], 1);
    assert_eq!(texts(&disk.list(at(0))), texts(&list));

    old_master.wait().unwrap();
    disk.add(&list, "after it");
    assert_eq!(fs::read(disk.path(LIST.0)).unwrap()[8], 3);
    assert_eq!(texts(&disk.list(at(0))), texts(&list));
}

#[test]
fn workers_with_different_folders_take_turns() {
    let (disks, zone) = ([Disk::new(&[]), Disk::new(&[])], zone(1 << 20));
    let mut turns = Vec::new();
    for time in (0..30_000).step_by(100) {
        // The first always asks first.
        turns.extend((0..2).filter(|&it| zone.is_due_for_saving(&disks[it].folder, at(time))));
    }
    assert_eq!(turns[..6], [0, 1, 0, 1, 0, 1]);
    assert!(turns.len() <= 7, "{turns:?}");
}

//! What is kept of a state file that is damaged or cut short.

use super::*;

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

/// A block holds no more than this many of the entries below.
const ENTRIES_IN_A_BLOCK: usize = 16;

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

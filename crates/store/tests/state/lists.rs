//! Lists in each version of their format.

use std::process::{Command, Stdio};

use super::*;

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
fn a_shared_list_of_version_2_opens_whole() {
    let mut disk = Disk::new(&[SHARED_LIST]);
    let (page, _) = disk.list(at(0)).page(None, 10, &|_| true, at(0)).unwrap();
    assert_eq!(page, [listing(Entry::text(b"kept"), None, Source::Api, "a note")]);
    assert!(disk.reports.is_empty(), "{:?}", disk.reports);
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

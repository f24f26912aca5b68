//! State files, as a zone's and as a list's. One is read whole, or set aside and reported.
//! What is left in its place is sound.
#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use store::{Folder, Report, Zone};
use tempfile::TempDir;
use throttle_fuzz::{NOW, empty_list, small_region};

/// With the length and checksums made right, or no changed record would get past them.
fn mended(file: &[u8]) -> Option<Vec<u8>> {
    let (header, records) = file.split_at_checked(28)?;
    let mut file = header[..12].to_vec();
    file.extend((records.len() as u64).to_le_bytes());
    file.extend(crc32fast::hash(records).to_le_bytes());
    file.extend(crc32fast::hash(&file).to_le_bytes());
    file.extend(records);
    Some(file)
}

/// The same bytes as one sound block, so that changed records reach the readers of blocks too.
fn in_one_block(file: &[u8]) -> Option<Vec<u8>> {
    let (header, records) = file.split_at_checked(28)?;
    let length = u16::try_from(records.len()).ok()?.to_le_bytes();
    let crc = crc32fast::hash(&[&header[..8], records].concat()).to_le_bytes();
    mended(&[header, &[0xf5, 0xb1], &length, &crc, records].concat())
}

fn check(name: &str, bytes: &[u8], load: impl Fn(&Folder, Report<'_>)) {
    let directory = TempDir::new().unwrap();
    let folder = Folder::prepare(directory.path(), 0).unwrap();
    fs::write(directory.path().join(name), bytes).unwrap();
    let mut reports = 0;
    load(&folder, &mut |_| reports += 1);
    assert_eq!(reports, folder.damaged_files().unwrap().len());
    load(&folder, &mut |report| panic!("{report}"));
}

fuzz_target!(|bytes: &[u8]| {
    for bytes in [Some(bytes.to_vec()), mended(bytes), in_one_block(bytes)].iter().flatten() {
        check("zone.counts", bytes, |folder, report| {
            Zone::load(small_region(), "zone", folder, NOW, report).unwrap();
        });
        check("list.blacklist", bytes, |folder, report| {
            let list = empty_list("list", true);
            list.load(folder, NOW, report).unwrap();
            list.page(None, 100, &|_| true, NOW).unwrap();
        });
    }
});

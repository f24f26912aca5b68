//! State files, as a zone's and as a list's. One is read whole, or set aside and reported.
#![no_main]

use std::fs;
use std::path::Path;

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

fn check(path: &Path, bytes: &[u8], load: impl FnOnce(Report<'_>)) {
    fs::write(path, bytes).unwrap();
    let mut reports = 0;
    load(&mut |_| reports += 1);
    assert_eq!(reports, u32::from(!path.exists()));
}

fuzz_target!(|bytes: &[u8]| {
    let directory = TempDir::new().unwrap();
    let folder = Folder::prepare(directory.path(), 0).unwrap();
    for bytes in [Some(bytes), mended(bytes).as_deref()].into_iter().flatten() {
        check(&directory.path().join("zone.counts"), bytes, |report| {
            Zone::load(small_region(), "zone", &folder, NOW, report).unwrap();
        });
        check(&directory.path().join("list.blacklist"), bytes, |report| {
            let list = empty_list("list", true);
            list.load(&folder, NOW, report).unwrap();
            list.page(None, 100, &|_| true, NOW).unwrap();
        });
    }
});

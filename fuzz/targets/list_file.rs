//! A list's file, as one of addresses and as one of texts.
#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use store::FileError;
use tempfile::NamedTempFile;
use throttle_fuzz::{checked_listings, empty_list};

fuzz_target!(|bytes: &[u8]| {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    for is_text in [false, true] {
        match empty_list("listed", is_text).with_file(file.path(), None) {
            Ok((list, _)) => assert!(checked_listings(&list).len() as u64 <= list.file_entries()),
            // It goes to the error log, where a line of its own could pass for nginx's.
            Err(error @ FileError::Line { .. }) => assert!(!error.to_string().contains('\n')),
            Err(error) => panic!("{error}"),
        }
    }
});

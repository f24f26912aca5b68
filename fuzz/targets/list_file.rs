//! A list's file, as one of addresses and as one of texts.
#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use store::{FileError, ListFile, Opened};
use tempfile::NamedTempFile;
use throttle_fuzz::{NOW, checked_listings, empty_list};

fuzz_target!(|bytes: &[u8]| {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    for is_text in [false, true] {
        let source = ListFile { path: file.path().into(), key_is_address: false };
        match empty_list("listed", is_text).with_file(source, None, NOW) {
            Ok(Opened { list, .. }) => {
                assert!(checked_listings(&list).len() as u64 <= list.file_entries())
            }
            // It goes to the error log, where a line of its own could pass for nginx's.
            Err(error @ (FileError::Line { .. } | FileError::Archive(_))) => {
                assert!(!error.to_string().contains('\n'))
            }
            Err(error) => panic!("{error}"),
        }
    }
});

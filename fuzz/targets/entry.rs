//! A list's entries, times and cursors. Whatever the API shows, it must take back unchanged.
#![no_main]

use libfuzzer_sys::fuzz_target;
use store::{Cursor, Entry, Until};

fuzz_target!(|bytes: &[u8]| {
    let key = Entry::text(bytes);
    assert_eq!(Entry::text(key.to_string().as_bytes()), key);

    let Ok(text) = str::from_utf8(bytes) else { return };
    for is_text in [false, true] {
        if let Ok(entry) = Entry::parse(text, is_text) {
            assert_eq!(Entry::parse(&entry.to_string(), is_text), Ok(entry));
        }
    }
    if let Ok(until) = Until::parse(text)
        && let Some(time) = until.timestamp()
    {
        assert_eq!(Until::parse(&time.to_string()), Ok(until));
    }
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string().parse().ok(), Some(cursor));
    }
});

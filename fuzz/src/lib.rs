//! The memory that several targets fill, on a clock that stands still.

use limits::Now;
use store::{List, ListSettings, Listing, Region, Role, memory_file};

/// The start of 2027.
pub const NOW: Now = Now { steady: 1000, wall: 1_798_761_600_000 };

pub fn small_region() -> Region {
    const SIZE: usize = 1 << 16;
    Region::new(memory_file("zone", SIZE as u64).unwrap(), SIZE).unwrap()
}

pub fn empty_list(name: &str, is_text: bool) -> List {
    let settings = ListSettings {
        name: name.into(),
        role: Role::Blacklist,
        is_shared: false,
        is_text,
        max_entries: 8,
        ban_time: 60_000,
        ban_max: 600_000,
    };
    List::create(settings, NOW).unwrap()
}

/// Pages through a list, and checks that a request would match whatever it shows.
pub fn checked_listings(list: &List) -> Vec<Listing> {
    let (mut listings, mut cursor) = list.page(None, 3, &|_| true, NOW).unwrap();
    while cursor.is_some() {
        let (page, next) = list.page(cursor, 3, &|_| true, NOW).unwrap();
        assert_ne!(next, cursor);
        listings.extend(page);
        cursor = next;
    }
    for listing in &listings {
        let until = list.find(&listing.entry);
        assert!(until.is_some_and(|until| until.is_ahead(NOW)), "{listing:?} is not matched");
    }
    listings
}

//! The `RateLimit-Policy` and `RateLimit` fields of draft-ietf-httpapi-ratelimit-headers.

use std::ptr;

use arrayvec::ArrayVec;

use super::state::Check;
use super::{Host, OutOfMemory, Session};
use crate::spec::{LONGEST_NAME, MOST_RULES};

/// A comma, a quoted name, and two parameters of at most 25 characters.
const LONGEST_ITEM: usize = 3 + LONGEST_NAME + 2 * 25;

/// A structured-field list, with room for an item for each rule. Names need no escaping.
#[derive(Default)]
struct FieldList(ArrayVec<u8, { MOST_RULES * LONGEST_ITEM }>);

impl FieldList {
    /// Starts an item with the name of the check's rule.
    #[inline(always)]
    fn start_item(&mut self, check: &Check<'_>) {
        self.push(if self.0.is_empty() { b"\"" } else { b",\"" });
        self.push(check.rule.name().as_bytes());
    }

    #[inline(always)]
    fn push(&mut self, text: &[u8]) {
        let _ = self.0.try_extend_from_slice(text);
    }

    #[inline(always)]
    fn push_number(&mut self, before: &[u8], number: u64) {
        self.push(before);
        self.push(itoa::Buffer::new().format(number).as_bytes());
    }

    fn add_policy(&mut self, check: &Check<'_>) {
        self.start_item(check);
        self.push_number(b"\";q=", check.rate().count.into());
        if check.counts_slots() {
            self.push(b";qu=\"concurrent-requests\"");
        } else {
            self.push_number(b";w=", check.rate().period.millis().div_ceil(1000));
        }
    }

    fn add_standing(&mut self, check: &Check<'_>) {
        self.start_item(check);
        self.push_number(b"\";r=", check.claim.verdict.remaining.into());
        if !check.counts_slots() {
            self.push_number(b";t=", check.claim.verdict.more_in.div_ceil(1000));
        }
    }
}

impl<'r, H: Host<'r>> Session<H> {
    /// Sets both fields from all the rules that are shown. The newest `count` checks are new.
    pub(super) fn show_limits(self, count: usize) -> Result<(), OutOfMemory> {
        // A rule that has judged the request twice is shown as it last did.
        let (mut shown, mut replace) = (ArrayVec::<&Check, MOST_RULES>::new(), false);
        for (index, check) in self.host.history().checks().enumerate().filter(|(_, it)| it.is_shown)
        {
            replace |= index >= count;
            if !shown.iter().any(|later| ptr::eq(later.rule, check.rule)) {
                let _ = shown.try_push(check);
            }
        }

        let (mut policy, mut standing) = (FieldList::default(), FieldList::default());
        for check in shown.iter().rev() {
            policy.add_policy(check);
            standing.add_standing(check);
        }
        self.host.show_limits(&policy.0, &standing.0, replace)
    }
}

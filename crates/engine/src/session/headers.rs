//! The `RateLimit-Policy` and `RateLimit` fields of draft-ietf-httpapi-ratelimit-headers.

use std::ptr;

use arrayvec::ArrayVec;

use super::state::Check;
use super::{Host, OutOfMemory, Session};
use crate::spec::{LONGEST_NAME, MOST_RULES};

/// A comma, a quoted name, and two parameters of at most 25 characters.
const LONGEST_ITEM: usize = 3 + LONGEST_NAME + 2 * 25;

/// A structured-field list, with room for an item for each rule. Names need no escaping.
struct FieldList(ArrayVec<u8, { MOST_RULES * LONGEST_ITEM }>);

impl FieldList {
    #[inline(always)]
    fn push(&mut self, text: &[u8]) {
        let _ = self.0.try_extend_from_slice(text);
    }

    #[inline(always)]
    fn push_number(&mut self, before: &[u8], number: u64) {
        self.push(before);
        self.push(itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline(always)]
    fn add_policy(&mut self, check: &Check<'_>) {
        let (rule, rate) = (check.rule, check.rate());
        if rate == rule.spec.rate.default {
            self.push(rule.usual_policy.get_or_init(|| policy_item(check)));
        } else {
            self.write_policy(check);
        }
    }

    #[inline(never)]
    fn write_policy(&mut self, check: &Check<'_>) {
        self.push(b"\"");
        self.push(check.rule.name().as_bytes());
        self.push_number(b"\";q=", check.rate().count.into());
        if check.counts_slots() {
            self.push(b";qu=\"concurrent-requests\"");
        } else {
            self.push_number(b";w=", check.rate().period.millis().div_ceil(1000));
        }
    }

    #[inline(always)]
    fn add_standing(&mut self, check: &Check<'_>) {
        self.push(b"\"");
        self.push(check.rule.name().as_bytes());
        self.push_number(b"\";r=", check.claim.verdict.remaining.into());
        if !check.counts_slots() {
            self.push_number(b";t=", check.claim.verdict.more_in.div_ceil(1000));
        }
    }
}

#[cold]
fn policy_item(check: &Check<'_>) -> Box<[u8]> {
    let mut item = FieldList(ArrayVec::new());
    item.write_policy(check);
    item.0.as_slice().into()
}

impl<'r, H: Host<'r>> Session<H> {
    /// Sets both fields from all the rules that are shown. The newest `count` checks are new.
    #[inline(never)]
    pub(super) fn show_limits(self, count: usize) -> Result<(), OutOfMemory> {
        // A rule that has judged the request twice is shown as it last did.
        let (mut shown, mut replace) = (ArrayVec::<&Check, MOST_RULES>::new(), false);
        for (index, check) in self.host.history().checks().enumerate() {
            if check.is_shown() {
                replace |= index >= count;
                if !shown.iter().any(|later| ptr::eq(later.rule, check.rule)) {
                    let _ = shown.try_push(check);
                }
            }
        }

        let mut policy = FieldList(ArrayVec::new());
        let mut standing = FieldList(ArrayVec::new());
        while let Some(check) = shown.pop() {
            policy.add_policy(check);
            standing.add_standing(check);
            if !shown.is_empty() {
                policy.push(b",");
                standing.push(b",");
            }
        }
        self.host.show_limits(&policy.0, &standing.0, replace)
    }
}

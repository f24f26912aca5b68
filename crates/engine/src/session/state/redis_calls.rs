//! A request's calls to Redis, one for each shared rule that had to ask.

use std::cell::RefCell;
use std::ptr;

use fleet::Grant;

use crate::plan::Rule;
use crate::worker::{CallState, RedisCall};

/// What a request is waiting to hear from Redis, or has heard and not yet used.
#[derive(Default)]
pub struct RedisCalls<'r>(RefCell<Vec<(&'r Rule, RedisCall<'r>)>>);

impl<'r> RedisCalls<'r> {
    pub fn add(&self, rule: &'r Rule, call: RedisCall<'r>) {
        self.0.borrow_mut().push((rule, call));
    }

    /// How the rule's call stands, if it has made one.
    pub fn state(&self, rule: &Rule) -> Option<CallState> {
        let calls = self.0.borrow();
        calls.iter().find(|(caller, _)| ptr::eq(*caller, rule)).map(|(_, call)| call.state())
    }

    /// Ends the rule's call, and keeps what Redis granted.
    pub fn spend(&self, rule: &Rule) -> Option<Grant> {
        let mut calls = self.0.borrow_mut();
        let index = calls.iter().position(|(caller, _)| ptr::eq(*caller, rule))?;
        calls.swap_remove(index).1.spend()
    }

    /// Ends every call, which gives back what Redis has granted or goes on to grant.
    pub fn cancel(&self) {
        self.0.take();
    }
}

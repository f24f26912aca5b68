//! The decision on a request: its lists first, and then its rules, all or none.
//!
//! [`Session::decide_as`] is the only way in which a request is decided. It *resolves* each rule
//! into a [`Check`], has the store *prepare* and *commit* their claims, and acts on the verdicts.

mod ban;
mod follow_up;
mod key;
mod lists;
mod log;
mod metrics;
mod proxy;
mod queue;
mod redis;
mod refusal;
mod resolve;

use std::ptr;

use arrayvec::ArrayVec;
use limits::RuleKind;

use super::state::{Check, Event};
use super::{Action, Checkpoint, Host, OutOfMemory, Session};
use crate::plan::{Checks, Rule, Shape};
use crate::spec::{Logging, MOST_RULES};
use lists::Screening;

/// One arrival of a request at a checkpoint.
#[derive(Clone, Copy)]
struct Visit {
    logging: Logging,
    checkpoint: Checkpoint,
    /// Whether the request has met no list or rule before.
    is_first: bool,
}

impl Checkpoint {
    /// Whether the block answers the request by itself, with no authentication and no upstream.
    fn is_return(self) -> bool {
        matches!(self, Self::Return | Self::Preflight)
    }
}

impl<'r, H: Host<'r>> Session<H> {
    /// Picks the instance of the decision that fits the checks.
    #[inline(always)]
    pub(super) fn decide(
        self,
        checks: &'r Checks,
        checkpoint: Checkpoint,
    ) -> Result<Action, OutOfMemory> {
        let visit =
            Visit { logging: checks.logging, checkpoint, is_first: self.host.history().is_empty() };
        match (checks.shape, checks.steps.first()) {
            (Shape::OnePlainRule, Some(step))
                if visit.is_first && !step.rule.may_have_overrides() =>
            {
                self.decide_as::<1>(checks, Visit { is_first: true, ..visit })
            }
            (Shape::Empty, _) => Ok(Action::Pass),
            _ => self.decide_any(checks, visit),
        }
    }

    #[inline(never)]
    fn decide_any(self, checks: &'r Checks, visit: Visit) -> Result<Action, OutOfMemory> {
        self.decide_as::<MOST_RULES>(checks, visit)
    }

    /// Decides a request against checks that have at most `N` rules. If `N` is one, that rule is
    /// [plain](Rule::is_plain) and has no override, and the compiler leaves out what it never needs.
    #[inline(always)]
    fn decide_as<const N: usize>(
        self,
        checks: &'r Checks,
        visit: Visit,
    ) -> Result<Action, OutOfMemory> {
        let is_plain = N == 1;
        self.sample_for_untrusted_proxy(checks);
        let is_whitelisted = match self.screen(&checks.lists, visit)? {
            Screening::Unlisted => false,
            Screening::Whitelisted => true,
            Screening::Settled(action) => return Ok(action),
        };

        let (mut resolved, mut paced) = (ArrayVec::<Check<'r>, N>::new(), Vec::new());
        for step in checks.steps.iter().take(N) {
            let (rule, count) = (&*step.rule, resolved.len());
            // A whitelist holds against all but a breaker.
            if is_whitelisted && rule.spec.kind != RuleKind::Breaker
                || !visit.is_first && self.is_done_with(rule)
            {
                continue;
            }
            self.resolve(step, visit, &mut resolved)?;
            let Some(check) = resolved.get(count) else { continue };
            if !visit.is_first && self.has_been_judged(check) {
                resolved.truncate(count);
            } else if is_plain {
                break;
            } else if rule.bans_only_if_overridden
                && !check.claim.dry
                && self.is_banned_by_dry_rule(rule, visit)?
            {
                return Ok(Action::Refuse);
            } else if check.only_paces() {
                // It is decided as the response is sent.
                paced.extend(resolved.pop());
            } else {
                check.claim.prefetch();
            }
        }

        // Prepare each claim under its lock, and commit all or none.
        let admitted = store::decide::<N>(
            &mut resolved,
            #[inline(always)]
            || self.host.now(),
        );
        if !is_plain
            && !admitted
            && let Some(longest) = self.try_waiting(&mut resolved)?
        {
            return Ok(Action::Wait(longest));
        }

        let mut is_routine = visit.is_first && paced.is_empty();
        for (index, check) in resolved.iter().take(N).enumerate() {
            if let Err(error) = self.record_check(check) {
                resolved.iter().take(N).skip(index).for_each(|check| self.release_slots(check));
                return Err(error);
            }
            self.count(check);
            is_routine &= check.is_routine() && (is_plain || !check.rule.is_followed_up);
        }
        if is_routine { Ok(Action::Pass) } else { self.conclude(visit, resolved.len(), paced) }
    }

    /// Acts on a decision that is more than a plain pass. Its checks are the newest `count`.
    #[inline(never)]
    fn conclude(
        self,
        visit: Visit,
        count: usize,
        paced: Vec<Check<'r>>,
    ) -> Result<Action, OutOfMemory> {
        let (mut is_shown, mut refusing) = (false, None::<&Check>);
        for check in self.host.history().checks().take(count) {
            is_shown |= check.is_shown();
            if check.claim.verdict.is_charged() && check.rule.is_followed_up {
                self.follow_up(check)?;
            }
            self.log_check(check, visit.logging);
            if check.refuses() {
                self.count_towards_ban(check, visit.logging)?;
                // The longest wait is the only honest one. Of equals, the first rule applied.
                if refusing.is_none_or(|other| other.retry_after() <= check.retry_after()) {
                    refusing = Some(check);
                }
            }
        }
        if !visit.is_first {
            self.stop_waiting();
        }
        if is_shown {
            self.show_limits(count)?;
        }
        if let Some(check) = refusing {
            return self.refuse_by_rule(check, count);
        }
        paced.into_iter().try_for_each(|check| self.start_pacing(check))?;
        Ok(Action::Pass)
    }

    /// Adds a decided check to the history, from which its slots are released in the end.
    #[inline(always)]
    fn record_check(self, check: &Check<'r>) -> Result<(), OutOfMemory> {
        if check.holds_slots() {
            self.host.call_at_end()?;
        }
        self.record_with(|| Event::Judged(*check))
    }

    /// The earlier checks of a rule that count as having judged the request. One that had room,
    /// but charged nothing because another rule refused, does not.
    fn earlier_checks(self, rule: &'r Rule) -> impl Iterator<Item = &'r Check<'r>> {
        let checks = self.host.history().checks().filter(move |it| ptr::eq(it.rule, rule));
        checks.filter(|it| it.claim.dry || it.outcome() != store::Outcome::Uncharged)
    }

    /// Whether a rule has judged the request for good, so that it need not be resolved again.
    #[inline(never)]
    fn is_done_with(self, rule: &'r Rule) -> bool {
        self.earlier_checks(rule).any(|it| !it.claim.dry && !it.is_unauthenticated)
    }

    #[inline(never)]
    fn has_been_judged(self, check: &Check<'r>) -> bool {
        self.earlier_checks(check.rule).any(|earlier| earlier.stands_for(check))
    }
}

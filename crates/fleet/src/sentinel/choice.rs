//! Chooses the primary that a node follows, from what its Sentinels say. There is no I/O here.

/// The primary as one Sentinel names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedPrimary {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// A number that rises with each failover that the Sentinel has heard of.
    pub(crate) epoch: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice<'a> {
    /// The answers say nothing that can be trusted.
    Keep,
    /// The node's primary is the right one, and has this epoch.
    Confirm(u64),
    Follow(&'a NamedPrimary),
}

/// Chooses by the latest answer of each Sentinel, which is `None` for a silent one. `current` is
/// the node's primary, and `is_down` says whether that is out of reach.
///
/// The highest epoch has seen the latest failover. If it is no higher than the node's own, it
/// comes from a Sentinel that is behind, or from Sentinels that were set up afresh. When none of
/// them names the node's primary, it then counts only if all have answered or that primary is down.
pub(super) fn choose<'a>(
    answers: &'a [Option<NamedPrimary>],
    current: Option<&NamedPrimary>,
    is_down: bool,
) -> Choice<'a> {
    let named = || answers.iter().flatten();
    let Some(newest) = named().max_by_key(|it| it.epoch) else { return Choice::Keep };
    let Some(current) = current else { return Choice::Follow(newest) };
    let of_current = named().filter(|it| it.host == current.host && it.port == current.port);
    let is_one_silent = answers.contains(&None);
    match of_current.map(|it| it.epoch).max() {
        Some(epoch) if epoch == newest.epoch => Choice::Confirm(epoch),
        None if newest.epoch <= current.epoch && is_one_silent && !is_down => Choice::Keep,
        _ => Choice::Follow(newest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(host: &str, epoch: u64) -> Option<NamedPrimary> {
        Some(NamedPrimary { host: host.into(), port: 6379, epoch })
    }

    /// Checks the choice of a node that follows "a" at epoch 5, in every order of the answers.
    #[track_caller]
    fn assert_choice(mut answers: [Option<NamedPrimary>; 3], is_down: bool, expected: Choice<'_>) {
        for other in [1, 2, 1, 2, 1, 2] {
            answers.swap(0, other);
            assert_eq!(choose(&answers, named("a", 5).as_ref(), is_down), expected, "{answers:?}");
        }
    }

    #[test]
    fn silence_changes_nothing() {
        assert_eq!(choose(&[None, None], None, true), Choice::Keep);
        assert_choice([None, None, None], true, Choice::Keep);
    }

    #[test]
    fn a_node_with_no_primary_takes_the_highest_epoch_so_far() {
        let answers = [named("a", 0), named("b", 2), None, named("c", 1)];
        assert_eq!(choose(&answers, None, false), Choice::Follow(&named("b", 2).unwrap()));
    }

    #[test]
    fn one_sentinel_that_has_seen_a_failover_is_enough() {
        let new = named("b", 6).unwrap();
        assert_choice([named("a", 5), named("a", 5), named("b", 6)], false, Choice::Follow(&new));
        assert_choice([None, None, named("b", 6)], false, Choice::Follow(&new));
    }

    #[test]
    fn another_port_on_the_same_host_is_another_primary() {
        let new = NamedPrimary { port: 6380, ..named("a", 6).unwrap() };
        assert_choice([named("a", 5), None, Some(new.clone())], false, Choice::Follow(&new));
    }

    #[test]
    fn sentinels_that_are_behind_are_outvoted_by_one_that_is_not() {
        assert_choice([named("b", 4), named("b", 4), named("a", 5)], true, Choice::Confirm(5));
    }

    #[test]
    fn a_tie_goes_to_the_current_primary() {
        assert_choice([named("a", 7), named("b", 7), named("c", 7)], true, Choice::Confirm(7));
    }

    #[test]
    fn an_old_epoch_is_ignored_while_a_sentinel_is_silent_and_the_primary_works() {
        assert_choice([named("b", 4), named("b", 4), None], false, Choice::Keep);
        assert_choice([named("b", 5), None, None], false, Choice::Keep);
    }

    #[test]
    fn an_old_epoch_is_followed_once_the_primary_is_down() {
        assert_choice([named("b", 4), None, None], true, Choice::Follow(&named("b", 4).unwrap()));
    }

    #[test]
    fn sentinels_that_were_all_set_up_afresh_are_followed() {
        let new = named("b", 0).unwrap();
        assert_choice([named("b", 0), named("b", 0), named("b", 0)], false, Choice::Follow(&new));
        assert_choice([named("a", 0), named("a", 0), named("a", 0)], false, Choice::Confirm(0));
    }
}

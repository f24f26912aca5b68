//! The circuit breaker, on virtual time.
#![cfg(test)]

use limits::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use throttle_limits as limits;

const RULE: Breaker = Breaker {
    error_ratio: Ratio::HALF,
    slow: Some((Ratio::HALF, 500)),
    min_requests: 4,
    window: 10_000,
    open: 5000,
};

fn at(steady: Millis) -> Now {
    Now { steady, wall: 0 }
}

/// One key, stored between calls as a zone stores it, and forgotten as soon as it may be.
#[derive(Default)]
struct Key(Circuit);

impl Key {
    fn at(&mut self, time: Millis) -> &mut Circuit {
        let words = self.0.pack();
        assert_eq!((words[2] | words[5]) >> 48, 0);
        self.0 =
            Some(Circuit::unpack(words)).filter(|it| it.empty_in(at(time)) > 0).unwrap_or_default();
        &mut self.0
    }

    fn admit(&mut self, time: Millis) -> Passage {
        RULE.admit(self.at(time), 7, at(time))
    }

    fn end(
        &mut self,
        probe: bool,
        failed: bool,
        admitted: Millis,
        time: Millis,
    ) -> Option<Transition> {
        RULE.record(self.at(time), Observation { failed, millis: 1, probe, admitted }, at(time))
    }

    fn answer(&mut self, failed: bool, time: Millis) -> Option<Transition> {
        self.end(false, failed, time, time)
    }

    /// Opened at 1000.
    fn opened() -> Self {
        let mut key = Self::default();
        assert_eq!(
            [(); 4].map(|()| key.answer(true, 1000)),
            [None, None, None, Some(Transition::Tripped)]
        );
        key
    }
}

#[test]
fn it_refuses_while_open_then_lets_one_probe_decide() {
    let mut key = Key::opened();
    assert_eq!(key.admit(1000), Passage::Refuse { wait: 5000 });
    assert_eq!(
        [5999, 6000].map(|time| RULE.phase(key.at(time), at(time))),
        [Phase::Open, Phase::Probing]
    );
    assert_eq!(
        [6000, 6000].map(|time| key.admit(time)),
        [Passage::Probe, Passage::Refuse { wait: 1000 }]
    );
    assert_eq!(key.end(true, true, 6000, 6100), Some(Transition::Reopened));
    assert_eq!(
        [11_099, 11_100].map(|time| key.admit(time)),
        [Passage::Refuse { wait: 1 }, Passage::Probe]
    );
    assert_eq!(key.end(true, false, 11_100, 11_200), Some(Transition::Closed));
    assert_eq!(key.admit(11_200), Passage::Pass);
    assert_eq!(key.answer(true, 11_200), None, "it counts afresh");
}

#[test]
fn slow_answers_open_it_and_a_slow_probe_fails() {
    let mut circuit = Circuit::default();
    let shifts = [500, 500, 500, 501, 501, 501].map(|millis| {
        RULE.record(
            &mut circuit,
            Observation { failed: false, millis, probe: false, admitted: 0 },
            at(1000),
        )
    });
    assert_eq!(shifts.iter().position(Option::is_some), Some(5));
    assert_eq!(RULE.admit(&mut circuit, 7, at(6000)), Passage::Probe);
    let slow = Observation { failed: false, millis: 501, probe: true, admitted: 6000 };
    assert_eq!(RULE.record(&mut circuit, slow, at(6501)), Some(Transition::Reopened));
}

#[test]
fn requests_from_before_it_opened_change_nothing() {
    let mut key = Key::opened();
    assert_eq!(key.end(false, false, 1000, 2000), None);
    assert_eq!(key.admit(6000), Passage::Probe);
    assert_eq!([true, false].map(|failed| key.end(false, failed, 1000, 6001)), [None; 2]);
    assert_eq!(key.end(true, false, 6000, 6002), Some(Transition::Closed));
    key.answer(false, 6003);
    for time in [6004, 61_000, 601_000] {
        assert_eq!([(); 9].map(|()| key.end(false, true, 1000, time)), [None; 9]);
    }
}

#[test]
fn an_abandoned_probe_makes_way_for_one_other() {
    let mut key = Key::opened();
    key.admit(6000);
    let probe = key.at(6001).probe().unwrap();
    assert_eq!(probe, Probe { owner: 7, admitted: 6000 });
    key.at(6001).abandon_probe(probe);
    assert_eq!(key.admit(6001), Passage::Probe);
    key.at(6002).abandon_probe(probe);
    assert!(matches!(key.admit(6002), Passage::Refuse { .. }));
}

#[test]
fn a_probe_that_hangs_is_replaced_but_may_still_close_it() {
    let mut key = Key::opened();
    let passages = [6000, 15_999, 16_000, 26_000].map(|time| key.admit(time));
    assert_eq!(
        passages,
        [Passage::Probe, Passage::Refuse { wait: 1 }, Passage::Probe, Passage::Probe]
    );
    assert_eq!(key.end(true, true, 6000, 26_001), None);
    assert_eq!(key.end(true, false, 16_000, 26_002), Some(Transition::Closed));
    assert_eq!(key.end(true, true, 26_000, 26_003), None);
}

#[test]
fn it_opens_within_its_window_after_any_amount_of_success() {
    let mut key = Key::default();
    assert!((0..100_000).all(|time| key.answer(false, time).is_none()));
    let opened = (100_000..).find(|time| key.answer(true, *time).is_some()).unwrap();
    assert!((104_000..=105_000).contains(&opened), "{opened}");
}

#[test]
fn a_flood_keeps_its_ratio() {
    let mut circuit = Circuit::default();
    let mut answer = |failed| {
        RULE.record(
            &mut circuit,
            Observation { failed, millis: 1, probe: false, admitted: 1 },
            at(1),
        )
    };
    assert!((0..5_000_000).all(|n| answer(n % 5 > 2).is_none()));
    assert!((0..1_000_000).any(|_| answer(true).is_some()));
}

#[test]
fn a_circuit_that_never_opened_is_soon_forgotten() {
    let mut key = Key::default();
    assert_eq!(key.0.empty_in(at(0)), 0);
    key.answer(true, 1000);
    assert!((RULE.window..2 * RULE.window).contains(&key.0.empty_in(at(1000))));
}

#[test]
fn ratios_read_as_percentages_or_fractions() {
    let parse = |text: &str| Ratio::parse(text.as_bytes());
    assert_eq!(["50%", "0.5", ".50", "50.0%"].map(parse), [Some(Ratio::HALF); 4]);
    for (one, other) in [("0.1%", "0.001"), ("100%", "1")] {
        assert_eq!(parse(one).unwrap(), parse(other).unwrap());
    }
    for bad in ["", "%", "0", "0%", "50", "101%", "1.1", "-1%", "0.5x", "1.", "0.0000001", "half"] {
        assert_eq!(parse(bad), None, "{bad}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_opens_just_when_half_of_the_last_five_fifths_failed(
        answers in prop::collection::vec((0..4000u64, prop::bool::weighted(0.3)), 1..60),
    ) {
        let (mut key, mut log, mut time) = (Key::default(), Vec::new(), 1);
        for (gap, failed) in answers {
            time += gap;
            log.push((time, failed));
            log.retain(|(then, _)| time / 2000 - then / 2000 < 5);
            let trips = log.len() >= 4 && 2 * log.iter().filter(|it| it.1).count() >= log.len();
            prop_assert_eq!(key.answer(failed, time).is_some(), trips);
            if trips {
                break;
            }
        }
    }

    #[test]
    fn any_stored_bits_are_safe_and_can_close(words: Packed, failed: bool) {
        let (mut circuit, time) = (Circuit::unpack(words), 1 << 40);
        circuit.empty_in(at(0));
        RULE.record(&mut circuit, Observation { failed, millis: 1, probe: false, admitted: time }, at(time));
        let admitted = time + RULE.window;
        if RULE.admit(&mut circuit, 7, at(admitted)) == Passage::Probe {
            RULE.record(&mut circuit, Observation { failed: false, millis: 1, probe: true, admitted }, at(admitted));
        }
        prop_assert_eq!(RULE.judge(&circuit, at(admitted)), Passage::Pass);
    }
}

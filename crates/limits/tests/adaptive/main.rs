//! The adaptive limit in front of a simulated backend, on virtual time.
#![cfg(test)]

mod simulation;

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use simulation::{Backend, Gateway, SEEDS, Spread, at};
use throttle_limits::*;

#[test]
fn overload_from_the_very_start_is_held() {
    for (backend, seed) in Backend::cases() {
        Gateway::before(backend, seed).assert_copes(backend, 3.0 * backend.capacity(), "start");
    }
}

#[test]
fn overload_after_light_load_is_held_and_then_let_go() {
    for (backend, seed) in Backend::cases() {
        let mut gateway = Gateway::before(backend, seed);
        gateway.run(backend, 0.2 * backend.capacity(), backend.settling());
        gateway.assert_copes(backend, 3.0 * backend.capacity(), "after light load");
        gateway.run(backend, 0.4 * backend.capacity(), 8 * backend.settling());
        assert_eq!(gateway.limit(), gateway.rule.max, "{backend:?}");
    }
}

fn follows(halve: impl Fn(Backend) -> Backend) {
    for (backend, seed) in Backend::cases() {
        let (mut gateway, rate) = (Gateway::before(backend, seed), 3.0 * backend.capacity());
        gateway.run(backend, rate, backend.settling());
        gateway.assert_copes(halve(backend), rate, "halved");
        gateway.assert_copes(backend, rate, "returned");
    }
}

#[test]
fn it_follows_when_half_the_servers_go_and_return() {
    follows(|backend| Backend { servers: backend.servers / 2, ..backend });
}

#[test]
fn it_follows_when_service_slows_to_half_and_recovers() {
    follows(|backend| Backend { service: backend.service * 2, ..backend });
}

#[test]
fn a_backend_that_keeps_up_is_refused_nothing() {
    let mixes = [0.01, 0.5, 0.9].map(|slow| Backend {
        servers: 100,
        service: 200_000,
        spread: Spread::Mixed(slow),
    });
    for (backend, seed) in Backend::cases().chain(mixes.map(|mix| (mix, SEEDS[0]))) {
        let mut gateway = Gateway::before(backend, seed);
        let most = backend.comfortable();
        for load in [most, 0.02, most] {
            let report = gateway.run(backend, load * backend.capacity(), 3 * backend.settling());
            assert_eq!(report.refused, 0, "{backend:?} at {load}, seed {seed}");
        }
    }
}

#[test]
fn answers_that_skip_the_queue_do_not_hide_it() {
    for (backend, seed) in Backend::seeded().filter(|(it, _)| it.servers <= 16) {
        // Clients that wait for their answers keep a queue standing well below `max`.
        for clients in [u32::MAX, 15 * backend.servers as u32] {
            for bypass in [0.01, 0.1, 0.3] {
                let mut gateway = Gateway { bypass, clients, ..Gateway::before(backend, seed) };
                let rate = 3.0 * backend.capacity();
                gateway.run(backend, 0.2 * backend.capacity(), backend.settling());
                gateway.run(backend, rate, backend.settling());
                gateway.assert_copes(backend, rate, &format!("{bypass} of {clients} skip it"));
            }
        }
    }
}

#[test]
fn answers_that_need_no_server_do_not_make_the_rest_look_queued() {
    for (backend, seed) in Backend::seeded() {
        let mut gateway = Gateway { bypass: 0.3, ..Gateway::before(backend, seed) };
        let rate = backend.comfortable() * backend.capacity();
        let report = gateway.run(backend, rate, 3 * backend.settling());
        assert_eq!(report.refused, 0, "{backend:?}, seed {seed}");
    }
}

#[test]
fn a_baseline_from_health_checks_only_halves_a_backend_that_keeps_up() {
    for spread in [Spread::None, Spread::Narrow, Spread::Exponential] {
        for seed in SEEDS {
            let backend = Backend { servers: 100, service: 300_000, spread };
            let mut gateway = Gateway::before(backend, seed);
            gateway.answer_health_checks();
            // Thirty are in flight.
            let (mut lowest, mut refused) = (u32::MAX, 0);
            for _ in 0..600 {
                refused += gateway.run(backend, 0.3 * backend.capacity(), 100_000).refused;
                lowest = lowest.min(gateway.limit());
            }
            assert!(lowest >= 8 && refused < 400, "{spread:?}, seed {seed}: {lowest}, {refused}");
            assert_eq!(gateway.limit(), gateway.rule.max);
        }
    }
}

#[test]
fn overload_after_health_checks_is_held() {
    for (backend, seed) in Backend::seeded() {
        let mut gateway = Gateway::before(backend, seed);
        gateway.answer_health_checks();
        gateway.run(backend, 3.0 * backend.capacity(), backend.settling());
        gateway.assert_copes(backend, 3.0 * backend.capacity(), "after health checks");
    }
}

#[test]
fn a_queue_that_forms_with_no_more_in_flight_is_found() {
    for (backend, seed) in Backend::seeded().filter(|(it, _)| it.servers <= 16) {
        let (servers, rate) = (15 * backend.servers, 20.0 * backend.capacity());
        let mut gateway = Gateway { clients: servers as u32, ..Gateway::before(backend, seed) };
        gateway.run(Backend { servers, ..backend }, rate, backend.settling() / 4);
        gateway.run(backend, rate, backend.settling());
        gateway.assert_copes(backend, 3.0 * backend.capacity(), "most servers gone");
    }
}

#[test]
fn a_baseline_from_a_slow_spell_does_not_hide_a_full_queue() {
    for seed in SEEDS {
        let (mut gateway, slow) =
            (Gateway::before(PLAIN, seed), Backend { service: 5_000_000, ..PLAIN });
        gateway.run(slow, 0.2 * slow.capacity(), slow.settling());
        gateway.run(PLAIN, 3.0 * PLAIN.capacity(), 60_000_000);
        gateway.assert_copes(PLAIN, 3.0 * PLAIN.capacity(), "after a slow spell");
    }
}

#[test]
fn a_backend_that_max_alone_holds_back_is_not_halved_again_and_again() {
    let backend = Backend { servers: 100, ..PLAIN };
    let report = Gateway::new(50, 1).run(backend, 3.0 * backend.capacity(), 30_000_000);
    assert!(report.busy > 0.48, "{}", report.busy);
}

const PLAIN: Backend = Backend { servers: 16, service: 20_000, spread: Spread::Narrow };

fn overloaded() -> Gateway {
    let mut gateway = Gateway::before(PLAIN, 1);
    gateway.run(PLAIN, 3.0 * PLAIN.capacity(), PLAIN.settling());
    gateway
}

#[test]
fn an_hour_of_overload_moves_nothing() {
    let mut gateway = overloaded();
    gateway.run(PLAIN, 1.5 * PLAIN.capacity(), 3_600_000_000);
    gateway.assert_copes(PLAIN, 3.0 * PLAIN.capacity(), "after an hour");
}

#[test]
fn overload_that_creeps_up_is_held() {
    let mut gateway = Gateway::before(PLAIN, 1);
    for percent in 50..110 {
        gateway.run(PLAIN, f64::from(percent) / 100.0 * PLAIN.capacity(), 5_000_000);
    }
    gateway.assert_copes(PLAIN, 1.5 * PLAIN.capacity(), "crept up");
}

#[test]
fn a_queue_that_was_there_before_the_first_answer_is_found() {
    let mut gateway = Gateway::new(200, 1);
    for _ in 0..10 {
        gateway.stored = Gauge::default().pack();
        gateway.run(PLAIN, 3.0 * PLAIN.capacity(), 50_000);
    }
    gateway.run(PLAIN, 3.0 * PLAIN.capacity(), 5_000_000);
    gateway.assert_copes(PLAIN, 3.0 * PLAIN.capacity(), "already queued");
}

#[test]
fn slots_that_slow_clients_hold_do_not_starve_the_backend() {
    for held in [8, 100] {
        let mut gateway = overloaded();
        gateway.held = held;
        gateway.run(PLAIN, 3.0 * PLAIN.capacity(), 10_000_000);
        let report = gateway.run(PLAIN, 3.0 * PLAIN.capacity(), 60_000_000);
        assert!(report.busy > 0.9, "{held}: {}", report.busy);
    }
}

#[test]
fn requests_that_come_in_bursts_keep_the_backend_busy() {
    for servers in [6, 16, 100] {
        let backend = Backend { servers, service: 50_000, spread: Spread::None };
        let mut gateway = Gateway { grain: backend.service, ..Gateway::before(backend, 1) };
        gateway.run(backend, 3.0 * backend.capacity(), backend.settling());
        let report = gateway.run(backend, 3.0 * backend.capacity(), 60_000_000);
        assert!(report.busy > 0.96, "{servers}: {}", report.busy);
    }
}

#[test]
fn a_pause_is_not_a_queue() {
    let mut gateway = Gateway::before(PLAIN, 1);
    gateway.run(PLAIN, 0.5 * PLAIN.capacity(), 1_000_000);
    gateway.time += 500_000;
    for in_flight in 1..200 {
        gateway.record(Sample {
            micros: 500_000 - u64::from(in_flight) * 1000,
            failed: false,
            in_flight,
        });
    }
    assert_eq!(gateway.limit(), gateway.rule.max);
}

#[test]
fn quick_failures_teach_nothing_and_timeouts_lower_the_limit() {
    let mut gateway = Gateway::before(PLAIN, 1);
    gateway.run(PLAIN, 0.5 * PLAIN.capacity(), 1_000_000);
    let before = gateway.stored;
    let mut fail = |micros| {
        // Each was admitted a second before it ends, under the limit of that time.
        let mut limits = VecDeque::from([200; 200]);
        let mut lowest = u32::MAX;
        for _ in 0..1500 {
            gateway.time += 5_000;
            let in_flight = limits.pop_front().unwrap().min(200);
            gateway.record(Sample { micros, failed: true, in_flight });
            limits.push_back(gateway.limit());
            lowest = lowest.min(gateway.limit());
        }
        (gateway.stored, lowest)
    };
    assert_eq!(fail(100).0, before);
    assert!(fail(1_000_000).1 < 20);
}

#[test]
fn a_key_left_alone_returns_to_max_and_is_forgotten() {
    let mut gateway = overloaded();
    let empty_in = Gauge::unpack(gateway.stored).empty_in(at(gateway.time));
    assert!(gateway.limit() < 40 && (10_000..120_000).contains(&empty_in));
    gateway.time += empty_in * 1000;
    assert_eq!(Gauge::unpack(gateway.stored).empty_in(at(gateway.time)), 0);
    assert_eq!(gateway.limit(), gateway.rule.max);
    assert_eq!(Gauge::default().empty_in(at(0)), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_stored_bits_and_answers_keep_the_limit_in_bounds(
        words: Packed,
        (min, more) in (1..100u32, 0..1000u32),
        answers in prop::collection::vec(any::<(u64, bool, u32, u16)>(), 0..50),
    ) {
        let (rule, mut gauge) = (Adaptive { min, max: min + more }, Gauge::unpack(words));
        let mut time = words[2] % (1 << 40) * 1000;
        for (micros, failed, in_flight, gap) in answers {
            time += u64::from(gap);
            rule.record(&mut gauge, Sample { micros, failed, in_flight }, at(time));
            gauge = Gauge::unpack(gauge.pack());
            prop_assert!((rule.min..=rule.max).contains(&rule.limit(&gauge, at(time))));
        }
    }
}

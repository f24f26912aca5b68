//! The adaptive limit in front of a simulated backend, on virtual time.
#![cfg(test)]

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use limits::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use throttle_limits as limits;

type Micros = u64;

const SERVICES: [Micros; 3] = [2_000, 50_000, 2_000_000];
const SERVERS: [usize; 4] = [4, 16, 100, 500];
const SPREADS: [Spread; 4] =
    [Spread::None, Spread::Narrow, Spread::Exponential, Spread::Mixed(0.1)];

/// How service times vary about their mean.
#[derive(Clone, Copy, Debug)]
enum Spread {
    None,
    Narrow,
    Exponential,
    /// This share of requests takes a hundred times as long as the rest.
    Mixed(f64),
}

/// Servers behind one queue.
#[derive(Clone, Copy, Debug)]
struct Backend {
    servers: usize,
    service: Micros,
    spread: Spread,
}

impl Backend {
    fn all() -> impl Iterator<Item = Self> {
        let of = |servers, service| SPREADS.map(|spread| Self { servers, service, spread });
        SERVERS.into_iter().flat_map(move |n| SERVICES.into_iter().flat_map(move |s| of(n, s)))
    }

    /// Requests a microsecond.
    fn capacity(self) -> f64 {
        self.servers as f64 / self.service as f64
    }

    /// The service time at a quantile.
    fn time(self, quantile: f64) -> Micros {
        let factor = match self.spread {
            Spread::None => 1.0,
            Spread::Narrow => 0.5 + quantile,
            Spread::Exponential => -(1.0 - quantile).ln(),
            Spread::Mixed(slow) => {
                (if quantile < 1.0 - slow { 1.0 } else { 100.0 }) / (1.0 + 99.0 * slow)
            }
        };
        (factor * self.service as f64) as Micros
    }

    /// The time that the limit is given to find its level: enough answers to tell a mean.
    fn settling(self) -> Micros {
        let (answers, services) = match self.spread {
            Spread::None | Spread::Narrow => (400.0, 40),
            Spread::Exponential => (2000.0, 60),
            Spread::Mixed(_) => (15_000.0, 200),
        };
        ((answers / self.capacity()) as Micros).max(services * self.service).max(600_000)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    admitted: Micros,
    in_flight: u32,
}

#[derive(Default)]
struct Report {
    latencies: Vec<Micros>,
    refused: usize,
    /// The share of the servers' time that was put to use.
    busy: f64,
}

struct Gateway {
    rule: Adaptive,
    stored: Packed,
    time: Micros,
    random: u64,
    queue: VecDeque<Request>,
    serving: BinaryHeap<Reverse<(Micros, Request)>>,
    /// Slots that slow clients hold, beside the backend's.
    held: u32,
    /// Requests arrive together at multiples of this.
    grain: Micros,
}

fn at(time: Micros) -> Now {
    Now { steady: time / 1000, wall: 0 }
}

impl Gateway {
    fn new(max: u32) -> Self {
        let (rule, stored) = (Adaptive { min: 1, max }, Gauge::default().pack());
        let (queue, serving) = Default::default();
        Self { rule, stored, time: 5_000_000, random: 1, queue, serving, held: 0, grain: 1 }
    }

    fn before(backend: Backend) -> Self {
        Self::new((backend.servers as u32 * 20).max(1000))
    }

    fn uniform(&mut self) -> f64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 11) as f64 / (1u64 << 53) as f64
    }

    fn limit(&self) -> u32 {
        self.rule.limit(&Gauge::unpack(self.stored), at(self.time))
    }

    fn record(&mut self, sample: Sample) {
        let mut gauge = Gauge::unpack(self.stored);
        self.rule.record(&mut gauge, sample, at(self.time));
        self.stored = gauge.pack();
        assert_eq!((self.stored[2] | self.stored[5]) >> 48, 0);
    }

    /// Offers `rate` requests a microsecond, at random moments, whatever becomes of them.
    fn run(&mut self, backend: Backend, rate: f64, length: Micros) -> Report {
        let (mut report, end, mut arrival) =
            (Report::default(), self.time + length, self.time as f64);
        while self.time < end {
            let done = self.serving.peek().map_or(Micros::MAX, |next| next.0.0);
            let next = done.min((arrival as Micros).next_multiple_of(self.grain)).min(end);
            let busy = self.serving.len().min(backend.servers) as f64 / backend.servers as f64;
            report.busy += busy * (next - self.time) as f64 / length as f64;
            self.time = next;
            if next == done {
                let Reverse((_, Request { admitted, in_flight })) = self.serving.pop().unwrap();
                report.latencies.push(done - admitted);
                self.record(Sample { micros: done - admitted, failed: false, in_flight });
            } else if next < end {
                arrival -= (1.0 - self.uniform()).ln() / rate;
                let in_flight = (self.queue.len() + self.serving.len()) as u32 + self.held + 1;
                match in_flight <= self.limit() {
                    true => self.queue.push_back(Request { admitted: next, in_flight }),
                    false => report.refused += 1,
                }
            }
            while self.serving.len() < backend.servers
                && let Some(request) = self.queue.pop_front()
            {
                let done = next + backend.time(self.uniform());
                self.serving.push(Reverse((done, request)));
            }
        }
        report
    }

    /// Once it has settled, the backend is kept busy, and its 99th percentile near the unloaded one.
    fn assert_copes(&mut self, backend: Backend, rate: f64, what: &str) {
        self.run(backend, rate, backend.settling());
        let Report { mut latencies, busy, .. } = self.run(backend, rate, 3 * backend.settling());
        let rank = latencies.len() * 99 / 100;
        let slowdown = *latencies.select_nth_unstable(rank).1 as f64 / backend.time(0.99) as f64;
        let least = if matches!(backend.spread, Spread::None) { 0.95 } else { 0.91 };
        assert!(busy >= least && slowdown <= 2.4, "{what}, {backend:?}: {busy}, {slowdown}");
    }
}

#[test]
fn overload_from_the_very_start_is_held() {
    for backend in Backend::all() {
        Gateway::before(backend).assert_copes(backend, 3.0 * backend.capacity(), "start");
    }
}

#[test]
fn overload_after_light_load_is_held_and_then_let_go() {
    for backend in Backend::all() {
        let mut gateway = Gateway::before(backend);
        gateway.run(backend, 0.2 * backend.capacity(), backend.settling());
        gateway.assert_copes(backend, 3.0 * backend.capacity(), "after light load");
        gateway.run(backend, 0.4 * backend.capacity(), 8 * backend.settling());
        assert_eq!(gateway.limit(), gateway.rule.max, "{backend:?}");
    }
}

fn follows(halve: impl Fn(Backend) -> Backend) {
    for backend in Backend::all() {
        let (mut gateway, rate) = (Gateway::before(backend), 3.0 * backend.capacity());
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
    for backend in Backend::all().chain(mixes) {
        let mut gateway = Gateway::before(backend);
        // Few servers at a high load have long queues by chance alone.
        let most = match backend.servers {
            ..16 => 0.4,
            16 => 0.6,
            _ => 0.85,
        };
        for load in [most, 0.02, most] {
            let report = gateway.run(backend, load * backend.capacity(), 3 * backend.settling());
            assert_eq!(report.refused, 0, "{backend:?} at {load}");
        }
    }
}

const PLAIN: Backend = Backend { servers: 16, service: 20_000, spread: Spread::Narrow };

fn overloaded() -> Gateway {
    let mut gateway = Gateway::before(PLAIN);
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
    let mut gateway = Gateway::before(PLAIN);
    for percent in 50..110 {
        gateway.run(PLAIN, f64::from(percent) / 100.0 * PLAIN.capacity(), 5_000_000);
    }
    gateway.assert_copes(PLAIN, 1.5 * PLAIN.capacity(), "crept up");
}

#[test]
fn a_queue_that_was_there_before_the_first_answer_is_found() {
    let mut gateway = Gateway::new(200);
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
        let mut gateway = Gateway { grain: backend.service, ..Gateway::before(backend) };
        gateway.run(backend, 3.0 * backend.capacity(), backend.settling());
        let report = gateway.run(backend, 3.0 * backend.capacity(), 60_000_000);
        assert!(report.busy > 0.96, "{servers}: {}", report.busy);
    }
}

#[test]
fn a_pause_is_not_a_queue() {
    let mut gateway = Gateway::before(PLAIN);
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
    let mut gateway = Gateway::before(PLAIN);
    gateway.run(PLAIN, 0.5 * PLAIN.capacity(), 1_000_000);
    let before = gateway.stored;
    let mut fail = |micros| {
        for _ in 0..200 {
            gateway.time += 5_000;
            gateway.record(Sample { micros, failed: true, in_flight: 200 });
        }
        (gateway.stored, gateway.limit())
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

//! A backend of so many servers, and a gateway that offers it load through an adaptive limit.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use throttle_limits::*;

pub type Micros = u64;

/// What an answer takes that needs no server.
const QUICK: Micros = 1_000;

pub const SEEDS: [u64; 3] = [1, 2, 3];
const SERVICES: [Micros; 3] = [2_000, 50_000, 2_000_000];
const SERVERS: [usize; 4] = [4, 16, 100, 500];
const SPREADS: [Spread; 4] =
    [Spread::None, Spread::Narrow, Spread::Exponential, Spread::Mixed(0.1)];

/// How service times vary about their mean.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    None,
    Narrow,
    Exponential,
    /// This share of requests takes a hundred times as long as the rest.
    Mixed(f64),
}

/// Servers behind one queue.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    pub servers: usize,
    pub service: Micros,
    pub spread: Spread,
}

impl Backend {
    fn all() -> impl Iterator<Item = Self> {
        let of = |servers, service| SPREADS.map(|spread| Self { servers, service, spread });
        SERVERS.into_iter().flat_map(move |n| SERVICES.into_iter().flat_map(move |s| of(n, s)))
    }

    /// Those of one service time and up to 100 servers, which are quick to simulate, with each seed.
    pub fn seeded() -> impl Iterator<Item = (Self, u64)> {
        let few = Self::all().filter(|it| it.service == 50_000 && it.servers <= 100);
        few.flat_map(|backend| SEEDS.map(|seed| (backend, seed)))
    }

    /// Those, and the rest with one seed.
    pub fn cases() -> impl Iterator<Item = (Self, u64)> {
        // The many answers of the largest say no more at one service time than at another.
        let rest = Self::all().filter(|it| (it.service == 50_000) == (it.servers > 100));
        Self::seeded().chain(rest.map(|backend| (backend, SEEDS[0])))
    }

    /// The share of its capacity that it takes without long queues by chance alone.
    pub fn comfortable(self) -> f64 {
        match self.servers {
            ..16 => 0.4,
            16 => 0.6,
            _ => 0.85,
        }
    }

    /// Requests a microsecond.
    pub fn capacity(self) -> f64 {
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
    pub fn settling(self) -> Micros {
        let (answers, services) = match self.spread {
            Spread::None | Spread::Narrow => (600.0, 60),
            Spread::Exponential => (2000.0, 60),
            Spread::Mixed(_) => (15_000.0, 200),
        };
        // A queue is let stand for a moment, and what piles up meanwhile has to drain.
        let draining = ((4000.0 / self.capacity()) as Micros).clamp(600_000, 2_000_000);
        ((answers / self.capacity()) as Micros).max(services * self.service).max(draining)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub admitted: Micros,
    pub in_flight: u32,
}

#[derive(Default)]
pub struct Report {
    pub latencies: Vec<Micros>,
    pub refused: usize,
    /// The share of the servers' time that was put to use.
    pub busy: f64,
}

pub struct Gateway {
    pub rule: Adaptive,
    pub stored: Packed,
    pub time: Micros,
    pub random: u64,
    pub queue: VecDeque<Request>,
    pub serving: BinaryHeap<Reverse<(Micros, Request)>>,
    /// Slots that slow clients hold, beside the backend's.
    pub held: u32,
    /// Requests arrive together at multiples of this.
    pub grain: Micros,
    /// The share of requests that are answered at once, without a server: health checks, say.
    pub bypass: f64,
    pub bypassing: VecDeque<(Micros, Request)>,
    /// No more are ever in flight, as each client waits for its answer.
    pub clients: u32,
    pub seed: u64,
}

pub fn at(time: Micros) -> Now {
    Now { steady: time / 1000, wall: 0 }
}

impl Gateway {
    pub fn new(max: u32, seed: u64) -> Self {
        let (rule, stored) = (Adaptive { min: 1, max }, Gauge::default().pack());
        let (queue, serving, bypassing, held, bypass) = Default::default();
        let (time, random, grain, clients) = (5_000_000, seed, 1, u32::MAX);
        Self {
            rule,
            stored,
            time,
            random,
            queue,
            serving,
            held,
            grain,
            bypass,
            bypassing,
            clients,
            seed,
        }
    }

    pub fn before(backend: Backend, seed: u64) -> Self {
        Self::new((backend.servers as u32 * 20).max(1000), seed)
    }

    fn uniform(&mut self) -> f64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn limit(&self) -> u32 {
        self.rule.limit(&Gauge::unpack(self.stored), at(self.time))
    }

    pub fn record(&mut self, sample: Sample) {
        let mut gauge = Gauge::unpack(self.stored);
        self.rule.record(&mut gauge, sample, at(self.time));
        self.stored = gauge.pack();
        assert_eq!((self.stored[2] | self.stored[5]) >> 48, 0);
    }

    /// A request arrives.
    fn refuses(&mut self, backend: Backend) -> bool {
        let at_backend = self.queue.len() + self.serving.len() + self.bypassing.len();
        let in_flight = at_backend as u32 + self.held + 1;
        let request = Request { admitted: self.time, in_flight };
        if in_flight > self.clients {
            return false;
        } else if in_flight > self.limit() {
            return true;
        } else if self.uniform() < self.bypass {
            self.bypassing.push_back((self.time + QUICK.min(backend.service / 4), request));
        } else {
            self.queue.push_back(request);
        }
        false
    }

    /// Offers the servers `rate` requests a microsecond, at random moments, whatever becomes of them.
    pub fn run(&mut self, backend: Backend, rate: f64, length: Micros) -> Report {
        let (mut report, end, mut arrival) =
            (Report::default(), self.time + length, self.time as f64);
        while self.time < end {
            let done = self.serving.peek().map_or(Micros::MAX, |next| next.0.0);
            let bypassed = self.bypassing.front().map_or(Micros::MAX, |next| next.0);
            let next =
                done.min(bypassed).min((arrival as Micros).next_multiple_of(self.grain)).min(end);
            let busy = self.serving.len().min(backend.servers) as f64 / backend.servers as f64;
            report.busy += busy * (next - self.time) as f64 / length as f64;
            self.time = next;
            if next == done {
                let Reverse((_, Request { admitted, in_flight })) = self.serving.pop().unwrap();
                report.latencies.push(done - admitted);
                self.record(Sample { micros: done - admitted, failed: false, in_flight });
            } else if next == bypassed {
                let (_, Request { admitted, in_flight }) = self.bypassing.pop_front().unwrap();
                self.record(Sample { micros: next - admitted, failed: false, in_flight });
            } else if next < end {
                arrival -= (1.0 - self.uniform()).ln() / rate * (1.0 - self.bypass);
                report.refused += usize::from(self.refuses(backend));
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

    /// A load balancer's, before it sends any traffic.
    pub fn answer_health_checks(&mut self) {
        for _ in 0..200 {
            self.time += 100_000;
            self.record(Sample { micros: QUICK, failed: false, in_flight: 1 });
        }
    }

    /// Once it has settled, the backend is kept busy, and its 99th percentile near the unloaded one.
    pub fn assert_copes(&mut self, backend: Backend, rate: f64, what: &str) {
        self.run(backend, rate, backend.settling());
        let Report { mut latencies, busy, .. } = self.run(backend, rate, 3 * backend.settling());
        let rank = latencies.len() * 99 / 100;
        let slowdown = *latencies.select_nth_unstable(rank).1 as f64 / backend.time(0.99) as f64;
        // Quick answers make latencies vary, so the limit is less sure and allows a longer queue.
        let (least, most) = if self.bypass > 0.0 { (0.87, 3.0) } else { (0.9, 2.4) };
        let seed = self.seed;
        assert!(
            busy >= least && slowdown <= most,
            "{what}, {backend:?}, seed {seed}: {busy}, {slowdown}"
        );
    }
}

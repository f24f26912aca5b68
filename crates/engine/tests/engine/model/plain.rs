//! The manual, as a model. It keeps every charge, and works each answer out from all of them.
//! It uses nothing of the product.

use std::collections::HashMap;

use super::cases::{Case, KeyKind, Kind, Rule, Sent, Step};

const NEVER: u64 = u64::MAX;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub answer: String,
    pub remaining: String,
    pub would_refuse: String,
}

#[derive(Clone, Copy)]
struct Charge {
    at: u64,
    cost: u64,
    request: usize,
}

/// A rule's index, a key, and whether it is the count that dry blocks keep apart.
type CountId = (usize, String, bool);

/// What one rule says of a request.
struct Opinion {
    count: CountId,
    cost: u64,
    is_dry: bool,
    /// Before the request is charged.
    free: u64,
    /// Zero if the request fits.
    wait: u64,
}

pub struct Model<'a> {
    case: &'a Case,
    now: u64,
    charges: HashMap<CountId, Vec<Charge>>,
    /// When each entry ends, by list and client.
    entries: HashMap<(usize, u8), u64>,
    requests_sent: usize,
    in_flight: Vec<usize>,
}

fn refusal(status: u16, by: &str, wait: u64) -> String {
    match wait {
        NEVER => format!("{status} by {by}"),
        _ => format!("{status} by {by}, retry in {}s", wait.div_ceil(1000)),
    }
}

impl<'a> Model<'a> {
    pub fn new(case: &'a Case) -> Self {
        let (charges, entries, in_flight) = Default::default();
        Self { case, now: 0, charges, entries, requests_sent: 0, in_flight }
    }

    /// Gives an outcome if the step is a request.
    pub fn take(&mut self, step: &Step) -> Option<Outcome> {
        match *step {
            Step::Send(sent) => return Some(self.send(sent)),
            Step::End(index) if index < self.in_flight.len() => _ = self.in_flight.remove(index),
            Step::End(_) => {}
            Step::Wait(time) => self.now += time,
            Step::List { list, client, ttl } => {
                _ = self.entries.insert((list, client), self.now + ttl)
            }
        }
        None
    }

    fn send(&mut self, sent: Sent) -> Outcome {
        let (location, request) = (&self.case.locations[sent.location], self.requests_sent);
        self.requests_sent += 1;
        self.in_flight.push(request);

        let [good, bad, trial] = [0, 1, 2].map(|list| {
            let end = self.entries.get(&(list, sent.client)).filter(|_| location.lists[list]);
            end.map_or(0, |end| end.saturating_sub(self.now))
        });
        if good > 0 {
            return Outcome { answer: "200".into(), ..Outcome::default() };
        }
        let mut would_refuse = if trial > 0 { vec!["trial".to_owned()] } else { Vec::new() };
        if bad > 0 {
            let (answer, would_refuse) = (refusal(403, "bad", bad), would_refuse.join(","));
            return Outcome { answer, would_refuse, ..Outcome::default() };
        }

        let opinions: Vec<_> = location.rules.iter().filter_map(|it| self.ask(*it, sent)).collect();
        let name = |opinion: &Opinion| format!("r{}", opinion.count.0);
        would_refuse.extend(opinions.iter().filter(|it| it.is_dry && it.wait > 0).map(name));
        let would_refuse = would_refuse.join(",");
        let enforced = || opinions.iter().filter(|it| !it.is_dry);
        if let Some(longest) = enforced().rev().max_by_key(|it| it.wait).filter(|it| it.wait > 0) {
            let answer = refusal(429, &name(longest), longest.wait);
            return Outcome { answer, remaining: longest.free.to_string(), would_refuse };
        }

        for Opinion { count, cost, .. } in opinions.iter().filter(|it| it.wait == 0 && it.cost > 0)
        {
            let charge = Charge { at: self.now, cost: *cost, request };
            self.charges.entry(count.clone()).or_default().push(charge);
        }
        let least = enforced().map(|it| it.free.saturating_sub(it.cost)).min();
        let remaining = least.map(|it| it.to_string()).unwrap_or_default();
        Outcome { answer: "200".into(), remaining, would_refuse }
    }

    /// `None` if the rule is skipped.
    fn ask(&self, index: usize, sent: Sent) -> Option<Opinion> {
        let (rule, in_dry_block) =
            (self.case.rules[index], self.case.locations[sent.location].is_dry);
        if rule.is_conditional && !sent.condition {
            return None;
        }
        let key = match (rule.key, sent.user) {
            (KeyKind::All, _) => Some("all".into()),
            (KeyKind::Client, _) | (KeyKind::UserOrClient, "") => Some(sent.client.to_string()),
            (KeyKind::UserOrSkip, "") => return None,
            (KeyKind::UserOrReject, "") => None,
            (_, user) => Some(user.into()),
        };
        let (cost, is_dry) = (rule.cost.unwrap_or(sent.cost), rule.is_dry || in_dry_block);
        let count = (index, key.clone().unwrap_or_default(), in_dry_block);
        if key.is_none() {
            return Some(Opinion { count, cost, is_dry, free: 0, wait: NEVER });
        }

        let charges = self.charges.get(&count).map_or(&[][..], Vec::as_slice);
        let free_in = |wait| self.free(rule, charges, self.now + wait);
        // In a leaky bucket every request needs its turn, whatever it costs, even 0.
        let needed = if rule.kind == Kind::LeakyBucket { 1 } else { cost };
        let early = if rule.kind == Kind::LeakyBucket { 2 } else { 0 };
        let wait = match rule.kind {
            _ if free_in(0) >= needed => 0,
            _ if needed > rule.capacity => NEVER,
            Kind::Concurrency => 1000,
            _ => (50..).step_by(50).find(|wait| free_in(*wait) >= needed).unwrap() - early,
        };
        Some(Opinion { count, cost, is_dry, free: free_in(0), wait })
    }

    /// How much of a rule's limit is free at `time`, if nothing more is charged until then.
    fn free(&self, rule: Rule, charges: &[Charge], time: u64) -> u64 {
        let Rule { period, capacity, .. } = rule;
        let left_by = |counts: &dyn Fn(&Charge) -> bool| {
            capacity - charges.iter().filter(|it| counts(it)).map(|it| it.cost).sum::<u64>()
        };
        // A bucket is whole again once it has had an interval for each unit that it gave.
        let interval = period / rule.count;
        let whole_at = charges.iter().fold(0, |at, it| it.at.max(at) + it.cost * interval);
        match rule.kind {
            Kind::TokenBucket => capacity - whole_at.saturating_sub(time).div_ceil(interval),
            Kind::LeakyBucket => u64::from(whole_at <= time),
            Kind::FixedWindow => left_by(&|it| it.at / period == time / period),
            Kind::Concurrency => left_by(&|it| self.in_flight.contains(&it.request)),
            // A charge counts until its whole tenth has left the window, or until a period has
            // passed with no charge in it.
            Kind::SlidingWindow => left_by(&|charge| {
                let later = charges.iter().map(|it| it.at).filter(|at| *at >= charge.at);
                let times: Vec<_> = later.chain([time]).collect();
                let has_emptied = times.windows(2).any(|pair| pair[1] - pair[0] >= period);
                !has_emptied && time / (period / 10) <= charge.at / (period / 10) + 10
            }),
        }
    }
}

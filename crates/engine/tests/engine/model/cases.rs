//! The random configurations and traffic, and their text.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

pub const LISTS: [&str; 3] = ["good", "bad", "trial"];
const RULES: usize = 8;
const LOCATIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
    Concurrency,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyKind {
    Client,
    All,
    UserOrClient,
    UserOrSkip,
    UserOrReject,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub kind: Kind,
    pub count: u64,
    /// In milliseconds.
    pub period: u64,
    /// A token bucket's burst. For the other kinds it equals `count`.
    pub capacity: u64,
    pub key: KeyKind,
    /// `None` is `cost=$cost`.
    pub cost: Option<u64>,
    pub is_conditional: bool,
    pub is_dry: bool,
}

#[derive(Clone, Debug)]
pub struct Location {
    /// Indexes of rules, in the order applied, each once.
    pub rules: Vec<usize>,
    /// Whether it applies each of [`LISTS`].
    pub lists: [bool; 3],
    pub is_dry: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub location: usize,
    pub client: u8,
    pub user: &'static str,
    pub cost: u64,
    pub condition: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The request stays in flight.
    Send(Sent),
    /// Ends the request at that place among those in flight, if there is one.
    End(usize),
    Wait(u64),
    List {
        list: usize,
        client: u8,
        ttl: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Case {
    pub rules: Vec<Rule>,
    pub locations: Vec<Location>,
    pub steps: Vec<Step>,
}

pub fn address(client: u8) -> String {
    format!("192.0.2.{client}")
}

impl Sent {
    pub fn location(&self) -> String {
        format!("/{}", self.location)
    }

    pub fn text(&self) -> String {
        let Self { user, cost, .. } = self;
        let (client, on) = (address(self.client), u8::from(self.condition));
        format!("{} client={client} user={user} cost={cost} on={on}", self.location())
    }
}

impl Rule {
    fn directive(&self, index: usize) -> String {
        let rate = format!("rate={}r/{}ms", self.count, self.period);
        let (kind, limit) = match self.kind {
            Kind::TokenBucket => ("token_bucket", format!("{rate} burst={}", self.capacity)),
            Kind::LeakyBucket => ("leaky_bucket", rate),
            Kind::FixedWindow => ("fixed_window", rate),
            Kind::SlidingWindow => ("sliding_window", rate),
            Kind::Concurrency => ("concurrency", format!("max={}", self.count)),
        };
        let key = match self.key {
            KeyKind::Client => "",
            KeyKind::All => "key=all",
            KeyKind::UserOrClient => "key=$user",
            KeyKind::UserOrSkip => "key=$user empty_key=skip",
            KeyKind::UserOrReject => "key=$user empty_key=reject",
        };
        let cost = self.cost.map_or("$cost".into(), |cost| cost.to_string());
        let condition = if self.is_conditional { "if=$on" } else { "" };
        let dry_run = if self.is_dry { "dry_run" } else { "" };
        format!("throttle_{kind} r{index} {limit} {key} cost={cost} {condition} {dry_run};\n")
    }
}

impl Case {
    pub fn config(&self) -> String {
        let mut text = "throttle_zone default 64k; throttle_headers all;
            throttle_whitelist good; throttle_blacklist bad; throttle_blacklist trial dry_run;\n"
            .to_owned();
        text.extend(self.rules.iter().enumerate().map(|(index, rule)| rule.directive(index)));
        for (index, location) in self.locations.iter().enumerate() {
            let rules = location.rules.iter().map(|rule| format!(" r{rule}"));
            let lists = LISTS.iter().zip(location.lists).filter(|(_, is_applied)| *is_applied);
            let names: String = rules.chain(lists.map(|(name, _)| format!(" {name}"))).collect();
            let dry = if location.is_dry { "on" } else { "off" };
            text += &format!("location /{index} {{ throttle{names}; throttle_dry_run {dry}; }}\n");
        }
        text
    }

    pub fn requests(&self) -> impl Iterator<Item = &Sent> {
        self.steps.iter().filter_map(|step| if let Step::Send(it) = step { Some(it) } else { None })
    }
}

fn any_rule() -> impl Strategy<Value = Rule> {
    use {KeyKind::*, Kind::*};
    let kind = select(&[TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, Concurrency]);
    let key = select(&[Client, Client, All, UserOrClient, UserOrSkip, UserOrReject]);
    let limit = (select(&[1, 2, 4, 5]), select(&[1000, 2000, 10_000]), 1..6u64);
    let cost = select(&[Some(1), Some(1), Some(2), None]);
    let flags = (prop::bool::weighted(0.15), prop::bool::weighted(0.2));
    (kind, key, limit, cost, flags).prop_map(
        |(kind, key, (count, period, burst), cost, (is_conditional, is_dry))| {
            let capacity = if kind == TokenBucket { burst } else { count };
            let cost = cost.map(|cost: u64| cost.min(capacity));
            Rule { kind, count, period, capacity, key, cost, is_conditional, is_dry }
        },
    )
}

fn any_location() -> impl Strategy<Value = Location> {
    let rules = prop_oneof![vec(0..RULES, 1), vec(0..RULES, 2..7)];
    (rules, any::<[bool; 3]>(), prop::bool::weighted(0.15)).prop_map(|(named, lists, is_dry)| {
        let mut rules = Vec::new();
        for rule in named {
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
        Location { rules, lists, is_dry }
    })
}

/// Times are multiples of 50 ms, as are all intervals. So requests often fall on a boundary, and
/// never in the 2 ms by which a leaky bucket may be early.
fn any_step() -> impl Strategy<Value = Step> {
    let (user, cost) = (select(&["ann", "ann", "bob", ""]), select(&[0, 1, 1, 1, 2, 3, 6]));
    let sent = (0..LOCATIONS, 0..3u8, user, cost, any::<bool>());
    prop_oneof![
        24 => sent.prop_map(|(location, client, user, cost, condition)| {
            Step::Send(Sent { location, client, user, cost, condition })
        }),
        10 => (0..6usize).prop_map(Step::End),
        5 => select(&[50, 100, 250, 500, 950, 1000, 3000, 10_000]).prop_map(Step::Wait),
        1 => (0..LISTS.len(), 0..3u8, select(&[500, 2000]))
            .prop_map(|(list, client, ttl)| Step::List { list, client, ttl }),
    ]
}

pub fn any_case() -> impl Strategy<Value = Case> {
    (vec(any_rule(), RULES), vec(any_location(), LOCATIONS), vec(any_step(), 1..200))
        .prop_map(|(rules, locations, steps)| Case { rules, locations, steps })
}

//! Random configurations and traffic, held to a plain model.
//!
//! Each case runs twice: with the plans as they are made, which give a lone plain rule an instance
//! of the decision to itself, and with every plan sent to the general instance.

mod cases;
mod plain;

use std::cell::RefCell;
use std::collections::BTreeMap;

use engine::plan::Shape;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use crate::host::{Request, Server, Site};
use cases::{Case, Step};
use plain::{Model, Outcome};

/// What each request came to, with its `RateLimit` fields.
fn run(case: &Case, server: &Server) -> Vec<(Outcome, [String; 2])> {
    let (site, mut in_flight, mut seen) = (Site::on(server), Vec::new(), Vec::new());
    for step in &case.steps {
        match *step {
            Step::Wait(time) => site.advance(time),
            Step::End(index) if index < in_flight.len() => {
                Request::finish(in_flight.remove(index));
            }
            Step::End(_) => {}
            Step::List { list, client, ttl } => {
                site.add_entry(cases::LISTS[list], &cases::address(client), Some(ttl));
            }
            Step::Send(sent) => {
                let request = site.open(&sent.text());
                let outcome = Outcome {
                    answer: request.answer(),
                    remaining: request.variable("throttle_remaining"),
                    would_refuse: request.variable("throttle_would_refuse"),
                };
                seen.push((outcome, request.limit_fields()));
                in_flight.push(request);
            }
        }
    }
    seen
}

#[test]
fn every_instance_of_the_decision_agrees_with_the_model_and_with_the_general_one() {
    // How many requests each instance has passed, and how many a rule has refused in it.
    // The instance for a lone plain rule is counted by the kind of that rule.
    let coverage = RefCell::new(BTreeMap::<(String, bool), usize>::new());
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&cases::any_case(), |case| {
        let (text, mut model) = (case.config(), Model::new(&case));
        let expected: Vec<_> = case.steps.iter().filter_map(|step| model.take(step)).collect();

        let server = Server::new(&text);
        let seen = run(&case, &server);
        prop_assert_eq!(seen.len(), expected.len());
        for (((outcome, _), expected), sent) in seen.iter().zip(&expected).zip(case.requests()) {
            prop_assert_eq!(outcome, expected, "for \"{}\" under\n{}", sent.text(), text);
            let shape = server.plans[server.location(&sent.location())].early.shape;
            let name = match case.locations[sent.location].rules[..] {
                [rule] if shape == Shape::OnePlainRule => format!("{:?}", case.rules[rule].kind),
                _ => format!("{shape:?}"),
            };
            let instance = (name, outcome.answer.starts_with("429"));
            *coverage.borrow_mut().entry(instance).or_default() += 1;
        }

        let mut general = Server::new(&text);
        for plan in general.plans.iter_mut().filter(|plan| !plan.early.is_empty()) {
            plan.early.shape = Shape::Any;
        }
        prop_assert_eq!(run(&case, &general), seen, "under\n{}", text);
        Ok(())
    });
    if let Err(TestError::Fail(reason, case)) = &result {
        panic!("{reason}\nafter {:?}", case.steps);
    }
    result.unwrap();

    for name in ["TokenBucket", "LeakyBucket", "FixedWindow", "SlidingWindow", "Concurrency", "Any"]
    {
        for is_refused in [false, true] {
            let count = coverage.borrow().get(&(name.into(), is_refused)).copied().unwrap_or(0);
            assert!(count >= 100, "too few requests reached {name}: {coverage:?}");
        }
    }
}

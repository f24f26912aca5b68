//! The text that Prometheus scrapes.

use crate::host::SECOND;
use crate::node::Node;

fn node(config: &str) -> Node {
    let mut node = Node::new(config);
    node.api.is_metrics = true;
    node
}

fn scrape(node: &Node) -> String {
    let reply = node.reply("GET /");
    assert_eq!(reply.content_type, "text/plain; version=0.0.4; charset=utf-8");
    String::from_utf8(reply.body.into()).unwrap()
}

/// Checks that a scrape has these lines, each written without its `throttle_`.
#[track_caller]
fn shows(node: &Node, lines: &str) {
    let text = scrape(node);
    for wanted in lines.lines().map(|line| format!("throttle_{}", line.trim())) {
        assert!(text.lines().any(|line| line == wanted), "no {wanted} in\n{text}");
    }
}

#[test]
fn a_request_counts_once_and_only_in_the_rules_that_judge_it() {
    let node = node(
        "throttle_fixed_window wide rate=$tier default_rate=9r/h;
         throttle_fixed_window narrow rate=3r/h key=$user;
         throttle_fixed_window trial rate=1r/h dry_run;
         throttle_whitelist good;
         throttle wide narrow trial good;",
    );
    node.site.add_entry("good", "192.0.2.2", None);
    node.site.passes(4, "/ client=192.0.2.2");
    node.site.passes(5, "/ user=secret tier=9r/h");
    node.site.open("/").redirect("/").finish();
    shows(
        &node,
        r#"requests_total{rule="wide",outcome="passed"} 4
        requests_total{rule="wide",outcome="rejected"} 0
        requests_total{rule="narrow",outcome="passed"} 4
        requests_total{rule="narrow",outcome="rejected"} 2
        requests_total{rule="trial",outcome="passed"} 1
        requests_total{rule="trial",outcome="would_reject"} 5
        fallbacks_total{rule="wide",reason="default_tier"} 1
        fallbacks_total{rule="narrow",reason="empty_key"} 1
        list_matches_total{list="good"} 4
        list_entries{list="good",source="dynamic"} 1
        zone_size_bytes{zone="default"} 33554432
        zone_keys{zone="default"} 4"#,
    );
    assert!(!scrape(&node).contains("secret"));
}

#[test]
fn gauges_follow_slots_and_waiters_back_to_zero() {
    let node = node("throttle_concurrency a max=1 queue=5; throttle a;");
    let [holder, waiter, leaver] = ["/"; 3].map(|it| node.site.open(it));
    shows(&node, "in_flight{rule=\"a\"} 1\nwaiting{rule=\"a\"} 2");
    node.site.advance(2 * SECOND);
    leaver.leave();
    holder.finish();
    waiter.finish();
    shows(
        &node,
        r#"in_flight{rule="a"} 0
        waiting{rule="a"} 0
        requests_total{rule="a",outcome="passed"} 1
        requests_total{rule="a",outcome="delayed"} 1
        wait_seconds_bucket{rule="a",le="1"} 0
        wait_seconds_bucket{rule="a",le="+Inf"} 1
        wait_seconds_sum{rule="a"} 2
        wait_seconds_count{rule="a"} 1"#,
    );
}

#[test]
fn bans_and_breakers_are_counted() {
    let node = node(
        "throttle_breaker b min_requests=1; throttle_blacklist bad;
         throttle_fixed_window a rate=1r/h ban=bad ban_after=1r/m; throttle a b;",
    );
    shows(&node, r#"breaker_open{rule="b"} 0"#);
    node.site.open("/").upstream_answers(502, 0).finish();
    node.site.passes(3, "/");
    shows(
        &node,
        r#"breaker_open{rule="b"} 1
        breaker_trips_total{rule="b"} 1
        bans_total{rule="a"} 1
        list_matches_total{list="bad"} 2"#,
    );
}

#[test]
fn each_sample_follows_its_type_and_what_applies_to_nothing_is_left_out() {
    let text =
        scrape(&node("throttle_token_bucket a rate=1r/s; throttle_token_bucket b rate=1r/s;"));
    let mut families = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with("# HELP ")) {
        match line.strip_prefix("# TYPE ") {
            Some(declared) => families.push(declared.split_once(' ').unwrap().0),
            None => assert_eq!(line.split(['{', ' ']).next().as_ref(), families.last()),
        }
    }
    assert_eq!(families.iter().filter(|name| **name == "throttle_requests_total").count(), 1);
    for absent in ["breaker", "list", "redis", "waiting", "in_flight", "bans"] {
        assert!(families.iter().all(|name| !name.contains(absent)), "{absent} in {families:?}");
    }
}

//! What happens when a request ends: final costs, slots, and what a breaker learns.

use crate::host::{MINUTE, SECOND, Site};

fn budget(kind: &str) -> &'static Site<'static> {
    Site::new(&format!("throttle_{kind} a rate=10r/m cost=$cost final_cost=$used; throttle a;"))
}

fn remaining(site: &'static Site<'static>) -> String {
    site.get("/ cost=0").variable("throttle_remaining")
}

#[test]
fn a_request_holds_its_cost_until_its_final_cost_is_known() {
    for kind in ["token_bucket", "fixed_window", "sliding_window"] {
        for (used, left) in [("0", "10"), ("1.5", "8"), ("7", "3"), ("", "6"), ("-1", "6")] {
            let site = budget(kind);
            let request = site.open("/ cost=4");
            assert_eq!(remaining(site), "6");
            request.set(&format!("used={used}")).finish();
            assert_eq!(remaining(site), left, "{kind} used={used}");
        }
    }
}

#[test]
fn hanging_up_earns_no_refund_and_spares_no_charge() {
    let site = budget("fixed_window");
    site.open("/ cost=4 used=0").leave();
    assert_eq!(remaining(site), "6");
    site.open("/ cost=1 used=5").leave();
    assert_eq!(remaining(site), "1");
}

#[test]
fn a_bucket_refills_a_debt_and_a_refused_request_adds_none() {
    let site = budget("token_bucket");
    site.get("/ used=19");
    assert_eq!(site.get("/ used=50"), "429 by a, retry in 60s");
    site.advance(MINUTE);
    assert_eq!(site.passes(3, "/"), 1);
}

#[test]
fn a_refund_does_not_go_to_a_later_window() {
    let site = budget("fixed_window");
    let slow = site.open("/ cost=5 used=0");
    site.advance(MINUTE);
    site.get("/ cost=8");
    slow.finish();
    assert_eq!(remaining(site), "2");
}

#[test]
fn a_refund_calls_the_first_waiter() {
    let site =
        Site::new("throttle_token_bucket a rate=1r/30s queue=1 final_cost=$used; throttle a;");
    let [first, second] = ["/ used=0"; 2].map(|it| site.open(it));
    assert_eq!(second, "waiting");
    first.finish();
    assert_eq!(second, "200");
}

#[test]
fn a_slot_is_held_through_redirects_and_released_once_however_the_request_ends() {
    let site = Site::new(
        "throttle_concurrency a max=2; throttle_fixed_window closed rate=0r/s;
         location / { throttle a; }
         location /closed { throttle closed; }",
    );
    let [stays, leaves] = ["/"; 2].map(|it| site.open(it).redirect("/"));
    assert_eq!([stays, leaves, site.get("/")], ["200", "200", "429 by a, retry in 1s"]);
    leaves.leave().session().end();

    let refused_later = site.open("/").redirect("/closed");
    assert_eq!([refused_later, site.get("/")], ["429 by closed", "429 by a, retry in 1s"]);
    refused_later.finish();
    assert_eq!(site.get("/").variable("throttle_remaining"), "0");
    stays.finish();
    assert_eq!(site.get("/").variable("throttle_remaining"), "1");
}

fn breaker(terms: &str) -> &'static Site<'static> {
    Site::new(&format!(
        "throttle_breaker b min_requests=4 open=5s {terms}; throttle_whitelist office;
         throttle b office; throttle_log off;
         location /page {{ throttle off; }}"
    ))
}

fn serve(site: &'static Site<'static>, statuses: &[u16], millis: u64) {
    for status in statuses {
        site.open("/").upstream_answers(*status, millis).finish();
    }
}

#[test]
fn a_breaker_opens_probes_with_one_request_and_closes() {
    let site = breaker("");
    site.add_entry("office", "192.0.2.9", None);
    serve(site, &[200, 404, 500, 502], 0);
    assert_eq!(site.get("/"), "503 by b, retry in 5s");
    assert_eq!(site.get("/ client=192.0.2.9"), "503 by b, retry in 5s", "despite the whitelist");

    site.advance(5 * SECOND);
    serve(site, &[500], 0);
    assert_eq!(site.get("/"), "503 by b, retry in 5s", "the probe failed");

    site.advance(5 * SECOND);
    let probe = site.open("/");
    assert_eq!([probe, site.get("/")], ["200", "503 by b, retry in 1s"]);
    probe.upstream_answers(200, 0).finish();
    assert_eq!([site.open("/"), site.open("/")], ["200"; 2]);
    assert_eq!(site.take_log(), [r#"Error: breaker "b" opened"#, r#"Error: breaker "b" closed"#]);
}

#[test]
fn the_next_request_is_the_probe_if_the_probes_client_leaves() {
    let site = breaker("");
    serve(site, &[500; 4], 0);
    site.advance(5 * SECOND);
    assert_eq!(site.open("/").leave(), "200");
    assert_eq!([site.open("/"), site.open("/")], ["200", "503 by b, retry in 1s"]);
}

#[test]
fn slow_answers_open_a_breaker_and_requests_with_no_upstream_count_for_nothing() {
    let site = breaker("slow_ratio=50% slow=300ms");
    serve(site, &[200; 2], 299);
    assert_eq!(site.passes(20, "/"), 20);
    serve(site, &[200; 2], 301);
    assert_eq!(site.get("/"), "503 by b, retry in 5s");
}

#[test]
fn an_error_page_neither_hides_a_failure_nor_adds_one() {
    let site = breaker("");
    for _ in 0..4 {
        site.open("/").hand_over_to("/page").upstream_answers(500, 0).finish();
    }
    for _ in 0..4 {
        let failed = site.open("/").upstream_answers(500, 0);
        failed.hand_over_to("/page").upstream_answers(200, 0).finish();
    }
    assert_eq!(site.get("/"), "503 by b, retry in 5s");
}

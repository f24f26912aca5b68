//! Internal redirects, error pages, and rules that are decided after authentication.

use crate::host::{SECOND, Site};

const SPENT: &str = "429 by a, retry in 3600s";

#[test]
fn a_rule_judges_a_request_once_even_if_its_key_changes() {
    let site = Site::new("throttle_fixed_window a rate=2r/h key=$user; throttle a;");
    let request = site.open("/ user=ann").redirect("/").set("user=bob").redirect("/");
    assert_eq!(request.finish(), "200");
    assert_eq!(request.reads_of("user"), 1);
    assert_eq!([site.passes(5, "/ user=ann"), site.passes(5, "/ user=bob")], [1, 2]);
}

#[test]
fn a_rule_first_met_after_a_redirect_applies_and_the_earlier_one_keeps_its_charge() {
    let site = Site::new(
        "throttle_token_bucket early rate=2r/m;
         throttle_token_bucket late rate=1r/s;
         location / { throttle early; try_files @app; }
         location @app { throttle late; }",
    );
    assert_eq!(site.get("/"), "200");
    assert_eq!(site.get("/"), "429 by late, retry in 30s", "the wait covers the earlier rule");
    site.advance(SECOND);
    assert_eq!(site.get("/"), "429 by early, retry in 29s");
}

#[test]
fn a_dry_run_is_named_once_and_does_not_excuse_a_request_from_enforcement() {
    let site = Site::new(
        "throttle_fixed_window a rate=1r/h; throttle a;
         location /dry { throttle_dry_run on; }",
    );
    let through = || site.open("/dry").redirect("/dry").redirect("/").finish();
    let requests = [through(), through()];
    assert_eq!(requests, ["200", SPENT]);
    assert_eq!(requests.map(|it| it.variable("throttle_would_refuse")), ["", "a"]);
}

#[test]
fn the_error_page_of_a_refusal_meets_no_rules() {
    let site = Site::new(
        "throttle_fixed_window a rate=0r/h;
         throttle_fixed_window pages rate=1r/h;
         location / { throttle a; }
         location /page { throttle pages; }
         location /text { throttle pages; return; }",
    );
    for page in [site.open("/").show_error_page("/page"), site.open("/").hand_over_to("/text")] {
        assert_eq!(page.finish(), "200");
        assert_eq!(page.variable("throttle_rule"), "a");
    }
    assert_eq!(site.passes(2, "/page"), 1);
}

#[test]
fn a_location_that_takes_a_refusal_over_decides_again_the_rules_that_had_room() {
    let site = Site::new(
        "throttle_fixed_window closed rate=0r/h;
         throttle_fixed_window a rate=2r/h;
         throttle a;
         location /closed { throttle closed; }",
    );
    let request = site.open("/closed");
    assert_eq!(request, "429 by closed");
    assert_eq!(request.hand_over_to("/closed").finish(), "200");
    assert_eq!(site.passes(5, "/"), 1);
}

#[test]
fn an_after_auth_rule_counts_accounts_and_never_meets_those_turned_away() {
    let site = Site::new(
        "throttle_fixed_window a rate=2r/h key=$account after_auth;
         location / { throttle a; auth_request; }",
    );
    assert_eq!(site.get("/ auth=denied"), "401");
    assert_eq!(site.passes(5, "/ auth.account=ann"), 2);
    assert_eq!(site.passes(5, "/ auth.account=bob"), 2);
    assert_eq!(site.passes(5, "/"), 2);
}

#[test]
fn an_after_auth_rule_waits_for_the_location_that_authenticates() {
    for app in ["", "throttle off;"] {
        let site = Site::new(&format!(
            "throttle_fixed_window a rate=2r/h key=acct:$account after_auth; throttle a;
             location / {{ try_files @app; }}
             location @app {{ {app} auth_request; }}"
        ));
        for account in 1..=5 {
            assert_eq!(site.get(&format!("/ auth.account={account}")), "200");
        }
        assert_eq!(site.passes(5, "/ auth.account=1"), 1);
    }
}

#[test]
fn a_postponed_rule_is_decided_before_the_content_but_not_for_a_request_turned_away() {
    let site = Site::new(
        "throttle_fixed_window a rate=2r/h key=$account after_auth;
         location /open { throttle a; try_files /file; }
         location /shut { throttle a; try_files @app; }
         location @app { auth_request; }
         location /file { }",
    );
    let denied = site.open("/shut auth=denied");
    assert_eq!(denied, "401");
    denied.show_error_page("/file").finish();
    assert_eq!(site.passes(5, "/open"), 2);
}

#[test]
fn a_rule_that_needs_nothing_of_authentication_is_decided_where_it_is_named() {
    let site = Site::new(
        "throttle_fixed_window a rate=1r/h after_auth;
         location / { throttle a; try_files @app; }
         location @app { auth_request; }",
    );
    assert_eq!(site.get("/ auth=denied"), "401");
    assert_eq!(site.get("/ auth=denied"), SPENT);
}

#[test]
fn a_request_that_a_full_queue_refuses_keeps_no_reservation() {
    let site = Site::new(
        "throttle_token_bucket perip rate=2r/m; throttle_concurrency app max=1 key=all queue=1;
         location / { throttle perip app; }",
    );
    let [holder, waiter] = ["/ client=192.0.2.8", "/ client=192.0.2.9"].map(|it| site.open(it));
    let _refused = ["/"; 2].map(|it| site.open(it));
    holder.finish();
    site.advance(1);
    assert_eq!(waiter, "200");
    assert_eq!(site.open("/"), "waiting");
}

#[test]
fn one_address_takes_no_more_of_its_subnets_queue_than_its_own_rate_allows() {
    let site = Site::new(
        "throttle_token_bucket perip rate=2r/m; throttle_concurrency net max=1 subnet=24 queue=5;
         location / { throttle perip net; }",
    );
    let _holder = site.open("/ client=192.0.2.8");
    let requests = ["/"; 3].map(|it| site.open(it));
    assert_eq!(requests.iter().filter(|it| **it == "waiting").count(), 2);
}

#[test]
fn a_postponed_rule_can_queue_its_request() {
    let site = Site::new(
        "throttle_token_bucket a rate=1r/s key=$account queue=1 after_auth;
         location / { throttle a; try_files @app; }
         location @app { auth_request; }",
    );
    let requests = ["/ auth.account=ann"; 2].map(|it| site.open(it));
    assert_eq!(requests, ["200", "waiting"]);
    site.advance(SECOND);
    assert_eq!(requests, ["200", "200"]);
    assert_eq!(site.open("/ auth.account=ann"), "waiting");
}

#[test]
fn a_way_in_through_an_open_location_does_not_spare_the_accounts_quota() {
    let site = Site::new(
        "throttle_fixed_window a rate=2r/h key=$account after_auth; throttle a;
         location /private { auth_request; }",
    );
    let from = |host| {
        site.open(&format!("/ client=192.0.2.{host} auth.account=ann"))
            .redirect("/private")
            .finish()
    };
    assert_eq!([1, 2, 3].map(from), ["200", "200", SPENT]);
}

#[test]
fn a_return_meets_every_rule_and_there_an_empty_key_falls_back_to_the_client() {
    let site = Site::new(
        "throttle_fixed_window a rate=2r/h key=$account after_auth empty_key=reject; throttle a;
         location /text { return; }
         location /app { auth_request; }",
    );
    assert_eq!(site.passes(5, "/text"), 2);
    assert_eq!(site.get("/app"), "429 by a");
}

#[test]
fn a_preflight_meets_lists_but_no_rules() {
    let site = Site::new(
        "throttle_blacklist bad; throttle_fixed_window a rate=1r/h;
         location / { throttle bad a; return; }",
    );
    assert_eq!(site.passes(3, "/ method=OPTIONS"), 3);
    assert_eq!(site.passes(3, "/"), 1);
    site.add_entry("bad", "192.0.2.1", None);
    assert_eq!(site.get("/ method=OPTIONS"), "403 by bad");
}

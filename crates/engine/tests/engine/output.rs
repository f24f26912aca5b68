//! What a decision shows: `RateLimit` fields, variables and log lines.

use crate::host::{Request, SECOND, Site};

#[test]
fn each_kind_of_rule_says_what_remains_and_when_there_will_be_more() {
    let site = Site::new(
        "throttle_token_bucket bucket rate=10r/m burst=20;
         throttle_fixed_window daily rate=1000r/d;
         throttle_sliding_window brief rate=5r/1500ms;
         throttle_concurrency slots max=5;
         throttle_breaker breaker; throttle_bandwidth paced rate=1m;
         throttle_fixed_window trial rate=1r/s dry_run;
         throttle bucket daily brief slots breaker paced trial; throttle_headers all;",
    );
    site.advance(400 * SECOND);
    assert_eq!(
        site.get("/").limit_fields(),
        [
            r#""bucket";q=10;w=60,"daily";q=1000;w=86400,"brief";q=5;w=2,"slots";q=5;qu="concurrent-requests""#,
            r#""bucket";r=19;t=6,"daily";r=999;t=86000,"brief";r=4;t=2,"slots";r=4"#,
        ]
    );
}

#[test]
fn a_key_shows_no_wait_while_it_has_used_nothing_and_its_retry_time_once_it_is_spent() {
    for (kind, wait) in [("token_bucket", 30), ("fixed_window", 60), ("sliding_window", 60)] {
        let site = Site::new(&format!(
            "throttle_{kind} a rate=2r/m cost=$cost; throttle a; throttle_headers all;"
        ));
        assert_eq!(site.get("/ cost=0").limit_fields()[1], r#""a";r=2;t=0"#);
        let requests = ["/"; 3].map(|it| site.get(it));
        assert_eq!(requests, ["200", "200", &format!("429 by a, retry in {wait}s")]);
        assert_eq!(
            requests.map(|it| it.limit_fields()),
            [1, 0, 0].map(|left| [r#""a";q=2;w=60"#.into(), format!(r#""a";r={left};t={wait}"#)])
        );
    }
}

#[test]
fn the_fields_are_off_by_default_and_a_blocks_choice_replaces_the_inherited_one() {
    let site = Site::new(
        "throttle_fixed_window a rate=9r/m; throttle_fixed_window b rate=9r/m; throttle a b;
         location /both { throttle_headers b a; location /one { throttle_headers b; } }",
    );
    assert_eq!(site.get("/both").limit_fields()[0], r#""a";q=9;w=60,"b";q=9;w=60"#);
    assert_eq!(site.get("/one").limit_fields()[0], r#""b";q=9;w=60"#);
    assert_eq!(site.get("/").limit_fields(), ["", ""]);
}

#[test]
fn a_refusal_shows_the_requests_tier_and_that_it_charged_no_rule() {
    let site = Site::new(
        "throttle_token_bucket a rate=5r/m;
         throttle_fixed_window b rate=$tier default_rate=1r/s cost=3;
         throttle_fixed_window skipped rate=1r/s if=$never;
         throttle a b skipped; throttle_headers all;",
    );
    assert_eq!(
        site.get("/ tier=2r/h").limit_fields(),
        [r#""a";q=5;w=60,"b";q=2;w=3600"#, r#""a";r=5;t=0,"b";r=2;t=0"#]
    );
}

#[test]
fn rules_of_later_steps_join_the_same_fields() {
    let site = Site::new(
        "throttle_fixed_window a rate=9r/m;
         throttle_fixed_window b rate=9r/m after_auth;
         throttle_fixed_window c rate=9r/m;
         throttle b a; throttle_headers all;
         location / { auth_request; try_files @app; }
         location @app { throttle c; }",
    );
    assert_eq!(site.get("/").limit_fields()[1], r#""a";r=8;t=60,"b";r=8;t=60,"c";r=8;t=60"#);
}

#[test]
fn the_fields_hold_32_rules_with_the_longest_names_and_numbers() {
    let names: Vec<_> = (0..32).map(|number| format!("{number:x>64}")).collect();
    let declare = |name| format!("throttle_concurrency {name} max=1000000000; throttle {name};");
    let site =
        Site::new(&(names.iter().map(declare).collect::<String>() + "throttle_headers all;"));
    let items =
        names.iter().map(|name| format!(r#""{name}";q=1000000000;qu="concurrent-requests""#));
    assert_eq!(site.get("/").limit_fields()[0], items.collect::<Vec<_>>().join(","));
}

fn variables(request: Request<'_>) -> String {
    let names = ["status", "rule", "remaining", "retry_after", "delay"];
    names.map(|name| request.variable(&format!("throttle_{name}"))).join("|")
}

#[test]
fn variables_name_the_rule_or_list_that_had_most_to_say() {
    let site = Site::new(
        "throttle_fixed_window wide rate=9r/m;
         throttle_fixed_window narrow rate=3r/m cost=2 after_auth;
         throttle_blacklist bad; throttle_whitelist good;
         location / { throttle wide narrow bad good; }
         location /lists { throttle bad; }
         location /free { }",
    );
    site.add_entry("bad", "192.0.2.2", Some(5 * SECOND));
    site.add_entry("good", "192.0.2.3", None);
    assert_eq!(variables(site.get("/free")), "||||");
    assert_eq!(variables(site.get("/lists")), "PASSED||||0");
    assert_eq!(variables(site.open("/").redirect("/free")), "PASSED|narrow|1||0");
    assert_eq!(variables(site.get("/")), "REJECTED|narrow|1|60|0");
    assert_eq!(variables(site.get("/ client=192.0.2.2")), "BANNED|bad||5|0");
    assert_eq!(variables(site.get("/ client=192.0.2.3")), "WHITELISTED|good|||0");
}

#[test]
fn the_client_variable_is_an_address_a_prefix_or_a_unix_socket() {
    let site = Site::new("");
    let client = |address| site.get(&format!("/ client={address}")).variable("throttle_client");
    assert_eq!(
        ["192.0.2.1", "2001:db8:0:1::7", ""].map(client),
        ["192.0.2.1", "2001:db8:0:1::/64", "unix:"]
    );
}

#[test]
fn a_rule_logs_one_refusal_a_second_and_counts_the_rest() {
    let site = Site::new("throttle_token_bucket a rate=1r/m; throttle a; throttle_log warn;");
    site.passes(15, "/");
    site.advance(SECOND);
    site.get("/");
    assert_eq!(
        site.take_log(),
        [
            r#"Warn: rule "a" refused key "192.0.2.1", retry after 60s"#,
            r#"Warn: rule "a" refused key "192.0.2.1", retry after 59s, 13 more not logged"#,
        ]
    );
}

#[test]
fn a_key_is_masked_in_the_log_unless_the_rule_shows_it() {
    let site = Site::new(
        "throttle_token_bucket masked rate=0r/s key=$user;
         throttle_token_bucket shown rate=0r/s key=$user show_key dry_run;
         location /masked { throttle masked; }
         location /shown { throttle shown; }",
    );
    site.get("/masked user=secret");
    site.get("/shown user=a\"b");
    let log = site.take_log();
    let mask = log[0].strip_prefix(r#"Error: rule "masked" refused key #"#).unwrap();
    assert!(mask.len() == 8 && u32::from_str_radix(mask, 16).is_ok(), "{mask}");
    assert_eq!(log[1], r#"Error: rule "shown" would refuse key "a\"b""#);
}

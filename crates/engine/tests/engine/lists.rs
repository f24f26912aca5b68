//! Blacklists, whitelists and automatic bans.

use crate::host::{HOUR, MINUTE, SECOND, Site};

#[test]
fn a_blacklisted_request_charges_no_rule_and_its_entry_ends_on_time() {
    let site =
        Site::new("throttle_blacklist bad; throttle_fixed_window a rate=2r/h; throttle a bad;");
    site.add_entry("bad", "192.0.2.0/24", Some(MINUTE));
    site.add_entry("bad", "2001:db8::1", None);
    assert_eq!(site.get("/"), "403 by bad, retry in 60s");
    assert_eq!(site.get("/ client=2001:db8::1"), "403 by bad");
    assert_eq!(site.get("/ client=2001:db8::2"), "200", "an entry is not widened to a subnet");
    site.advance(MINUTE);
    assert_eq!(site.passes(5, "/"), 2);
}

#[test]
fn a_whitelist_passes_blacklists_and_rules_uncounted_also_after_a_redirect() {
    let site = Site::new(
        "throttle_blacklist bad; throttle_whitelist good if=$trusted;
         throttle_fixed_window a rate=1r/h;
         location / { throttle a bad good; try_files /inner; }
         location /inner { throttle a bad; }",
    );
    site.add_entry("good", "192.0.2.1", None);
    site.add_entry("bad", "192.0.2.1", Some(SECOND));
    assert_eq!(site.passes(5, "/ trusted=1"), 5);
    assert_eq!([site.get("/"), site.get("/inner trusted=1")], ["403 by bad, retry in 1s"; 2]);
    site.advance(SECOND);
    assert_eq!(site.passes(5, "/inner"), 1);
}

#[test]
fn an_after_auth_whitelist_comes_too_late_for_ordinary_rules() {
    let site = Site::new(
        "throttle_whitelist good key=$account after_auth;
         throttle_fixed_window early rate=3r/h;
         throttle_fixed_window late rate=0r/h after_auth;
         location / { throttle good early late; auth_request; }",
    );
    site.add_entry("good", "ann", None);
    assert_eq!(site.get("/ auth.account=bob"), "429 by late");
    assert_eq!(site.passes(5, "/ auth.account=ann"), 2);
}

#[test]
fn a_dry_blacklist_only_reports_and_a_dry_block_leaves_lists_enforcing() {
    let site = Site::new(
        "throttle_blacklist trial dry_run; throttle_blacklist keys key=$user status=444;
         throttle trial keys; throttle_dry_run on;",
    );
    site.add_entry("trial", "192.0.2.1", None);
    site.add_entry("keys", "ann", None);
    let reported = site.open("/ user=Ann").redirect("/");
    assert_eq!([reported, site.get("/ user=ann")], ["200", "444 by keys"]);
    assert_eq!(reported.variable("throttle_would_refuse"), "trial");
}

#[test]
fn a_list_that_no_block_applies_can_choose_whom_a_rule_limits() {
    let site = Site::new(
        "throttle_blacklist suspects;
         throttle_fixed_window a rate=1r/h if=$throttle_in_suspects; throttle a;",
    );
    site.add_entry("suspects", "192.0.2.1", None);
    assert_eq!([site.passes(3, "/"), site.passes(3, "/ client=192.0.2.2")], [1, 3]);
}

fn banning(list: &str, rule: &str) -> &'static Site<'static> {
    Site::new(&format!(
        "throttle_blacklist bad ban_time=10s ban_max=30s {list};
         throttle_fixed_window a rate=0r/s ban=bad ban_after=3r/m {rule}; throttle a;"
    ))
}

/// Has a request refused three times by the rule.
fn strike_out(site: &'static Site<'static>, request: &str) {
    assert_eq!([request; 3].map(|it| site.get(it)), ["429 by a"; 3]);
}

#[test]
fn a_ban_ends_on_time_and_doubles_up_to_its_maximum_until_it_is_forgotten() {
    let site = banning("", "");
    for seconds in [10, 20, 30, 30] {
        strike_out(site, "/");
        for left in (1..=seconds).rev() {
            assert_eq!(site.get("/").answer(), format!("403 by bad, retry in {left}s"));
            site.advance(SECOND);
        }
    }
    site.advance(HOUR);
    strike_out(site, "/");
    assert_eq!(site.get("/"), "403 by bad, retry in 10s");
    assert_eq!(site.server.outbox.bans.borrow().len(), 5, "each is handed on to be saved");
}

#[test]
fn refusals_that_are_spread_out_or_dry_earn_no_ban() {
    let site = banning("", "");
    for _ in 0..10 {
        assert_eq!(site.get("/"), "429 by a");
        site.advance(40 * SECOND);
    }
    assert_eq!(banning("", "dry_run").passes(10, "/"), 10);
}

#[test]
fn a_ban_covers_the_subnet_of_its_rule() {
    let site = banning("", "subnet=24");
    for (offender, neighbour, stranger) in [
        ("/ client=192.0.2.1", "/ client=192.0.2.99", "/ client=192.0.3.1"),
        ("/ client=2001:db8::1", "/ client=2001:db8::99", "/ client=2001:db8:0:1::1"),
    ] {
        strike_out(site, offender);
        assert_eq!(
            [site.get(neighbour), site.get(stranger)],
            ["403 by bad, retry in 10s", "429 by a"]
        );
    }
}

#[test]
fn a_text_list_bans_the_key_or_the_address_of_a_client_that_has_none() {
    let site = banning("key=$user", "key=$user");
    strike_out(site, "/ user=ann");
    assert_eq!(site.get("/ user=ann client=192.0.2.2"), "403 by bad, retry in 10s");
    strike_out(site, "/");
    assert_eq!([site.get("/"), site.get("/ user=bob")], ["403 by bad, retry in 10s", "429 by a"]);
    assert_eq!(site.get("/ client=192.0.2.2"), "429 by a");
    strike_out(site, "/ user=192.0.2.3");
    assert_eq!(site.get("/ client=192.0.2.3"), "429 by a", "a key cannot get an address banned");
}

#[test]
fn bans_stop_at_nine_tenths_of_a_list() {
    let site = banning("max_entries=10", "");
    (1..=10).for_each(|host| strike_out(site, &format!("/ client=192.0.2.{host}")));
    assert_eq!(site.get("/ client=192.0.2.9"), "403 by bad, retry in 10s");
    assert_eq!(site.get("/ client=192.0.2.10"), "429 by a");
    assert!(
        site.take_log().contains(&r#"Error: list "bad" is full, so rule "a" cannot ban"#.into())
    );
}

//! Requests that wait.

use crate::host::{MINUTE, SECOND, Site};

const NO_SLOT: &str = "429 by a, retry in 1s";

fn one_slot(queue: &str) -> &'static Site<'static> {
    Site::new(&format!("throttle_concurrency a max=1 key=all {queue}; throttle a;"))
}

#[test]
fn a_freed_slot_goes_at_once_to_the_first_who_came() {
    let site = one_slot("queue=2");
    let [holder, first, second, extra] = ["/"; 4].map(|it| site.open(it));
    assert_eq!([holder, first, second, extra], ["200", "waiting", "waiting", NO_SLOT]);
    site.advance(1234);
    holder.finish();
    let late = site.open("/");
    assert_eq!([first, second, late], ["200", "waiting", "waiting"]);
    first.finish();
    assert_eq!([second, late], ["200", "waiting"]);

    let variables = ["throttle_status", "throttle_delay", "throttle_rule"];
    assert_eq!(variables.map(|name| first.variable(name)), ["DELAYED", "1234", "a"]);
    assert_eq!(variables.map(|name| holder.variable(name)), ["PASSED", "0", "a"]);
}

#[test]
fn each_key_has_a_queue_of_its_own() {
    let site = Site::new("throttle_concurrency a max=1 queue=1 key=$user; throttle a;");
    let [ann, bob] = ["/ user=ann", "/ user=bob"].map(|user| [user; 3].map(|it| site.open(it)));
    assert_eq!([ann, bob], [["200", "waiting", NO_SLOT]; 2]);
    bob[0].finish();
    assert_eq!([ann[1], bob[1]], ["waiting", "200"]);
}

#[test]
fn higher_priority_goes_first_and_odd_values_are_clamped() {
    let site = one_slot("queue=9 priority=$p");
    let mut holder = site.open("/");
    let waiters =
        ["/ p=high", "/ p=1", "/ p=3", "/ p=0", "/ p=99", "/ p=2", "/ p=-1", "/ p=", "/ p=3"]
            .map(|it| site.open(it));
    for next in [2, 4, 8, 5, 1, 0, 3, 6, 7] {
        assert_eq!(waiters[next], "waiting");
        holder.finish();
        holder = waiters[next];
        assert_eq!(holder, "200");
    }
}

#[test]
fn a_full_queue_gives_up_the_newest_of_its_lowest_priority() {
    let site = one_slot("queue=3 priority=$p");
    let [_, old, new, middle] = ["/", "/", "/", "/ p=1"].map(|it| site.open(it));
    let urgent = site.open("/ p=2");
    assert_eq!([old, new, middle, urgent], ["waiting", NO_SLOT, "waiting", "waiting"]);
    assert_eq!(site.get("/"), NO_SLOT);
}

#[test]
fn a_request_is_refused_when_max_wait_runs_out() {
    let site = one_slot("queue=1 max_wait=5s");
    let [_, waiter] = ["/"; 2].map(|it| site.open(it));
    site.advance(5 * SECOND - 1);
    assert_eq!(waiter, "waiting");
    site.advance(1);
    assert_eq!(waiter, NO_SLOT);
    assert_eq!(waiter.variable("throttle_delay"), "5000");
    assert_eq!(site.open("/"), "waiting", "its place is free before its response is sent");
}

#[test]
fn a_client_that_leaves_gives_up_its_place_and_is_charged_nothing() {
    let site = Site::new("throttle_token_bucket a rate=1r/s queue=2; throttle a;");
    let [_, leaver, next] = ["/"; 3].map(|it| site.open(it));
    site.advance(400);
    leaver.leave();
    let last = site.open("/");
    site.advance(600);
    assert_eq!([next, last], ["200", "waiting"]);
    site.advance(SECOND);
    assert_eq!(last, "200");
}

#[test]
fn a_token_bucket_passes_its_burst_and_spaces_out_the_rest() {
    let site = Site::new("throttle_token_bucket a rate=10r/s burst=2 queue=3; throttle a;");
    let requests = ["/"; 5].map(|it| site.open(it));
    site.advance(SECOND);
    assert_eq!(requests, ["200"; 5]);
    assert_eq!(requests.map(|it| it.variable("throttle_delay")), ["0", "0", "100", "200", "300"]);
}

#[test]
fn a_leaky_bucket_lets_each_request_go_at_most_2_ms_early() {
    let site = Site::new("throttle_leaky_bucket a rate=20r/s queue=20; throttle a;");
    let requests = ["/"; 21].map(|it| site.open(it));
    site.advance(SECOND);
    assert_eq!(requests, ["200"; 21]);
    for (request, due) in requests.into_iter().zip((0..).step_by(50)) {
        let delay: i64 = request.variable("throttle_delay").parse().unwrap();
        assert!((due - 2..=due).contains(&delay), "{delay} for {due}");
    }
}

#[test]
fn a_bucket_refuses_at_once_what_it_cannot_serve_within_max_wait() {
    let site = Site::new("throttle_token_bucket a rate=1r/s queue=9 max_wait=2500ms; throttle a;");
    let requests = ["/"; 4].map(|it| site.open(it));
    assert_eq!(requests, ["200", "waiting", "waiting", "429 by a, retry in 3s"]);
}

#[test]
fn the_first_in_line_holds_up_cheaper_requests() {
    let site = Site::new("throttle_concurrency a max=3 cost=$cost queue=9; throttle a;");
    let [holder, big, small] = ["/ cost=2", "/ cost=2", "/ cost=1"].map(|it| site.open(it));
    assert_eq!([big, small], ["waiting"; 2]);
    assert_eq!(site.get("/ cost=4"), "429 by a");
    holder.finish();
    assert_eq!([big, small], ["200"; 2]);
}

#[test]
fn a_waiter_holds_nothing_of_other_rules_and_meets_them_again_at_its_turn() {
    let site = Site::new(
        "throttle_concurrency a max=1 queue=9;
         throttle_fixed_window quota rate=2r/h;
         throttle quota;
         location /slot { throttle a; }",
    );
    let [holder, waiter] = ["/slot"; 2].map(|it| site.open(it));
    assert_eq!(site.get("/"), "200");
    assert_eq!(site.get("/slot"), "429 by quota, retry in 3600s", "no wait in a queue can help");
    holder.finish();
    assert_eq!(waiter, "429 by quota, retry in 3600s");
}

#[test]
fn a_request_that_waits_for_a_token_holds_no_slot() {
    let site = Site::new(
        "throttle_concurrency slot max=1 key=all;
         throttle_token_bucket own rate=1r/s key=$user queue=1;
         throttle slot own;",
    );
    assert_eq!(site.get("/ user=ann"), "200");
    let waiter = site.open("/ user=ann");
    assert_eq!([waiter, site.get("/ user=bob")], ["waiting", "200"]);
    site.advance(SECOND);
    assert_eq!(waiter, "200");
}

#[test]
fn a_client_cannot_fill_a_shared_queue_past_its_own_rate() {
    let site = Site::new(
        "throttle_concurrency a max=1 key=all queue=9;
         throttle_token_bucket own rate=2r/h key=$user;
         throttle a own;",
    );
    site.open("/ user=holder");
    let [first, second, third] = ["/ user=ann"; 3].map(|it| site.open(it));
    assert_eq!([first, second, site.open("/ user=bob")], ["waiting"; 3]);
    assert!(third.answer().starts_with("429 by own"), "{third:?}");
    second.leave();
    assert_eq!(site.open("/ user=ann"), "waiting");
}

#[test]
fn time_in_a_patient_queue_does_not_count_against_a_brief_one() {
    let site = Site::new(
        "throttle_token_bucket patient rate=1r/10s queue=1 max_wait=1m;
         throttle_concurrency a max=1 queue=1 max_wait=2s;
         location /both { throttle patient a; }
         location /slot { throttle a; }",
    );
    assert_eq!(site.get("/both"), "200");
    let [waiter, _] = ["/both", "/slot"].map(|it| site.open(it));
    site.advance(12 * SECOND - 1);
    assert_eq!(waiter, "waiting");
    site.advance(1);
    assert_eq!(waiter, NO_SLOT);
}

#[test]
fn requests_that_name_two_rules_in_either_order_do_not_block_each_other() {
    let site = Site::new(
        "throttle_concurrency a max=1 queue=9;
         throttle_concurrency b max=1 queue=9;
         location /ab { throttle a b; }
         location /ba { throttle b a; }",
    );
    for request in ["/ab", "/ba", "/ab", "/ba", "/ba", "/ab"].map(|it| site.open(it)) {
        assert_eq!(request.finish(), "200");
    }
}

#[test]
fn waiting_is_not_logged_earns_no_ban_and_leaves_no_timer_behind() {
    let site = Site::new(
        "throttle_blacklist bad;
         throttle_token_bucket a rate=1r/s queue=5 ban=bad ban_after=1r/m; throttle a;",
    );
    let requests = ["/"; 4].map(|it| site.open(it));
    site.advance(MINUTE);
    assert_eq!(requests, ["200"; 4]);
    assert_eq!(site.get("/"), "200");
    assert_eq!(site.take_log(), [""; 0]);
    assert!(site.server.outbox.tasks.borrow().is_empty());
}

#[test]
fn a_dry_queue_delays_nobody_and_reports_what_it_could_not_have_held() {
    let site = one_slot("queue=2 dry_run");
    let requests = ["/"; 4].map(|it| site.open(it));
    assert_eq!(requests, ["200"; 4]);
    assert_eq!(requests.map(|it| it.variable("throttle_would_refuse")), ["", "", "", "a"]);
}

#[test]
fn a_dry_bucket_passes_what_would_have_come_within_max_wait() {
    let site = Site::new(
        "throttle_token_bucket a rate=1r/m burst=2 queue=5 max_wait=3m dry_run; throttle a;",
    );
    let requests = ["/"; 6].map(|it| site.open(it));
    assert_eq!(requests, ["200"; 6]);
    assert_eq!(requests.map(|it| it.variable("throttle_would_refuse")), ["", "", "", "", "", "a"]);
}

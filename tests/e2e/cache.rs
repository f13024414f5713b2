//! Control planes that share a real Redis, which is frozen, flushed and restarted with old data.

use crate::support::*;

fn two_control_planes(redis: Engine, options: &str) -> ([Engine; 2], Vec<Carom>) {
    let postgres = Engine::start("postgres");
    let options = format!("--store {} --cache {} {options}", postgres.url(), redis.url());
    ([postgres, redis], race(2, |_| Carom::control(&options)))
}

fn tell(redis: &Engine, command: &str) -> String {
    run_tool(&mut tool("redis-cli", &["-p", &redis.port().to_string(), command]))
}

fn await_cache(controls: &[Carom], is_up: bool) {
    let has_it = |control: &Carom| (control.metric("engine_up{engine=\"cache\"}") == 1.0) == is_up;
    eventually("the control planes have noticed", || controls.iter().all(has_it));
}

#[test]
#[ignore = "make test-cluster"]
fn a_look_up_is_shared_and_no_cached_answer_outlives_a_receipt_whatever_happens_to_redis() {
    let ([_postgres, mut redis], controls) = two_control_planes(Engine::start("redis"), "--snapshot-budget 4KiB");
    let codes = controls[0].create_many(300);
    // A new edge has asked for nothing yet, and its snapshot has taken the place of all changes so far. `HEAD` is no
    // click, and so brings no link into the hot set.
    let through_a_new_edge = |control: &Carom, codes: &[String]| {
        let snapshot = control.publish()["id"].clone();
        eventually("all offer it", || controls.iter().all(|one| one.read("/v1/fleet")["snapshot"]["id"] == snapshot));
        let mut edge = control.edge("passing", "");
        let statuses: Vec<_> = codes.iter().map(|code| edge.ask(&format!("HEAD /{code}"), &[], "").status).collect();
        edge.stop();
        control.api("DELETE /v1/fleet/passing", Value::Null);
        statuses
    };
    // With an edge of its own, each control plane follows the log without a break.
    let edges = [controls[0].edge("first", ""), controls[1].edge("second", "")];
    let revoke =
        |n: usize| eventually("the receipt is full", || controls[0].revoke(&codes[n]).receipt() == ("2/2", None));
    let look_ups =
        || ["store", "cache"].map(|source| controls[1].metric(&format!("look_ups_total{{source=\"{source}\"}}")));
    assert_eq!(through_a_new_edge(&controls[0], &codes[..5]), [302; 5]);
    assert_eq!((through_a_new_edge(&controls[1], &codes[..5]), look_ups()), (vec![302; 5], [0.0, 5.0]));

    tell(&redis, "SAVE");
    revoke(0);
    redis.freeze();
    revoke(1);
    assert_eq!(edges[1].status_of(&codes[10]), 302);
    await_cache(&controls, false);
    redis.thaw();
    // This leaves the file that was saved.
    tell(&redis, "FLUSHDB");
    revoke(2);
    assert_eq!(through_a_new_edge(&controls[1], &codes[..5]), [410, 410, 410, 302, 302]);
    redis.kill();
    revoke(3);
    redis.restart();
    await_cache(&controls, true);
    let [stored, cached] = look_ups();
    assert_eq!(through_a_new_edge(&controls[1], &codes[..5]), [410, 410, 410, 410, 302]);
    assert_eq!(look_ups(), [stored + 4.0, cached + 1.0], "it has come back with all five old answers");
}

#[test]
#[ignore = "make test-cluster"]
fn rate_limits_and_live_clicks_are_shared_and_each_control_plane_keeps_its_own_without_redis() {
    // With TLS, a password, and no more than the documented rights.
    let redis = Engine::start_secure("redis");
    let ([_postgres, mut redis], controls) = two_control_planes(redis, "--creates-per-key 4 --failed-sign-ins 2");
    let create = |key: &str, n: usize| {
        controls[n % 2].api_as(key, "POST /v1/links", &[], json!({ "url": "example.com", "reuse": false })).status
    };
    let [ann, bob] = ["ann", "bob"].map(|owner| controls[0].key(owner, "member"));
    assert_eq!([0, 1, 2, 3, 4, 5].map(|n| create(&ann, n)), [201, 201, 201, 201, 429, 429]);

    ["watched", "other"].iter().for_each(|alias| controls[1].alias(alias));
    let (edge, mut stream) = (controls[0].edge("one", ""), Client::connect(controls[1].api_address()));
    stream.send(format!("GET /v1/stats/live?code=watched HTTP/1.0\r\nAuthorization: Bearer {KEY}\r\n\r\n")).reply();
    let visit = || ["other", "watched"].iter().for_each(|code| assert_eq!(edge.status_of(code), 302));
    during(visit, || {
        let mut events =
            std::iter::repeat_with(|| stream.line()).filter_map(|line| line.strip_prefix("data: ").map(String::from));
        assert!(events.by_ref().take(3).all(|data| serde_json::from_str::<Value>(&data).unwrap()["code"] == "watched"));
    });
    assert_eq!(controls[1].metric("clicks_counted_total"), 0.0);

    create(&bob, 0);
    assert_eq!([0, 0].map(|n| create("wrong", n)), [401, 401]);
    let unused = controls[0].key("cyd", "member");
    assert_eq!(create(&unused, 1), 429);
    redis.kill();
    assert_eq!([0, 0, 0, 0].map(|n| create(&bob, n)), [201, 201, 201, 429]);
}

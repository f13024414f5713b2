//! Webhooks: signed, durable, and kept off private addresses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use crate::support::*;

fn message(call: &Call) -> Value {
    serde_json::from_str(&call.body).unwrap()
}

/// As Standard Webhooks describes it, by other code than ours.
fn signature(secret: &str, call: &Call) -> String {
    let script = "import base64, hmac, sys; print('v1,' + base64.b64encode(hmac.digest(base64.b64decode(sys.argv[1]), sys.argv[2].encode(), 'sha256')).decode(), end='')";
    let signed =
        format!("{}.{}.{}", call.header("webhook-id").unwrap(), call.header("webhook-timestamp").unwrap(), call.body);
    run_tool(&mut tool("python3", &["-c", script, secret.strip_prefix("whsec_").unwrap(), &signed]))
}

#[test]
fn an_owner_hears_of_their_own_changes_and_clicks_in_signed_messages() {
    let (server, receiver) = (Carom::serve("--webhook-allow 127.0.0.1"), Receiver::start(|_| (204, Vec::new())));
    let ann = server.key("ann", "member");
    let as_ann = |line: &str, body: Value| server.api_as(&ann, line, &[], body);
    let events = ["link.created", "link.updated", "link.revoked", "clicks"];
    let hook =
        as_ann("POST /v1/webhooks", json!({ "url": format!("http://{}/in", receiver.address), "events": events }))
            .json(201);
    server.alias("others");
    as_ann("POST /v1/links", json!({ "alias": "a", "url": "example.org", "title": "Menü" })).json(201);
    assert_eq!(["a", "others", "a", "a"].map(|code| server.status_of(code)), [302; 4]);
    as_ann("PATCH /v1/links/a", json!({ "password": "hunter2" })).json(200);
    as_ann("DELETE /v1/links/a", Value::Null);

    let clicks = || {
        receiver
            .calls()
            .iter()
            .filter_map(|call| message(call)["data"]["clicks"].as_array().cloned())
            .flatten()
            .collect::<Vec<_>>()
    };
    eventually("all is told", || {
        clicks().len() == 3 && as_ann("GET /v1/webhooks", Value::Null).json(200)["webhooks"][0]["queued"] == 0
    });
    assert!(clicks().iter().all(|click| click["code"] == "a" && click["browser"] == "Firefox"));
    let changes: Vec<_> = receiver.calls().iter().map(message).filter(|message| message["type"] != "clicks").collect();
    assert_eq!(changes.iter().map(|change| change["type"].as_str().unwrap()).collect::<Vec<_>>(), events[..3]);
    assert_eq!(
        (&changes[2]["data"]["short_url"], &changes[2]["data"]["version"]),
        (&json!("https://s.example/a"), &json!(3))
    );
    for call in receiver.calls() {
        assert_eq!(call.header("webhook-signature").unwrap(), signature(hook["secret"].as_str().unwrap(), &call));
        assert!(!call.body.contains("argon") && !call.body.contains("127.0.0.1"));
    }
    assert!(!server.api("GET /v1/webhooks", Value::Null).body.contains("whsec_"));
    let bob = server.key("bob", "member");
    server
        .api_as(&bob, &format!("DELETE /v1/webhooks/{}", hook["id"].as_str().unwrap()), &[], Value::Null)
        .problem(404, "webhook");
}

#[test]
fn a_message_outlasts_a_failure_and_a_crash_under_one_id_and_410_ends_the_webhook() {
    let status = Arc::new(AtomicU16::new(500));
    let answer = status.clone();
    let (mut control, receiver) =
        (Carom::control("--webhook-allow 127.0.0.0/8"), Receiver::start(move |_| (answer.load(SeqCst), Vec::new())));
    control.cli(&["webhooks", "add", &format!("http://{}", receiver.address)]).expect(0);
    control.alias("a");
    let hook = |control: &Carom| control.read("/v1/webhooks")["webhooks"][0].take();
    eventually("it has failed", || hook(&control)["last_error"] == "it answered 500 Internal Server Error");
    control.kill();
    status.store(200, SeqCst);
    control.start();
    let calls = receiver.await_calls(2);
    assert_eq!(
        (calls[0].header("webhook-id"), &calls[0].body, calls[1].status),
        (calls[1].header("webhook-id"), &calls[1].body, 200)
    );

    status.store(410, SeqCst);
    control.alias("b");
    eventually("it is disabled", || hook(&control)["disabled"] == true);
    assert_eq!((&hook(&control)["queued"], &hook(&control)["dropped"]), (&json!(0), &json!(1)));
}

#[test]
fn a_name_that_leads_to_a_private_address_is_never_connected_to() {
    let (control, receiver) = (Carom::control(""), Receiver::start(|_| (200, Vec::new())));
    let port = receiver.address.port();
    for host in ["127.0.0.1", "2130706433", "[::ffff:127.0.0.1]"] {
        control
            .api("POST /v1/webhooks", json!({ "url": format!("http://{host}:{port}") }))
            .problem(422, "--webhook-allow");
    }
    control.api("POST /v1/webhooks", json!({ "url": format!("http://localhost:{port}") })).json(201);
    control.alias("a");
    eventually("it is refused", || control.api("GET /v1/webhooks", Value::Null).body.contains("private or link-local"));
    assert!(receiver.calls().is_empty());
}

/// A key's secret and its id.
struct Key {
    secret: String,
    id: String,
}

impl Key {
    fn new(server: &Carom, owner: &str, role: &str) -> Self {
        let made = server.api("POST /v1/keys", json!({ "owner": owner, "role": role })).json(201);
        Self { secret: made["key"].as_str().unwrap().into(), id: made["id"].as_str().unwrap().into() }
    }

    fn delete(&self, server: &Carom) {
        server.api(&format!("DELETE /v1/keys/{}", self.id), Value::Null).json(204);
    }

    fn alias(&self, server: &Carom, alias: &str) {
        server.api_as(&self.secret, "POST /v1/links", &[], json!({ "alias": alias, "url": "example.org" })).json(201);
    }
}

/// Adds a webhook for new links and clicks, and gives its id.
fn subscribe(server: &Carom, key: &str, receiver: &Receiver) -> String {
    let hook = json!({ "url": format!("http://{}", receiver.address), "events": ["link.created", "clicks"] });
    server.api_as(key, "POST /v1/webhooks", &[], hook).json(201)["id"].as_str().unwrap().into()
}

/// All that a receiver has taken, as `CODE` for a new link and `CODE!` for a click, sorted.
fn heard(receiver: &Receiver) -> String {
    let mut heard = Vec::new();
    for message in receiver.calls().iter().filter(|call| call.status == 200).map(message) {
        heard.extend(message["data"]["code"].as_str().map(String::from));
        let clicks = message["data"]["clicks"].as_array().into_iter().flatten();
        heard.extend(clicks.map(|click| format!("{}!", click["code"].as_str().unwrap())));
    }
    heard.sort();
    heard.join(" ")
}

fn a_webhook_follows_its_owners_keys(options: &str) {
    let server = Carom::serve(&format!("--webhook-allow 127.0.0.1 {options}"));
    let status = Arc::new(AtomicU16::new(500));
    let answer = status.clone();
    let (receiver, witness) =
        (Receiver::start(move |_| (answer.load(SeqCst), Vec::new())), Receiver::start(|_| (200, Vec::new())));
    let admin = Key::new(&server, "ann", "admin");
    subscribe(&server, &admin.secret, &receiver);
    subscribe(&server, KEY, &witness);
    let hook = || server.read("/v1/webhooks")["webhooks"][0].take();

    // Messages about her link and about another's are waiting when she loses her key.
    server.alias("before");
    admin.alias(&server, "Hers");
    eventually("it has failed", || !hook()["last_error"].is_null());
    admin.delete(&server);
    status.store(200, SeqCst);
    server.alias("after");
    assert_eq!(["hers", "after", "before"].map(|code| server.status_of(code)), [302; 3]);
    eventually("the others have heard all", || heard(&witness) == "Hers Hers! after after! before before!");
    // Longer than the rest after a failure.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_eq!((heard(&receiver), &hook()["scope"]), (String::new(), &json!("nothing")));

    let member = Key::new(&server, "ann", "member");
    eventually("the queue is empty", || hook()["queued"] == 0);
    assert_eq!((heard(&receiver), &hook()["dropped"]), ("Hers Hers!".into(), &json!(0)));
    let own = server.api_as(&member.secret, "GET /v1/webhooks", &[], Value::Null).json(200);
    assert_eq!(own["webhooks"][0]["scope"], "own_links");

    Key::new(&server, "ann", "admin");
    server.alias("again");
    eventually("she hears of all again", || heard(&receiver) == "Hers Hers! again");
    assert_eq!(server.api_as(&member.secret, "GET /v1/webhooks", &[], Value::Null).json(200)["webhooks"], json!([]));
}

#[test]
fn a_webhook_hears_only_what_its_owner_can_still_see_and_outlasts_a_change_of_keys() {
    a_webhook_follows_its_owners_keys("");
}

#[test]
#[ignore = "make test-cluster"]
fn a_webhook_follows_its_owners_keys_in_postgresql() {
    let postgres = Engine::start("postgres");
    a_webhook_follows_its_owners_keys(&format!("--store {}", postgres.url()));
}

#[test]
fn messages_that_were_read_before_a_key_or_its_webhook_was_deleted_are_not_sent() {
    for query in ["", "?webhooks=delete"] {
        let control = Carom::control("--webhook-allow 127.0.0.1");
        let (arrived, has_arrived) = std::sync::mpsc::channel();
        let (release, is_released) = std::sync::mpsc::channel::<()>();
        let receiver = Receiver::start(move |_| (arrived.send(()), is_released.recv(), (200, Vec::new())).2);
        let key = Key::new(&control, "ann", "admin");
        let hook = subscribe(&control, &key.secret, &receiver);
        // With another key of its owner left, only the webhook's own deletion can stop it.
        let _other = (!query.is_empty()).then(|| Key::new(&control, "ann", "admin"));
        control.create_many(20);
        has_arrived.recv_timeout(PATIENCE).unwrap();
        control.api(&format!("DELETE /v1/keys/{}{query}", key.id), Value::Null).json(204);
        drop(release);
        assert!(has_arrived.recv_timeout(std::time::Duration::from_secs(1)).is_err());
        assert_eq!(control.api("GET /v1/webhooks", Value::Null).body.contains(&hook), query.is_empty());
    }
}

#[test]
fn deleting_a_key_offers_to_delete_the_webhooks_that_it_made_or_inherited() {
    let (control, receiver) = (Carom::control("--webhook-allow 127.0.0.1"), Receiver::start(|_| (200, Vec::new())));
    let [old, leaked, new, viewer] =
        ["member", "member", "member", "viewer"].map(|role| Key::new(&control, "ann", role));
    let [of_old, of_leaked, of_admin] =
        [&old.secret[..], &leaked.secret, KEY].map(|key| subscribe(&control, key, &receiver));
    let column = |path: &str, list: &str, field: &str| {
        Value::from_iter(control.read(path)[list].as_array().unwrap().iter().map(|item| item[field].clone()))
    };
    assert_eq!(column("/v1/keys", "keys", "webhooks"), json!([[of_old], [of_leaked], [], []]));
    control.api(&format!("DELETE /v1/keys/{}?webhooks=yes", leaked.id), Value::Null).problem(422, "webhooks");
    control.cli(&["keys", "delete", &leaked.id, "--delete-webhooks"]).expect(0).says("with 1 webhook");
    control.cli(&["keys", "delete", &old.id]).expect(0).says(&format!("carom webhooks delete {of_old}"));
    assert_eq!(column("/v1/keys", "keys", "webhooks"), json!([[of_old], []]));

    control.cli(&["keys", "delete", &viewer.id, "--delete-webhooks"]).expect(0);
    assert_eq!(column("/v1/webhooks", "webhooks", "id"), json!([of_old, of_admin]));
    control.cli(&["keys", "delete", &new.id, "--delete-webhooks"]).expect(0);
    assert_eq!(column("/v1/webhooks", "webhooks", "id"), json!([of_admin]));
}

#[test]
fn webhooks_follow_the_openid_lists_and_outlast_a_new_admin_key() {
    let provider = format!("--oidc-issuer http://127.0.0.1:{} --oidc-client-id carom", free_port());
    let mut control = Carom::control(&format!(
        "--webhook-allow 127.0.0.1 {provider} --oidc-admins boss@team.example --oidc-members *"
    ));
    let [boss, program, admin] = [(); 3].map(|()| Receiver::start(|_| (200, Vec::new())));
    // The first of these owners can go on signing in through the provider. The second is no email address.
    for (owner, receiver) in [("boss@team.example", &boss), ("program", &program)] {
        let key = Key::new(&control, owner, "admin");
        subscribe(&control, &key.secret, receiver);
        key.delete(&control);
    }
    let of_admin = subscribe(&control, KEY, &admin);
    control.alias("a");
    eventually("both have heard", || heard(&boss) == "a" && heard(&admin) == "a");

    control.stop();
    for word in &mut control.words {
        *word = word.replace("boss@", "other@").replace(KEY, "new-admin-key");
    }
    control.start();
    control.await_log(&format!("the admin key has changed, and its webhooks go on sending: {of_admin}"));
    let call = |line: &str, body: Value| control.api_as("new-admin-key", line, &[], body);
    call("POST /v1/links", json!({ "alias": "b", "url": "example.org" })).json(201);
    let hooks = || call("GET /v1/webhooks", Value::Null).json(200)["webhooks"].take();
    eventually("all is settled", || heard(&admin) == "a b" && hooks()[0]["queued"] == 0);
    assert_eq!([heard(&boss), heard(&program)], ["a", ""]);
    assert_eq!([0, 1, 2].map(|at| hooks()[at]["scope"].take()), ["own_links", "nothing", "all_links"]);
}

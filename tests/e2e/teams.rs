//! People in teams: joining, signing in, leaving, passing links on, and sharing stats.

use crate::support::*;

const NONE: Value = Value::Null;

fn text(reply: &Value, field: &str) -> String {
    reply[field].as_str().unwrap().into()
}

fn sign_in(server: &Carom, email: &str, password: &str) -> Result<Person, Reply> {
    Person::enter(server, "/sign-in", json!({ "email": email, "password": password }))
}

fn refusal(outcome: Result<Person, Reply>) -> Reply {
    outcome.err().expect("it is refused")
}

#[test]
fn an_invitation_works_once_and_never_opens_an_account_that_exists() {
    let server = Carom::control("");
    let link =
        server.cli(&["people", "invite", "Ann@Example.com", "--owner", "ours", "--role", "manager"]).expect(0).stdout;
    let path = &link.trim()[link.find("/join/").unwrap()..];
    let join = |path: &str, password: &str| Person::enter(&server, path, json!({ "password": password }));
    assert!(server.operations(path).body.contains("Join ours"));
    refusal(join(path, "short")).problem(422, "password");
    assert_eq!(race(4, |_| join(path, PASSWORD).is_ok()).iter().filter(|&&has_joined| has_joined).count(), 1);
    assert_eq!(server.operations(path).status, 410);
    let ann = sign_in(&server, " ANN@example.com", PASSWORD).ok().unwrap();

    let rival = server.person("rival@example.com", "theirs", "manager");
    let lure = text(&rival.call("POST /v1/invitations", json!({ "email": "ann@example.com" })).json(201), "path");
    refusal(join(&lure, "a password of mine")).problem(401, "password");
    assert!(join(&lure, PASSWORD).is_ok());
    rival.call("POST /v1/owners/theirs/members/ann@example.com/reset", NONE).problem(403, "other teams");
    let teams = json!([{ "owner": "ours", "role": "manager" }, { "owner": "theirs", "role": "member" }]);
    assert_eq!(ann.call("GET /v1/owners", NONE).json(200)["owners"], teams);
    assert_eq!(
        ann.in_team("theirs").call("POST /v1/links", json!({ "url": "example.com" })).json(201)["owner"],
        "theirs"
    );
    ann.in_team("third").call("POST /v1/links", json!({ "url": "example.com" })).problem(403, "no longer in");

    let link = server.cli(&["people", "reset", "ann@example.com", "--owner", "ours"]).expect(0).stdout;
    assert!(join(&link.trim()[link.find("/join/").unwrap()..], "a new password").is_ok());
    assert_eq!(ann.call("GET /v1/links", NONE).status, 401, "a new password ends the old sessions");
    refusal(sign_in(&server, "ann@example.com", PASSWORD)).problem(401, "password");
    let statuses: Vec<_> = (0..12).map(|_| refusal(sign_in(&server, "nobody@example.com", "a guess")).status).collect();
    assert!(statuses[0] == 401 && statuses.contains(&429), "{statuses:?}");

    let log = server.cli(&["people", "log"]).expect(0).stdout;
    assert!(
        ["invited", "joined", "signed_in", "password_reset", "ann@example.com as manager"]
            .iter()
            .all(|words| log.contains(words)),
        "{log}"
    );
}

/// `other` shares its store with `server`, or is the same.
fn assert_a_leaver_loses_all_access_at_once(server: &Carom, other: &Carom) {
    let (ann, bob) =
        (server.person("ann@example.com", "ours", "manager"), server.person("bob@example.com", "ours", "manager"));
    let ann = Person { server: other.api_address(), ..ann };
    let key = text(&ann.call("POST /v1/keys", json!({ "label": "CI", "role": "manager" })).json(201), "key");
    let as_key = |key: &str, line: &str, body| other.api_as(key, line, &[], body);
    let second_key = text(&as_key(&key, "POST /v1/keys", json!({})).json(201), "key");
    let invitation = text(&ann.call("POST /v1/invitations", json!({ "email": "ann@home.example" })).json(201), "path");
    let hook = json!({ "url": "https://localhost/", "events": ["link.blocked"] });
    [&ann, &bob].iter().for_each(|person| _ = person.call("POST /v1/webhooks", hook.clone()).json(201));
    as_key(&key, "POST /v1/webhooks", hook).json(201);
    ann.call("POST /v1/links", json!({ "url": "example.com", "alias": "hers" })).json(201);
    as_key(&key, "PATCH /v1/links/hers", json!({ "title": "new" })).json(200);
    eventually("its use is noted", || bob.call("GET /v1/keys", NONE).json(200)["keys"][0]["last_used_at"].is_string());

    as_key(&second_key, "GET /v1/links", NONE).json(200);
    assert_eq!(bob.call("DELETE /v1/owners/ours/members/ann@example.com", NONE).status, 204);
    let statuses = [
        ann.call("GET /v1/links", NONE),
        as_key(&key, "GET /v1/links", NONE),
        as_key(&second_key, "GET /v1/links", NONE),
    ];
    assert_eq!((statuses.map(|reply| reply.status), other.operations(&invitation).status), ([401; 3], 410));
    let left = bob.call("GET /v1/webhooks", NONE).json(200)["webhooks"].take();
    assert_eq!((left.as_array().unwrap().len(), &left[0]["scope"]), (1, &json!("own_links")));
    let history = bob.call("GET /v1/links/hers/history", NONE).json(200)["history"].take();
    assert_eq!([&history[0]["by"], &history[1]["by"]], ["CI", "ann@example.com"]);

    let key = text(&bob.call("POST /v1/keys", json!({ "label": "ann@example.com" })).json(201), "key");
    as_key(&key, "PATCH /v1/links/hers", json!({ "title": "newer" })).json(200);
    assert_eq!(server.read("/v1/links/hers/history")["history"][0]["by"], "key ann@example.com");
    server.api("PATCH /v1/owners/ours/members/bob@example.com", json!({ "role": "viewer" })).json(200);
    as_key(&key, "PATCH /v1/links/hers", json!({ "title": "newest" })).problem(403, "viewer");
    assert_eq!(server.api("DELETE /v1/owners/ours", NONE).status, 204);
    refusal(sign_in(other, "bob@example.com", PASSWORD)).problem(401, "password");
}

#[test]
fn a_leaver_loses_all_access_at_once_and_their_links_stay() {
    let server = Carom::control("");
    assert_a_leaver_loses_all_access_at_once(&server, &server);
}

#[test]
fn what_a_person_has_made_can_do_no_more_than_they_can_now() {
    let server = Carom::control("");
    let hook = json!({ "url": "https://localhost/", "events": ["link.blocked"] });
    let scopes = || {
        Vec::from_iter(server.read("/v1/webhooks")["webhooks"].as_array().unwrap().iter().map(|one| text(one, "scope")))
    };
    let old_key = server.api("POST /v1/keys", json!({ "owner": "ours" })).json(201);
    server.api_as(&text(&old_key, "key"), "POST /v1/webhooks", &[], hook.clone()).json(201);
    server.api(&format!("DELETE /v1/keys/{}", text(&old_key, "id")), NONE).json(204);
    server.api("POST /v1/keys", json!({ "owner": "ours" })).json(201);

    server.person("ann@example.com", "ours", "manager");
    let ann = server.person("ann@example.com", "admin", "admin");
    let invite = |role| {
        ann.in_team("admin").call(
            "POST /v1/invitations",
            json!({ "owner": "ours", "email": format!("{role}@example.com"), "role": role }),
        )
    };
    let invitations = ["admin", "member"].map(|role| text(&invite(role).json(201), "path"));
    ann.in_team("admin").call("POST /v1/webhooks", hook.clone()).json(201);
    let expires_at = "2100-01-01T00:00:00Z";
    let key =
        ann.in_team("ours").call("POST /v1/keys", json!({ "role": "manager", "expires_at": expires_at })).json(201);
    server.api_as(&text(&key, "key"), "POST /v1/webhooks", &[], hook).json(201);
    assert_eq!(
        server.api_as(&text(&key, "key"), "POST /v1/keys", &[], json!({ "role": "manager" })).json(201)["expires_at"],
        expires_at
    );
    server.api(&format!("DELETE /v1/keys/{}", text(&key, "id")), NONE).json(204);
    assert_eq!(scopes(), ["own_links", "all_links", "own_links"]);

    server.api("PATCH /v1/owners/admin/members/ann@example.com", json!({ "role": "member" })).json(200);
    assert_eq!(scopes(), ["own_links"; 3]);
    assert_eq!(invitations.each_ref().map(|path| server.operations(path).status), [410, 200]);
    assert_eq!(server.api("DELETE /v1/owners/ann@example.com", NONE).status, 204);
    assert_eq!((scopes().len(), server.operations(&invitations[1]).status), (1, 410));
}

fn assert_a_link_takes_its_history_and_stats_along(server: &Carom) {
    let (ann, _) =
        (server.person("ann@example.com", "from", "member"), server.person("ann@example.com", "to", "member"));
    let (from, to) = (ann.in_team("from"), ann.in_team("to"));
    let code = text(&from.call("POST /v1/links", json!({ "url": "example.com/passed" })).json(201), "code");
    let (route, edge) = (format!("/v1/links/{code}"), server.edge("edge", ""));
    for (clicks, (caller, owner)) in (1..).zip([(&from, "to"), (&to, "from"), (&from, "to")]) {
        edge.visit(&format!("/{code}"));
        server.await_clicks(&code, clicks);
        assert_eq!(caller.call(&format!("PATCH {route}"), json!({ "owner": owner })).json(200)["clicks"], clicks);
    }
    to.call(&format!("PATCH {route}"), json!({ "owner": "third" })).problem(403, "both teams");
    assert_eq!(from.call(&format!("GET {route}"), NONE).status, 404);
    let read = |path: String| to.call(&format!("GET {path}"), NONE).json(200);
    for query in ["", "?via=link"] {
        assert_eq!(read(format!("{route}/stats{query}"))["clicks"], 3);
    }
    assert_eq!(read("/v1/links?q=passed".into())["links"][0]["clicks"], 3);
    assert_eq!(read(format!("/v1/clicks?code={code}"))["clicks"].as_array().unwrap().len(), 3);
    assert_eq!(
        read(format!("{route}/history"))["history"][0]["changes"],
        json!({ "owner": { "from": "from", "to": "to" } })
    );
    assert_eq!(
        [&from, &to].map(|team| team.call("POST /v1/links", json!({ "url": "example.com/passed" })).status),
        [201, 200]
    );
    assert_eq!(server.api("DELETE /v1/owners/from", NONE).status, 204);
    let stats = read(format!("{route}/stats"));
    assert_eq!([&stats["clicks"], &stats["imported_clicks"]], [1, 2]);
}

#[test]
fn a_link_takes_its_history_and_stats_to_another_team() {
    assert_a_link_takes_its_history_and_stats_along(&Carom::control(""));
}

#[test]
#[ignore = "make test-cluster"]
fn teams_work_alike_on_shared_engines() {
    let (postgres, clickhouse) = (Engine::start("postgres"), Engine::start("clickhouse"));
    let options = format!("--store {} --clickhouse {}", postgres.url(), clickhouse.url());
    let controls = race(2, |_| Carom::control(&options));
    assert_a_leaver_loses_all_access_at_once(&controls[0], &controls[1]);
    assert_a_link_takes_its_history_and_stats_along(&controls[0]);
}

#[test]
fn a_shared_page_has_the_numbers_and_nothing_of_a_target() {
    let server = Carom::serve("");
    let tagged = server.api("POST /v1/keys", json!({ "owner": "admin", "tag": "sale" })).json(201);
    let link =
        json!({ "url": "example.com/hidden?utm_source=hidden", "alias": "offer", "title": "hidden", "max_visits": 99 });
    assert_eq!(server.api_as(&text(&tagged, "key"), "POST /v1/links", &[], link).json(201)["tags"], json!(["sale"]));
    server.alias("other");
    ["/offer", "/offer", "/other"].iter().for_each(|path| _ = server.visit(path));
    [("offer", 2), ("other", 1)].iter().for_each(|(code, clicks)| server.await_clicks(code, *clicks));
    for arguments in [&["offer"][..], &["--tag", "sale", "--expires", "1d"]] {
        let share = server.cli(&[&["shares", "add", "--json"], arguments].concat()).expect(0).json();
        for query in ["", "?utm_source=wrong&tag=&code=other&range=all"] {
            let page = server.operations(&(text(&share, "path") + query));
            assert!(page.status == 200 && page.body.contains("<dt>Clicks</dt><dd>2</dd>"), "{}", page.body);
            assert!(
                !["hidden?", "/hidden", ">hidden", "example.com", "other"].iter().any(|word| page.body.contains(word)),
                "{}",
                page.body
            );
        }
        server.cli(&["shares", "delete", &text(&share, "id")]).expect(0);
        assert_eq!(server.operations(&text(&share, "path")).status, 404);
    }
}

#[test]
fn a_report_form_counts_once_and_a_protected_link_offers_it() {
    let server = Carom::serve("");
    server.create(json!({ "url": "example.com", "alias": "locked", "password": "x" }));
    assert!(["/locked", "/locked+"].iter().all(|path| server.visit(path).body.contains("/.well-known/report?locked")));
    let form = server.visit("/.well-known/report?locked").body;
    let token = form.split("name=visit value=").nth(1).unwrap().split('>').next().unwrap();
    for _ in 0..3 {
        assert!(
            server
                .ask("POST /.well-known/report?locked", &[], &format!("reason=x&visit={token}"))
                .body
                .contains("Thank you")
        );
    }
    assert_eq!(server.read("/v1/reports")["reports"][0]["count"], 1);
}

#[test]
fn what_a_stopped_edge_had_confirmed_outlasts_a_restart() {
    let mut control = Carom::control("");
    let mut edge = control.edge("edge", "");
    assert_eq!(control.revoke(&control.create_many(5)[0]).receipt(), ("1/1", None));
    edge.stop();
    eventually("it counts as away", || control.read("/v1/fleet")["edges"][0]["connected"] == false);
    let before = control.read("/v1/fleet");
    control.kill();
    control.start();
    assert_eq!(control.read("/v1/fleet")["edges"][0]["sequence"], before["sequence"]);
}

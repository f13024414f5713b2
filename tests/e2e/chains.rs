//! Links that lead to other short links.

use crate::moving::import;
use crate::support::*;

fn link_to(server: &Carom, alias: &str, code: &str) -> Reply {
    server.api("POST /v1/links", json!({ "alias": alias, "url": format!("https://s.example/{code}") }))
}

#[test]
fn a_chain_must_end_elsewhere_however_it_would_be_closed() {
    let server = Carom::serve("");
    server.alias("end");
    link_to(&server, "middle", "END.").json(201);
    link_to(&server, "start", "middle?x=1").json(201);
    assert_eq!(server.visit("/start").location(), "https://s.example/middle?x=1");
    for code in ["self", "nothing", ""] {
        link_to(&server, "self", code).problem(422, "loop");
    }
    let back = "https://s.example/start";
    for change in [
        json!({ "url": back }),
        json!({ "expired_url": back }),
        json!({ "rules": [{ "if": { "device": "ios" }, "url": back }] }),
    ] {
        server.api("PATCH /v1/links/end", change).problem(422, "would loop");
    }
    let bulk = json!({ "filter": { "q": "example.com" }, "action": "edit", "set": { "url": back } });
    assert_eq!(server.api("POST /v1/bulk", bulk).json(200)["refused"], 1);

    // A new link can come before the one that has taken its path so far.
    server.create(json!({ "alias": "docs", "url": "https://example.com/docs", "forward_path": true }));
    link_to(&server, "intro", "docs/intro").json(201);
    link_to(&server, "docs/intro", "intro").problem(422, "would loop");

    import(&server, "code,url\na,s.example/b\nb,s.example/c\nc,example.com/c\n", "").expect(0);
    import(&server, "code,url\nc,s.example/a\n", "--update").expect(1).says("would loop");
    import(&server, "code,url\nx,s.example/y\ny,s.example/x\n", "").expect(1).says("2 of the rows").says("would loop");
    assert_eq!(["a", "c", "x"].map(|code| server.status_of(code)), [302, 302, 404]);
    assert_eq!(server.visit("/c").location(), "https://example.com/c");
}

#[test]
fn of_two_edits_that_would_close_a_loop_together_only_one_is_made() {
    race_edits(&[Carom::serve("")]);
}

#[test]
#[ignore = "make test-cluster"]
fn two_control_planes_cannot_close_a_loop_together_either() {
    let postgres = Engine::start("postgres");
    let store = format!("--store {}", postgres.url());
    race_edits(&[(); 2].map(|()| Carom::control(&store)));
}

fn race_edits(servers: &[Carom]) {
    for round in 0..8 {
        let codes = [format!("left-{round}"), format!("right-{round}")];
        codes.iter().for_each(|code| servers[0].alias(code));
        let edit = |at: usize| {
            servers[at % servers.len()].api(
                &format!("PATCH /v1/links/{}", codes[at]),
                json!({ "url": format!("s.example/{}", codes[1 - at]) }),
            )
        };
        let mut statuses = race(2, |at| edit(at).status);
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 422]);
    }
}

//! The move of a whole site, whose addresses have queries and final slashes.

use crate::moving::import;
use crate::support::*;

fn assert_moved(edge: &Carom) {
    for (path, expected) in [
        ("/", "/home"),
        ("/?utm_source=mail", "/home"),
        ("/?p=12", "/posts/12"),
        ("/index.php", "/start"),
        ("/index.php?id=7", "/p/7"),
        ("/index.php?id=299&fbclid=x", "/p/299"),
        ("/index.php?id=unknown", "/start"),
        ("/shop/?b=2&a=x%20y", "/both"),
        ("/shop/cat", "/cats"),
        ("/shop/cat/", "/cats"),
        ("/about/", "/us"),
    ] {
        assert_eq!(edge.visit(path).location(), format!("https://new.example{expected}"), "{path}");
    }
    assert_eq!(edge.visit("/shop?a=1").status, 404);
}

fn site() -> String {
    let pages: String = (0..300).map(|id| format!("/index.php?id={id},/p/{id}\n")).collect();
    format!(
        "from,to\n/,/home\n/?p=12,posts/12\n/index.php,/start\n/shop?a=x+y&b=2,/both\n/shop/cat/,/cats\n/about,/us\n{pages}"
    )
}

#[test]
fn old_addresses_work_from_a_server_its_export_and_a_snapshot_file() {
    let server = Carom::serve("");
    import(&server, &site(), "").expect(1).says("--site");
    import(&server, &site(), "--site https://new.example").expect(0);
    assert_moved(&server);
    let (copy, export) = (Carom::serve(""), server.cli(&["export"]).expect(0).stdout);
    import(&copy, &export, "").expect(0);
    assert_moved(&copy);

    server.cli(&["snapshot", "build", "--from", "links.csv", "--site", "new.example", "-o", "file.snapshot"]).expect(0);
    let edge = Carom::new_edge(&format!("--snapshot {}", server.path("file.snapshot").display())).started();
    assert_moved(&edge);
}

#[test]
fn a_page_outside_the_hot_set_is_not_hidden_by_its_path_and_a_member_cannot_take_the_root() {
    let server = Carom::serve("--snapshot-budget 8KiB");
    let member = server.key("ann", "member");
    import(&server, "from,to\n/,example.com\n/a?b=1,example.com", &format!("--api-key {member}"))
        .expect(1)
        .says("2 of the rows");
    import(&server, &site(), "--site https://new.example").expect(0);
    server.api("PATCH /v1/links/index.php", json!({ "pinned": true })).json(200);
    assert_eq!(server.publish()["complete"], false);
    assert_moved(&server);
    (0..300)
        .step_by(23)
        .for_each(|id| assert!(server.visit(&format!("/index.php?id={id}")).location().ends_with(&format!("/p/{id}"))));
}

#[test]
#[ignore = "make test-cluster"]
fn old_addresses_work_on_postgres() {
    let postgres = Engine::start("postgres");
    let server = Carom::serve(&format!("--store {}", postgres.url()));
    import(&server, &site(), "--site https://new.example").expect(0);
    assert_moved(&server);
}

//! Tests the decision for each kind of link and request.

use carom_link::{Behaviour, RedirectStatus, State};

use super::*;
use crate::bench::get;
use crate::clock::Uptime;
use crate::testing::*;

/// Returns the decision on `target`, summed up in a few words.
fn ask(links: &Links, method: Method, target: &str, catch_up: CatchUp<'_>) -> String {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let request = Request { method, query: query.as_bytes(), ..get(path.as_bytes()) };
    let generation = links.current.load_full();
    let (generation, site) = (generation.as_deref(), &Site::default());
    let view = EdgeView { links, generation, site, max_stale: None, shared_seconds: 0, fetched: catch_up.into() };
    let mut decider = Decider::default();
    match decider.decide(&request, &view, NOW) {
        Decision::Reply(Reply::Redirect { status, max_age_seconds, .. }) => {
            let age = max_age_seconds.map_or("no-store".into(), |seconds| seconds.to_string());
            format!("{status} {} {age}", decider.text().escape_ascii())
        }
        Decision::Reply(Reply::Document) => String::from_utf8(decider.text().to_vec()).unwrap(),
        Decision::Reply(reply) => reply.status().to_string(),
        Decision::Need(_) => {
            decider.missing_keys().fold("need".into(), |text, key| format!("{text} {}", key[1..].escape_ascii()))
        }
    }
}

fn check(links: &Links, method: Method, catch_up: CatchUp<'_>, table: &[(&str, &str)]) {
    for (target, expected) in table {
        assert_eq!(ask(links, method, target, catch_up), *expected, "{method:?} /{target}");
    }
}

fn set(change: impl FnOnce(&mut Behaviour)) -> Behaviour {
    let mut behaviour = Behaviour::default();
    change(&mut behaviour);
    behaviour
}

#[test]
fn each_state_of_a_link_has_its_reply() {
    let links = [
        live("live", "http://t"),
        dead("revoked", State::Revoked),
        dead("used", State::Exhausted),
        dead("blocked", State::Blocked),
        with("expired", "http://t", set(|link| link.expires_at = Some(NOW_SECONDS))),
        with("expiring", "http://t", set(|link| link.expires_at = Some(NOW_SECONDS + 10))),
        with("early", "http://t", set(|link| link.starts_at = Some(NOW_SECONDS + 1))),
        with("started", "http://t", set(|link| (link.starts_at, link.cache_seconds) = (Some(NOW_SECONDS), 0))),
        with("post", "http://t", set(|link| link.redirect_status = RedirectStatus::new(307).unwrap())),
        (key("newer"), b"\x10\x01\x02\x63\x00http://t".to_vec()),
    ];
    let links = serving(&links, true);
    let reads = [
        ("live", "302 http://t 60"),
        ("revoked", "410"),
        ("used", "410"),
        ("blocked", "403"),
        ("expired", "410"),
        ("expiring", "302 http://t 9"),
        ("early", "404"),
        ("started", "302 http://t 0"),
        ("newer", "503"),
        ("unknown", "404"),
        ("", "404"),
    ];
    check(&links, Method::Get, CatchUp::Standalone, &reads);
    check(&links, Method::Head, CatchUp::Standalone, &reads);
    let others = [("live", "405"), ("early", "405"), ("unknown", "405"), ("post", "307 http://t 60"), ("post+", "405")];
    check(&links, Method::Post, CatchUp::Standalone, &others);
    check(&Links::default(), Method::Get, CatchUp::NotAsked, &[("live", "503")]);
}

#[test]
fn the_first_match_wins_even_a_dead_one() {
    let forwarding = set(|link| link.forward_path = true);
    let links = [
        live("Ab3", "http://upper"),
        live("ab3", "http://lower"),
        live("~Menü", "http://menu"),
        dead("menü!", State::Revoked),
        live("wiki_(a)", "http://wiki"),
        live("a+", "http://plus"),
        live("a", "http://a"),
        with("~docs", "http://docs", forwarding.clone()),
        with("~docs/v2", "http://v2/", forwarding),
        live("~docs/faq", "http://faq"),
        dead("~docs/old", State::Revoked),
    ];
    let table = [
        ("Ab3", "302 http://upper 60"),
        ("%61b3", "302 http://lower 60"),
        ("AB3", "404"),
        ("MENU%CC%88", "302 http://menu 60"),
        ("men%C3%BC).%22'/", "302 http://menu 60"),
        ("menü!", "410"),
        ("menü!.", "410"),
        ("wiki_(a).", "302 http://wiki 60"),
        ("a+", "302 http://plus 60"),
        ("a/b", "404"),
        ("docs/", "302 http://docs 60"),
        ("docs/FAQ/", "302 http://faq 60"),
        ("docs/old", "410"),
        ("docs/faq/more", "302 http://docs/faq/more 60"),
        ("DOCS/v2/A%20b.", "302 http://v2/A%20b. 60"),
    ];
    check(&serving(&links, true), Method::Get, CatchUp::Standalone, &table);
}

#[test]
fn a_forwarded_query_keeps_its_bytes_and_goes_before_the_fragment() {
    let targets = ["http://t", "http://t/?", "http://t/?a=1&", "http://t/?a#b?c", "http://t/#b?c"];
    let links: Vec<_> = (0..)
        .zip(targets)
        .map(|(n, target)| with(&n.to_string(), target, set(|link| link.forward_query = true)))
        .collect();
    let table = [
        ("0?x=1&x=%2f+", "302 http://t?x=1&x=%2f+ 60"),
        ("0&x=1&y=/", "302 http://t?x=1&y=/ 60"),
        ("0?", "302 http://t 60"),
        ("0?é", "302 http://t?%C3%A9 60"),
        ("1?x", "302 http://t/?x 60"),
        ("2?x", "302 http://t/?a=1&x 60"),
        ("3?x", "302 http://t/?a&x#b?c 60"),
        ("4?x", "302 http://t/?x#b?c 60"),
    ];
    check(&serving(&links, true), Method::Get, CatchUp::Standalone, &table);
}

#[test]
fn a_forwarded_path_stays_on_the_host_and_beneath_the_target() {
    let forwarding = set(|link| link.forward_path = true);
    let links = [
        with("d", "http://t/docs?v=1#top", forwarding.clone()),
        with("h", "http://t", forwarding.clone()),
        with("app", "app://", forwarding),
    ];
    let links = serving(&links, true);
    let table = [
        ("d/a..b/...x", "302 http://t/docs/a..b/...x?v=1#top 60"),
        ("h//@other.example", "302 http://t//@other.example 60"),
    ];
    check(&links, Method::Get, CatchUp::Standalone, &table);
    for climb in ["d/../x", "d/a/%2e%2E/x", "d/..%2fx", "d/..\\x", "d/..;a/x", "d/a/..", "app/host"] {
        assert_eq!(ask(&links, Method::Get, climb, CatchUp::Standalone), "404", "{climb}");
    }
}

#[test]
fn a_preview_shows_the_target_as_text_and_never_that_of_a_dead_link() {
    let links = serving(&[live("a", "http://t/\"><script>&"), dead("b", State::Blocked)], true);
    let page = ask(&links, Method::Get, "a+", CatchUp::Standalone);
    assert!(page.starts_with("<!doctype html>") && !page.contains("<script>"));
    assert_eq!(page.matches("http://t/&quot;&gt;&lt;script&gt;&amp;").count(), 2);
    assert_eq!(ask(&links, Method::Get, "b+", CatchUp::Standalone), "403");
}

#[test]
fn with_a_complete_snapshot_only_a_whole_match_skips_the_barrier() {
    let links = serving(&[live("~a", "http://a")], true);
    let hit = "302 http://a 60";
    check(&links, Method::Get, CatchUp::NotAsked, &[("A", hit), ("a.", "need"), ("b", "need"), ("", "404")]);
    check(&links, Method::Get, CatchUp::Done(&Lookups::default()), &[("a.", hit), ("b", "404")]);
    check(&links, Method::Get, CatchUp::Unreachable, &[("a.", hit), ("b", "503")]);
}

#[test]
fn with_a_hot_set_a_lesser_match_waits_until_the_exact_one_is_ruled_out() {
    let links = serving(&[live("a", "http://a")], false);
    check(&links, Method::Get, CatchUp::NotAsked, &[("a.", "need a."), ("B.", "need B. B")]);
    check(&links, Method::Get, CatchUp::Unreachable, &[("a", "302 http://a 60"), ("a.", "503")]);

    let cold = Fill { record: Some(live("~b", "http://b").1.into()), folded: true, is_withheld: false };
    let fills = [("a.", Fill::default()), ("B.", Fill::default()), ("B", cold)];
    let mut lookups = Lookups {
        epoch: 1,
        sequence: Sequence(10),
        fills: fills.map(|(code, fill)| (key(code).into_bytes().into(), fill)).into(),
        ..Lookups::default()
    };
    check(
        &links,
        Method::Get,
        CatchUp::Done(&lookups),
        &[("a.", "302 http://a 60"), ("B.", "302 http://b 60"), ("c", "need c")],
    );
    lookups.sequence = Sequence(9);
    check(&links, Method::Get, CatchUp::Done(&lookups), &[("B", "need B")]);
}

#[test]
fn a_strict_link_needs_an_edge_that_was_fresh_within_five_seconds() {
    let links = serving(&[with("s", "http://s", set(|link| link.strict = true))], true);
    check(&links, Method::Get, CatchUp::Standalone, &[("s", "503")]);
    links.mark_fresh(Uptime(NOW.uptime.0 - 5_000_000_001));
    check(&links, Method::Get, CatchUp::NotAsked, &[("s", "503")]);
    links.mark_fresh(Uptime(NOW.uptime.0 - 5_000_000_000));
    check(&links, Method::Get, CatchUp::NotAsked, &[("s", "302 http://s no-store")]);
}

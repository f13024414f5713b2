//! Making links, and finding those that are in a draft's way.

use carom_engines::Progress;
use carom_link::{Arm, Behaviour, RedirectStatus, Routing};
use carom_model::claims::{Claim, conflicts};
use carom_model::codes::Permutation;
use carom_model::idempotency::SavedReply;
use carom_model::list::{Index, Scan};
use futures_util::future::join_all;

use super::*;
use crate::traits::KeyedReply;

/// Tries to store the link, and returns the first of its claims that is held.
pub async fn held_claim(store: &dyn Store, link: Link) -> Option<Claim> {
    let insertion = insertion([link]);
    let drafts = insertion.drafts.clone();
    let Inserted::Held(holders) = store.insert(insertion).await.unwrap() else { return None };
    Some(conflicts(&drafts, &holders).remove(0).expect("one of the links holds a claim").claim)
}

pub fn reusing(link: Link) -> Insertion {
    Insertion { drafts: Arc::new(vec![Draft::requested(link, true)]), ..insertion([]) }
}

pub fn keyed(owner: &str, code: &str, to_save: Option<SavedReply>) -> Insertion {
    let reply = KeyedReply { owner: owner.into(), key: "key".into(), to_save };
    Insertion { reply: Some(reply), ..insertion([link(code, owner)]) }
}

pub fn saved_reply() -> SavedReply {
    SavedReply { fingerprint: [7; 32], results: "[]".into() }
}

fn forwarding(code: &str, owner: &str) -> Link {
    Link { behaviour: Behaviour { forward_path: true, ..Behaviour::default() }, ..link(code, owner) }
}

pub async fn a_link_comes_back_with_every_field_by_its_key_and_its_id(store: Arc<dyn Store>) {
    let full = Link {
        domain: DomainId(3),
        title: Some("Title".into()),
        tags: vec!["z".into(), "a".into()],
        behaviour: Behaviour {
            starts_at: Some(0),
            expires_at: Some(9),
            redirect_status: RedirectStatus::new(308).unwrap(),
            cache_seconds: 0,
            forward_query: true,
            forward_path: true,
            strict: true,
        },
        routing: Routing { split: vec![Arm { url: "https://example.org/".into(), weight: 2 }], ..Routing::default() },
        password_hash: Some("hash".into()),
        max_visits: Some(7),
        visits: 3,
        pinned: true,
        revoked: true,
        block_reason: Some("spam".into()),
        imported_clicks: 11,
        extras: carom_link::Extras {
            expired_url: Some("https://example.org/over".into()),
            confirm_visit: true,
            ..Default::default()
        },
        metadata: [("order".into(), "a\0b".into())].into(),
        ..imported("~Menü", "ann")
    };
    let plain = link("Abc1234", "bob");
    add(&*store, [plain.clone(), full.clone()]).await;
    let ids: Vec<_> =
        store.scan(Scan::oldest(Index::All, LinkId::NONE, 9)).await.unwrap().iter().map(|link| link.id).collect();
    let (plain, full) = (Link { id: ids[0], ..plain }, Link { id: ids[1], ..full });
    let keys = vec![full.key().into_bytes(), b"\x02no key".to_vec(), plain.key().into_bytes()];
    assert_eq!(store.by_keys(keys).await.unwrap(), [Some(full.clone()), None, Some(plain.clone())]);
    assert_eq!(store.by_ids(vec![ids[1], ids[0], LinkId(9), ids[1]]).await.unwrap(), [full.clone(), plain, full]);
    assert_eq!([find(&*store, "abc1234").await, find(&*store, "Menü").await], [None, None]);
}

pub async fn one_code_that_is_taken_stores_none_of_the_drafts(store: Arc<dyn Store>) {
    let generated = Permutation::new(&store.installation().await.unwrap().code_key).code(5);
    add(&*store, ["~abcdefg", "Hijklmn", generated.as_str()].map(|code| link(code, "ann"))).await;
    let drafts = ["free000", "ABCDEFG", "Hijklmn", "hijklmn", generated.as_str()].map(|code| link(code, "ann"));
    let Inserted::Held(holders) = store.insert(insertion(drafts)).await.unwrap() else { panic!("they were stored") };
    assert_eq!(codes(&holders), format!("abcdefg Hijklmn {generated}"));
    assert_eq!([find(&*store, "free000").await, find(&*store, "hijklmn").await], [None, None]);
    assert_eq!(store.log().await.unwrap().head.sequence.0, 3);
}

pub async fn an_alias_loses_to_codes_that_it_equals_or_resembles_or_lies_beneath(store: Arc<dyn Store>) {
    add(&*store, [link("Ab1xK0m", "one"), link("~paypal", "one"), forwarding("~Docs", "one")]).await;
    for (alias, owner, expected) in [
        ("~AB1XK0M", "one", Some(Claim::Code)),
        ("~PayPal", "one", Some(Claim::Code)),
        ("~paypa1", "two", Some(Claim::Shape)),
        ("~AblxKOrn", "two", Some(Claim::Shape)),
        ("~docs/a/b", "two", Some(Claim::Path)),
        ("~paypa1", "one", None),
        ("~docs/a/b", "one", None),
        ("~paypal/help", "two", None),
    ] {
        assert_eq!(held_claim(&*store, link(alias, owner)).await, expected, "{alias} for {owner}");
    }
    assert_eq!(held_claim(&*store, Link { domain: DomainId(1), ..link("~paypal", "two") }).await, None);
}

pub async fn another_owners_look_alike_is_found_behind_any_number_of_ones_own(store: Arc<dyn Store>) {
    // All of these spell the same nine letters, each as `l` or as `1`.
    let code = |bits: u32| (0..9).fold("~é".to_owned(), |code, bit| code + ["l", "1"][(bits >> bit & 1) as usize]);
    add(&*store, (0..300).map(|bits| link(&code(bits), "ann"))).await;
    assert_eq!(held_claim(&*store, link(&code(300), "ann")).await, None);
    let others = make(&*store, imported(&code(301), "bob")).await;
    assert_eq!(store.insert(insertion([link(&code(302), "ann")])).await.unwrap(), Inserted::Held(vec![others]));
}

pub async fn a_target_is_held_by_the_oldest_plain_link_in_its_domain(store: Arc<dyn Store>) {
    add(&*store, (0..120).map(|n| Link { domain: DomainId(1), ..link(&format!("abroad{n}"), "ann") })).await;
    add(&*store, [link("bobs", "bob"), Link { pinned: true, ..link("pinned", "ann") }]).await;
    let (first, second) = (make(&*store, link("first", "ann")).await, make(&*store, link("second", "ann")).await);
    let wanted = || reusing(link("new", "ann"));
    assert_eq!(codes(&store.holders(wanted().drafts).await.unwrap()), "first");
    let revoked = apply(&*store, revision(&first, |link| link.revoked = true)).await;
    assert_eq!(store.insert(wanted()).await.unwrap(), Inserted::Held(vec![second]));
    let restored = apply(&*store, revision(&revoked, |link| link.revoked = false)).await;
    assert_eq!(store.insert(wanted()).await.unwrap(), Inserted::Held(vec![restored]));
    assert_eq!(store.insert(reusing(link("new", "cyd"))).await.unwrap(), Inserted::Stored);
    let claimant = find(&*store, "new").await.unwrap();
    assert_eq!(store.insert(reusing(link("newer", "cyd"))).await.unwrap(), Inserted::Held(vec![claimant.clone()]));
    apply(&*store, revision(&claimant, |link| link.revoked = true)).await;
    assert_eq!(store.insert(reusing(link("newer", "cyd"))).await.unwrap(), Inserted::Stored);
}

pub async fn an_import_meets_the_links_in_its_way_and_keeps_look_alikes_out_later(store: Arc<dyn Store>) {
    add(&*store, [link("Abcdefg", "one"), link("~paypal", "two"), forwarding("~docs", "two")]).await;
    let rows = ["Abcdefg", "~ABCDEFG", "PayPal", "Docs/a", "abcdefg", "paypa1", "Spring-Sale", "menü"];
    let links = rows.map(|code| imported(code, "one"));
    let drafts = insertion(links.clone()).drafts;
    let holders = store.holders(drafts.clone()).await.unwrap();
    let met = conflicts(&drafts, &holders);
    let met: Vec<_> = met.iter().map(|met| met.as_ref().map_or("-", |met| met.holder.code.as_str())).collect();
    assert_eq!(met, ["Abcdefg", "Abcdefg", "paypal", "docs", "-", "-", "-", "-"]);
    add(&*store, links[4..].to_vec()).await;
    for alias in ["~spring-sa1e", "~rnenü"] {
        assert_eq!(held_claim(&*store, link(alias, "two")).await, Some(Claim::Shape), "{alias}");
    }
    add(&*store, ["sALE", "SALE", "sale"].map(|code| imported(code, "one"))).await;
    let holders = store.holders(insertion([imported("~sale", "one")]).drafts).await.unwrap();
    assert_eq!(codes(&holders), "sale", "the very same code is named before others");
}

pub async fn of_insertions_that_race_for_a_claim_one_wins_and_the_others_get_its_link(store: Arc<dyn Store>) {
    let rivals = [
        [insertion([link("~sale", "ann")]), insertion([link("~SALE", "ann")])],
        [insertion([link("~paypal", "ann")]), insertion([link("~paypa1", "bob")])],
        [insertion([link("~Foo", "ann")]), insertion([imported("foo", "ann")])],
        [reusing(link("one", "cyd")), reusing(link("two", "cyd"))],
    ];
    let outcomes = join_all(rivals.into_iter().flatten().map(|insertion| store.insert(insertion))).await;
    for pair in outcomes.into_iter().map(Result::unwrap).collect::<Vec<_>>().chunks(2) {
        let ([Inserted::Stored, Inserted::Held(winner)] | [Inserted::Held(winner), Inserted::Stored]) = pair else {
            panic!("{pair:?}")
        };
        assert_eq!(*winner, [reread(&*store, winner[0].id).await]);
    }
    let retries = join_all(["a", "b"].map(|code| store.insert(keyed("ann", code, Some(saved_reply()))))).await;
    let retries: Vec<_> = retries.into_iter().map(Result::unwrap).collect();
    assert!(retries.contains(&Inserted::Stored) && retries.contains(&Inserted::KeyUsed(saved_reply())), "{retries:?}");
}

pub async fn a_link_that_is_made_after_another_has_a_higher_id(store: Arc<dyn Store>) {
    let mut ids = vec![LinkId::NONE];
    for number in 0..20 {
        ids.push(make(&*store, link(&format!("c{number}"), "ann")).await.id);
    }
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
}

pub async fn an_idempotency_key_is_used_once_until_its_reply_is_forgotten(store: Arc<dyn Store>) {
    let insert = async |owner, code, to_save| store.insert(keyed(owner, code, to_save)).await.unwrap();
    assert_eq!(insert("ann", "a", None).await, Inserted::Stored);
    assert!(matches!(insert("ann", "a", Some(saved_reply())).await, Inserted::Held(_)));
    assert_eq!(insert("ann", "b", Some(saved_reply())).await, Inserted::Stored);
    assert_eq!(insert("bob", "c", Some(saved_reply())).await, Inserted::Stored);
    assert_eq!(store.forget_replies(NOW.as_second()).await.unwrap(), Progress::Done);
    assert_eq!(insert("ann", "b", None).await, Inserted::KeyUsed(saved_reply()));
    while store.forget_replies(NOW.as_second() + 1).await.unwrap() == Progress::More {}
    assert_eq!(insert("ann", "d", None).await, Inserted::Stored);
}

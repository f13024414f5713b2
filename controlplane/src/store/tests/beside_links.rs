//! The checks of what happens to a link after it is made, and of all else that a store holds.

use carom_wire::{Domain, EdgeReport, Fill};

use super::*;
use crate::abuse::ComplaintKind;
use crate::keys::Role;
use crate::links::{Event, Status};
use crate::sessions::{Proof, Session};
use crate::webhooks::{Outcome as Delivery, Webhook};

async fn make(store: &dyn Store, code: &str, owner: &str, change: impl FnOnce(&mut Link)) -> Link {
    let mut draft = draft(code, owner);
    change(&mut draft.link);
    let Created::Done(mut outcomes) = create(store, vec![draft]).await else { panic!() };
    let Some(Outcome::New(link)) = outcomes.pop() else { panic!() };
    link
}

pub async fn lists_follow_each_filter_and_tombstones_keep_only_their_codes(store: Arc<dyn Store>) {
    let plain = make(&*store, "plain", "ann", |_| {}).await;
    make(&*store, "tagged", "ann", |link| (link.tags, link.pinned) = (vec!["t".into()], true)).await;
    make(&*store, "abroad", "bob", |link| (link.domain, link.tags) = (DomainId(2), vec!["t".into()])).await;
    make(&*store, "old", "bob", |link| link.behaviour.expires_at = Some(50)).await;
    make(&*store, "soon", "bob", |link| link.behaviour.starts_at = Some(500)).await;
    assert_eq!(
        store.block(vec![(plain.id, "bad".into()), (plain.id, "twice".into())], "boss".into()).await.unwrap(),
        1
    );
    let all = Filter { limit: 10, now: 100, ..Filter::default() };
    let list = async |filter| {
        store.list(filter).await.unwrap().iter().map(|link| link.code.as_str()).collect::<Vec<_>>().join(" ")
    };
    for (filter, found) in [
        (all.clone(), "soon old abroad tagged plain"),
        (Filter { limit: 2, before_id: Some(5), ..all.clone() }, "old abroad"),
        (Filter { limit: 2, after_id: Some(1), ..all.clone() }, "tagged abroad"),
        (Filter { owner: Some("ann".into()), tag: Some("t".into()), ..all.clone() }, "tagged"),
        (Filter { owner: Some("a\0".into()), ..all.clone() }, ""),
        (Filter { domain: Some(DomainId(2)), ..all.clone() }, "abroad"),
        (Filter { domain: Some(DomainId::DEFAULT), owner: Some("bob".into()), ..all.clone() }, "soon old"),
        (Filter { status: Some(Status::Active), limit: 1, ..all.clone() }, "abroad"),
        (Filter { status: Some(Status::Expired), ..all.clone() }, "old"),
        (Filter { status: Some(Status::Blocked), ..all.clone() }, "plain"),
    ] {
        assert_eq!(list(filter).await, found);
    }
    assert_eq!(store.records(Selection::Before { id: i64::MAX, pinned_only: true }).await.unwrap().len(), 1);
    assert_eq!(store.destinations(Some("ann".into()), i64::MAX).await.unwrap(), [(2, plain.url.clone())]);
    assert!(store.has_links(DomainId(2)).await.unwrap() && !store.has_links(DomainId(3)).await.unwrap());
    assert_eq!(store.history(plain.id, i64::MAX, 1).await.unwrap()[0].event, Event::Blocked);

    assert!(
        !store.forget_expired(50).await.unwrap()
            && store.forget_expired(51).await.unwrap()
            && !store.forget_expired(51).await.unwrap()
    );
    assert_eq!(find(&*store, "old").await.unwrap().url, "");
    assert!(store.begin_erasure("ann".into()).await.unwrap() && !store.begin_erasure("nobody".into()).await.unwrap());
    while store.erase_links("ann".into()).await.unwrap() {}
    assert_eq!(store.erasures().await.unwrap(), ["ann"]);
    store.end_erasure("ann".into()).await.unwrap();
    assert_eq!(list(all).await, "soon old abroad");
    assert!(
        find(&*store, "tagged").await.unwrap().is_erased()
            && store.history(plain.id, i64::MAX, 1).await.unwrap().is_empty()
    );
    assert_eq!(claim(&*store, draft("~TAGGED", "bob")).await, Some(Conflict::Taken));
}

pub async fn visits_run_out_and_a_swap_of_contents_is_no_change(store: Arc<dyn Store>) {
    let whole = make(&*store, "cold", "o", |_| {}).await;
    let Created::Done(again) = create(&*store, vec![Draft { reuse: true, ..draft("new", "o") }]).await else {
        panic!()
    };
    assert_eq!(again, [Outcome::Reused(whole.clone())]);
    let (stub, head) = (Link { url: "#1stub".into(), ..whole.clone() }, store.log().await.unwrap().head);
    for stored in [1, 0] {
        assert_eq!(store.swap_contents(vec![(whole.clone(), stub.clone())]).await.unwrap(), stored);
    }
    let changes =
        store.changes(head.sequence, vec![whole.key().into_bytes().into(), b"\0\0".to_vec().into()]).await.unwrap();
    assert_eq!((changes.log.head, changes.fills[0].is_withheld, &changes.fills[1]), (head, true, &Fill::default()));
    assert_eq!(store.replace(Link { version: 2, ..whole }, "o".into()).await.unwrap(), None);
    assert!(store.replace(Link { version: 2, revoked: true, ..stub }, "o".into()).await.unwrap().is_some());
}

pub async fn the_outbox_and_the_complaints_follow_the_links(store: Arc<dyn Store>) {
    let events = vec![Event::Created, Event::Blocked, Event::Clicks];
    for (id, for_everyone) in [("own", false), ("all", true)] {
        store
            .save_webhook(Webhook {
                id: id.into(),
                owner: "ann".into(),
                for_everyone,
                made_with: "key".into(),
                events: events.clone(),
                ..Webhook::default()
            })
            .await
            .unwrap();
    }
    let (first, second) = (make(&*store, "a", "ann", |_| {}).await, make(&*store, "b", "bob", |_| {}).await);
    for (link, kind) in [
        (&first, ComplaintKind::Report),
        (&first, ComplaintKind::Report),
        (&second, ComplaintKind::Flag),
        (&second, ComplaintKind::Flag),
    ] {
        assert!(store.complain(link.id, kind, "why".into(), 10).await.unwrap());
    }
    let complaints = store.complaints(i64::MAX, 10).await.unwrap();
    assert_eq!(
        complaints.iter().map(|one| (one.link.id, one.count, one.reasons.len())).collect::<Vec<_>>(),
        [(2, 1, 1), (1, 2, 2)]
    );
    assert!(store.dismiss(complaints[0].id).await.unwrap() && !store.dismiss(complaints[0].id).await.unwrap());
    store.block(vec![(first.id, "bad".into())], "boss".into()).await.unwrap();
    assert!(store.complaints(i64::MAX, 10).await.unwrap().is_empty());

    let clicks = |texts: &[&str]| ("own".to_owned(), Ok(texts.iter().map(|&text| text.into()).collect()));
    store.queue_clicks(vec![clicks(&["1", "2"]), clicks(&["3"]), ("own".into(), Err(4))]).await.unwrap();
    let due = store.due_messages("own".into(), i64::MAX, 10).await.unwrap();
    assert_eq!((due.iter().map(|message| message.event).collect::<Vec<_>>(), due[2].data.as_str()), (events, "1,2,3"));
    assert_eq!(due.iter().map(|message| message.owner.as_str()).collect::<Vec<_>>(), ["ann", "ann", ""]);
    let others = store.due_messages("all".into(), i64::MAX, 10).await.unwrap();
    store.settle("all".into(), vec![others[0].id], Delivery::Postponed { until_ms: i64::MAX }).await.unwrap();
    store.settle("all".into(), vec![others[1].id], Delivery::Withheld).await.unwrap();
    assert_eq!(
        [store.is_queued(others[0].id).await.unwrap(), store.is_queued(others[1].id).await.unwrap()],
        [true, false]
    );
    let left = store.due_messages("all".into(), i64::MAX, 10).await.unwrap();
    assert_eq!(
        left.iter().map(|one| (one.id, one.attempts)).collect::<Vec<_>>(),
        [(others[2].id, 0), (others[0].id, 0)]
    );
    let failed = |retry_at_ms| Delivery::Failed { cause: "no".into(), retry_at_ms };
    for (message, outcome) in due.iter().zip([Delivery::Delivered, failed(None), failed(Some(i64::MAX))]) {
        store.settle("own".into(), vec![message.id], outcome).await.unwrap();
    }
    assert_eq!(
        store.due_webhooks(i64::MAX - 1).await.unwrap().iter().map(|hook| &hook.id).collect::<Vec<_>>(),
        ["all"]
    );
    store.settle("all".into(), Vec::new(), Delivery::Gone).await.unwrap();
    let hooks = store.webhooks().await.unwrap();
    assert_eq!(
        hooks.iter().map(|hook| (hook.queued, hook.dropped, hook.is_disabled)).collect::<Vec<_>>(),
        [(3, 5, false), (0, 2, true)]
    );
    assert_eq!(hooks[0].made_with, "key");
    store.begin_erasure("ann".into()).await.unwrap();
    assert!(
        store.webhooks().await.unwrap().is_empty()
            && store.due_messages("own".into(), i64::MAX, 10).await.unwrap().is_empty()
    );
}

pub async fn keys_sessions_edges_notes_and_the_site_come_back_as_they_were_stored(store: Arc<dyn Store>) {
    for (id, hash) in [("z", [1; 32]), ("a", [2; 32])] {
        let key =
            ApiKey { id: id.into(), owner: "o".into(), role: Role::Viewer, created_at: jiff::Timestamp::UNIX_EPOCH };
        store.add_key(key, hash).await.unwrap();
    }
    assert_eq!(store.keys().await.unwrap().iter().map(|key| &key.id).collect::<Vec<_>>(), ["z", "a"]);
    assert!(store.remove_key("z".into()).await.unwrap() && store.key([1; 32]).await.unwrap().is_none());
    assert_eq!(store.key([2; 32]).await.unwrap().unwrap().id, "a");
    assert_eq!(store.key_roles("o".into()).await.unwrap(), [Role::Viewer]);
    assert!(store.key_roles("other".into()).await.unwrap().is_empty());

    let session = |proof, expires_at| Session { proof, is_link: true, expires_at };
    store.add_session([1; 32], session(Proof::Key([9; 32]), 5), 0).await.unwrap();
    assert_eq!(store.session([1; 32]).await.unwrap(), Some(session(Proof::Key([9; 32]), 5)));
    store.add_session([2; 32], session(Proof::Email("a@b".into()), 9), 5).await.unwrap();
    assert_eq!(store.take_session([2; 32]).await.unwrap(), Some(session(Proof::Email("a@b".into()), 9)));
    assert_eq!([store.session([1; 32]).await.unwrap(), store.take_session([2; 32]).await.unwrap()], [None, None]);

    let edge = |instance, epoch| KnownEdge {
        report: EdgeReport { name: "e".into(), instance, ..EdgeReport::default() },
        epoch,
        seen_at_ms: 1,
        current_at_ms: 2,
    };
    for (edge, is_new, is_stored) in [
        (edge(u64::MAX, 1), false, false),
        (edge(u64::MAX, 2), true, true),
        (edge(u64::MAX, 3), false, true),
        (edge(8, 4), false, false),
    ] {
        assert_eq!(store.save_edge(edge, is_new).await.unwrap(), is_stored);
    }
    assert_eq!(store.edges().await.unwrap(), [edge(u64::MAX, 3)]);

    let domain = |id, host: &str| Domain { id, host: host.into(), ..Domain::default() };
    assert_eq!([store.next_domain_id().await.unwrap(), store.next_domain_id().await.unwrap()], [1, 2]);
    for (id, host) in [(2, Some("b")), (1, Some("a")), (3, Some("c")), (2, Some("d")), (3, None)] {
        store.change_site(SiteChange::Domain(id, host.map(|host| domain(id, host)))).await.unwrap();
    }
    assert_eq!(
        store.site().await.unwrap(),
        Site { sequence: 5, domains: vec![domain(2, "d"), domain(1, "a")], ..Site::default() }
    );
    for value in ["first", "second"] {
        store.save_note("n", value).await.unwrap();
        store.save_acme_account("d".into(), value.into()).await.unwrap();
    }
    assert_eq!(
        [store.note("n").await.unwrap(), store.acme_account("d".into()).await.unwrap()],
        [Some("second".to_owned()), Some("second".into())]
    );
    crate::codes::tests::never_repeat_a_code_nor_waste_a_block(store).await;
}

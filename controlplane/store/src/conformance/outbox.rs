//! Webhooks, and the messages that wait for them.

use std::time::Duration;

use carom_model::history::Event;
use carom_model::limits::CLICK_MESSAGE_CLICKS;
use carom_model::outbox::{Clicks, Message, Settlement};
use carom_model::webhooks::Webhook;

use super::*;

/// Returns a webhook whose id is its owner's name.
pub fn hook(owner: &str) -> Webhook {
    Webhook {
        id: owner.into(),
        owner: owner.into(),
        made_with: "key".into(),
        url: "https://example.org/hook".into(),
        secret: "secret".into(),
        events: vec![Event::Created, Event::Revoked, Event::Clicks],
        created_at: 7,
        ..Webhook::default()
    }
}

pub async fn messages(store: &dyn Store, hook: &str) -> Vec<Message> {
    store.due_messages(hook.into(), i64::MAX, 99).await.unwrap()
}

/// Adds the webhook `ann`, and returns that many messages which wait for it.
async fn queued(store: &dyn Store, count: usize) -> Vec<Message> {
    store.add_webhook(hook("ann")).await.unwrap();
    add(store, (0..count).map(|n| link(&format!("c{n}"), "ann"))).await;
    messages(store, "ann").await
}

/// Returns the webhook `ann` as it is afterwards.
async fn settle(store: &dyn Store, message: &Message, settlement: Settlement) -> Webhook {
    store.settle("ann".into(), vec![message.id], settlement).await.unwrap();
    store.webhooks().await.unwrap().remove(0)
}

pub async fn a_webhook_is_added_once_and_removed_with_its_messages(store: Arc<dyn Store>) {
    store.add_webhook(hook("bob")).await.unwrap();
    let message = queued(&*store, 1).await.remove(0);
    store.add_webhook(Webhook { url: "https://example.org/other".into(), ..hook("bob") }).await.unwrap();
    assert_eq!(store.webhooks().await.unwrap(), [hook("bob"), Webhook { queued: 1, ..hook("ann") }]);
    assert!(store.is_queued(message.id).await.unwrap());
    store.remove_webhook("ann".into()).await.unwrap();
    assert_eq!(
        (store.webhooks().await.unwrap(), store.is_queued(message.id).await.unwrap()),
        (vec![hook("bob")], false)
    );
}

pub async fn a_write_queues_messages_for_the_webhooks_that_hear_of_it(store: Arc<dyn Store>) {
    store.add_webhook(hook("ann")).await.unwrap();
    store.add_webhook(Webhook { for_everyone: true, ..hook("admin") }).await.unwrap();
    add(&*store, [link("a", "ann"), Link { domain: DomainId(2), ..link("b", "bob") }]).await;
    store.insert(Insertion { notifies: false, ..insertion([link("quiet", "ann")]) }).await.unwrap();
    let edited = apply(&*store, revision(&find(&*store, "a").await.unwrap(), |link| link.pinned = true)).await;
    apply(&*store, revision(&edited, |link| link.revoked = true)).await;
    let (own, all) = (messages(&*store, "ann").await, messages(&*store, "admin").await);
    assert!(own.iter().map(|message| message.event).eq([Event::Created, Event::Revoked]));
    assert!(all.iter().map(|message| (message.owner.as_str(), message.domain.0)).eq([
        ("ann", 0),
        ("bob", 2),
        ("ann", 0)
    ]));
    assert_eq!((own[1].link()["version"].as_u64(), own[1].at_ms), (Some(3), NOW.as_millisecond()));
    assert!(own[0].name.starts_with("msg_") && own[0].name != all[0].name);
}

pub async fn clicks_join_a_message_that_has_room_and_is_not_nearly_due(store: Arc<dyn Store>) {
    store.add_webhook(hook("ann")).await.unwrap();
    let listed = |click: &str, count| ("ann".to_owned(), Clicks::Listed(vec![click.to_owned(); count]));
    let (dropped, unknown) = (("ann".into(), Clicks::Dropped(4)), ("gone".into(), Clicks::Listed(vec!["0".into()])));
    store.queue_clicks(vec![listed("1", 2), listed("2", 1), dropped, unknown], NOW).await.unwrap();
    store.queue_clicks(vec![listed("3", CLICK_MESSAGE_CLICKS - 2)], NOW).await.unwrap();
    store.queue_clicks(vec![listed("4", 1)], NOW + Duration::from_secs(1)).await.unwrap();
    let queued = messages(&*store, "ann").await;
    assert!(queued.iter().map(|message| message.weight as usize).eq([3, CLICK_MESSAGE_CLICKS - 2, 1]));
    assert_eq!((queued[0].data.as_str(), messages(&*store, "gone").await), ("1,1,2", Vec::new()));
    let expected = Webhook { queued: CLICK_MESSAGE_CLICKS as u64 + 2, dropped: 4, ..hook("ann") };
    assert_eq!(store.webhooks().await.unwrap(), [expected]);
}

pub async fn a_delayed_message_falls_due_later(store: Arc<dyn Store>) {
    let (queued, now_ms) = (queued(&*store, 2).await, NOW.as_millisecond());
    let failed = settle(&*store, &queued[0], Settlement::failed(&queued[0], "no", 0, 0, NOW)).await;
    assert_eq!(failed, Webhook { queued: 2, last_error: Some("no".into()), ..hook("ann") });
    assert_eq!(settle(&*store, &queued[1], Settlement::postponed(now_ms + 1)).await, failed);
    assert_eq!(
        [store.due_webhooks(now_ms).await.unwrap(), store.due_webhooks(now_ms + 1).await.unwrap()],
        [vec![], vec![failed]]
    );
    let due = async |now_ms, limit| store.due_messages("ann".into(), now_ms, limit).await.unwrap().len();
    assert_eq!([due(now_ms + 1, 9).await, due(i64::MAX, 1).await], [1, 1]);
    let left = messages(&*store, "ann").await;
    assert!(left.iter().map(|message| (message.id, message.attempts)).eq([(queued[1].id, 0), (queued[0].id, 1)]));
}

pub async fn a_settled_message_leaves_the_queue_and_counts_as_dropped_if_it_was_given_up(store: Arc<dyn Store>) {
    let queued = queued(&*store, 5).await;
    for (message, settlement, expected) in [
        (0, Settlement::given_up("no"), (4, 1, Some("no"), false)),
        (1, Settlement::WITHHELD, (3, 1, Some("no"), false)),
        (2, Settlement::DELIVERED, (2, 1, None, false)),
        (2, Settlement::DELIVERED, (2, 1, None, false)),
        (3, Settlement::gone(), (0, 3, Some("it answered 410 Gone"), true)),
    ] {
        let hook = settle(&*store, &queued[message], settlement).await;
        assert_eq!((hook.queued, hook.dropped, hook.last_error.as_deref(), hook.is_disabled), expected);
        assert!(!store.is_queued(queued[message].id).await.unwrap());
    }
    add(&*store, [link("later", "ann")]).await;
    assert_eq!(messages(&*store, "ann").await, []);
}

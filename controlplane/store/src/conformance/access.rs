//! Keys, sessions and erasures.

use carom_model::access::{ApiKey, Identity, Role, Session};
use carom_model::webhooks::Webhook;
use futures_util::future::join_all;

use super::claims::{keyed, saved_reply};
use super::outbox::{hook, messages};
use super::*;
use crate::traits::Removal;

pub fn key(id: &str, owner: &str) -> ApiKey {
    ApiKey {
        id: id.into(),
        owner: owner.into(),
        role: Role::Viewer,
        created_at: NOW,
        terms: carom_model::access::KeyTerms { label: Some(id.into()), ..Default::default() },
        last_used_at: None,
    }
}

pub fn session(identity: Identity, expires_at: i64) -> Session {
    Session { identity, is_link: true, expires_at }
}

/// Returns, for each of the numbers, whether there is a session whose hash consists of it.
async fn have_sessions<const N: usize>(store: &dyn Store, numbers: [u8; N]) -> Vec<bool> {
    join_all(numbers.map(async |number| store.session([number; 32]).await.unwrap().is_some())).await
}

pub async fn keys_are_found_by_their_hash_and_listed_oldest_first(store: Arc<dyn Store>) {
    let keys = [key("z", "ann"), key("m", "bob"), key("a", "ann")];
    for (key, number) in keys.iter().zip(1..) {
        store.add_key(key.clone(), [number; 32]).await.unwrap();
    }
    assert_eq!(store.keys(None).await.unwrap(), keys);
    assert_eq!(store.keys(Some("ann".into())).await.unwrap(), [key("z", "ann"), key("a", "ann")]);
    for expected in [Removal::Removed, Removal::NotFound] {
        assert_eq!(store.remove_key("z".into()).await.unwrap(), expected);
    }
    assert_eq!([store.key([1; 32]).await.unwrap(), store.key([2; 32]).await.unwrap()], [None, Some(key("m", "bob"))]);
}

pub async fn a_session_is_taken_once(store: Arc<dyn Store>) {
    for identity in [Identity::Key([9; 32]), Identity::Email("a@b".into())] {
        let session = session(identity, 5);
        store.add_session([1; 32], session.clone(), 0, 9).await.unwrap();
        assert_eq!(store.session([1; 32]).await.unwrap().as_ref(), Some(&session));
        let taken = join_all([(); 3].map(|()| store.take_session([1; 32]))).await;
        assert!(taken.into_iter().filter_map(Result::unwrap).eq([session]));
    }
}

pub async fn a_new_session_drops_the_expired_ones_and_the_oldest_of_its_identity(store: Arc<dyn Store>) {
    let (key, email) = (|number| Identity::Key([number; 32]), || Identity::Email("a@b".into()));
    let sessions = [(email(), 5), (email(), 6), (key(8), 6), (key(9), 7), (key(9), 8), (key(9), 9)];
    for ((identity, expires_at), number) in sessions.into_iter().zip(0..) {
        store.add_session([number; 32], session(identity, expires_at), number.into(), 2).await.unwrap();
    }
    assert_eq!(have_sessions(&*store, [0, 1, 2, 3, 4, 5]).await, [false, true, true, false, true, true]);
}

pub async fn removing_an_owners_access_leaves_that_of_others(store: Arc<dyn Store>) {
    for (owner, number) in [("ann", 1), ("bob", 3)] {
        store.add_key(key(owner, owner), [number; 32]).await.unwrap();
        store.add_session([number; 32], session(Identity::Key([number; 32]), 9), 0, 9).await.unwrap();
        store.add_session([number + 1; 32], session(Identity::Email(owner.into()), 9), 0, 9).await.unwrap();
        store.add_webhook(Webhook { for_everyone: true, ..hook(owner) }).await.unwrap();
    }
    add(&*store, [link("a", "ann"), link("b", "bob")]).await;
    store.remove_access("ann".into()).await.unwrap();
    assert_eq!(store.keys(None).await.unwrap(), [key("bob", "bob")]);
    assert_eq!(have_sessions(&*store, [1, 2, 3, 4]).await, [false, false, true, true]);
    assert_eq!(store.webhooks().await.unwrap(), [Webhook { for_everyone: true, queued: 1, ..hook("bob") }]);
    assert!(messages(&*store, "bob").await.iter().map(|message| &message.owner).eq(["bob"]));
    assert_eq!(messages(&*store, "ann").await, []);
}

pub async fn an_erasure_is_listed_until_it_ends_and_takes_the_saved_replies_along(store: Arc<dyn Store>) {
    for owner in ["ann", "bob"] {
        store.insert(keyed(owner, owner, Some(saved_reply()))).await.unwrap();
        add(&*store, [Link { imported_clicks: 5, ..imported(&owner.repeat(2), owner) }]).await;
        store.begin_erasure("ann".into()).await.unwrap();
    }
    assert_eq!(store.erasures().await.unwrap(), ["ann"]);
    store.end_erasure("ann".into()).await.unwrap();
    assert!(store.erasures().await.unwrap().is_empty());
    assert_eq!(store.insert(keyed("ann", "a", None)).await.unwrap(), Inserted::Stored);
    assert_eq!(store.insert(keyed("bob", "b", None)).await.unwrap(), Inserted::KeyUsed(saved_reply()));
    assert_eq!(store.imported_clicks(None, vec![DomainId::DEFAULT], None).await.unwrap(), 5);
}

//! Fuzzes the messages between the edge and the control plane. The first byte chooses the kind.

use carom_dataplane::fuzz::visit_after_reply;
use carom_link::{Agent, Behaviour, Key, Record, State};
use carom_wire::{
    Click, ClickBatch, ClickDelivery, Domain, Entry, FeedReply, FeedRequest, Message, Ruling, Site, Verdicts,
    VisitCheck, VisitChecks, referrer_host,
};

pub fn check(data: &[u8]) -> bool {
    let Some((kind, bytes)) = data.split_first() else { return false };
    match kind % 5 {
        0 => read::<FeedReply>(bytes).is_some_and(|reply| visit_after_reply(&reply).starts_with(b"HTTP/1.1 410")),
        1 => read::<ClickDelivery>(bytes)
            .is_some_and(|delivery| delivery.batches.iter().all(|batch| is_good_batch(batch))),
        2 => read::<FeedRequest>(bytes)
            .map(|request| request.lookups.iter().for_each(|key| examine(Key::from_bytes(key))))
            .is_some(),
        3 => read::<VisitChecks>(bytes)
            .map(|all| all.petitions.iter().for_each(|one| examine(Key::from_bytes(&one.key))))
            .is_some(),
        _ => read::<Verdicts>(bytes).is_some_and(|all| {
            all.verdicts.iter().all(|one| Record::parse(&one.record).is_none_or(|record| record.terms().is_some()))
        }),
    }
}

/// Decodes a message, and checks that encoding and decoding it again changes nothing.
fn read<M: Message + Default + PartialEq + std::fmt::Debug>(bytes: &[u8]) -> Option<M> {
    let message = M::decode(bytes).ok()?;
    assert_eq!(M::decode(&message.encode_to_vec()[..]).as_ref(), Ok(&message));
    Some(message)
}

fn examine(key: Key<'_>) {
    let folded = key.folded();
    assert_eq!(folded.as_key().is_folded(), key.parts().is_some());
}

pub fn is_good_batch(bytes: &[u8]) -> bool {
    let Some(batch) = read::<ClickBatch>(bytes) else { return false };
    batch.clicks().all(|click| {
        let Ok(click) = click else { return false };
        examine(click.key);
        Agent::classify(&batch.texts[click.agent as usize]);
        !referrer_host(&batch.texts[click.referrer as usize]).contains(&b'/')
    })
}

/// Returns a reply that revokes the first link that is visited, and changes the second.
pub fn feed_reply() -> FeedReply {
    let behaviour =
        Behaviour { expires_at: Some(1 << 40), cache_seconds: 5, forward_path: true, ..Behaviour::default() };
    let record = |state| Record::encode(2, state, &behaviour, "https://example.com/new");
    let ruled = b"\x18\x02\x0d\x05\x06\x01\x02\x02de\0\x06\x03\x01\x01aexample.com".to_vec();
    let entries = vec![
        Entry::link(11, &b"\0a"[..], record(State::Revoked)),
        Entry::link(12, &b"\0docs"[..], record(State::Active)),
        Entry::link(13, &b"\0ruled"[..], ruled),
    ];
    let domains = vec![Domain { id: 1, host: "go.example".into(), robots_txt: Some("a".into()), ..Domain::default() }];
    FeedReply {
        origin: 1,
        epoch: 1,
        head: 13,
        entries,
        site: Some(Site { domains, ..Site::default() }),
        ..FeedReply::default()
    }
}

pub fn click_batch() -> ClickBatch {
    let mut batch = ClickBatch::default();
    batch.texts = vec![b"Mozilla/5.0 (X11; Linux) Firefox/140.0".into(), b"https://a@news.example:1/".into()];
    batch.push(&Click {
        key: Key::from_bytes(b"\0a"),
        time_ms: 1_800_000_000_000,
        visitor: 1,
        agent: 0,
        referrer: 1,
        country: *b"SE",
        prefetch: false,
        bot_address: false,
        destination: 0,
        query: Some(0),
        version: 1,
    });
    batch
}

pub fn seeds() -> Vec<Vec<u8>> {
    let key = "\0café".as_bytes();
    let messages = [
        feed_reply().encode_to_vec(),
        ClickDelivery { batches: vec![click_batch().encode_to_vec().into()] }.encode_to_vec(),
        FeedRequest { epoch: 1, lookups: vec![key.into()], report: Some(Default::default()), ..FeedRequest::default() }
            .encode_to_vec(),
        VisitChecks {
            petitions: vec![VisitCheck { key: key.into(), password: Some("a".into()), ..VisitCheck::default() }],
        }
        .encode_to_vec(),
        Verdicts { verdicts: vec![Ruling::Granted.into()] }.encode_to_vec(),
    ];
    (0..).zip(messages).map(|(kind, message)| [vec![kind], message].concat()).collect()
}

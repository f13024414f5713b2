//! Makes links, with one read and one transaction. Insertions that wait at the same time share both.
//!
//! The read finds who holds their claims, and the last *turn* that was taken at each claim's name. The transaction takes
//! the next turn. So it is rejected if a rival has been made since the read, and the next read then finds that rival.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_engines::{EngineError, Result};
use carom_model::claims::{Claim, ClaimName, Draft, Holders};
use carom_model::history::Event;
use carom_model::idempotency::SavedReply;
use carom_model::limits::{BURST_WAIT, QUEUE_TIMEOUT};
use carom_model::link::{Link, LinkId};
use carom_model::outbox::Notice;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{Contents, Ids, Numberer, Replies, Survey, Tables, Unnumbered, Writer};
use crate::sql::{click_sums, holders_among};
use crate::traits::{Inserted, Insertion, KeyedReply, Put};

/// All that one transaction inserts.
#[derive(Default)]
pub struct NewLinks<'a> {
    pub links: Vec<NewLink<'a>>,
    /// In the order of their names, as the replies are in that of their keys, so that no two transactions deadlock.
    pub claims: Vec<NewClaim>,
    pub replies: Vec<NewReply>,
    pub unnumbered: Option<Unnumbered>,
}

pub struct NewLink<'a> {
    pub id: LinkId,
    /// Without its id.
    pub link: &'a Link,
    /// Whether one of the claims is this link's claim to its target. It can then be found through that.
    pub has_target_claim: bool,
}

pub struct NewClaim {
    pub name: ClaimName,
    pub turn: i64,
    pub link: LinkId,
}

#[derive(Clone)]
pub struct NewReply {
    pub owner: String,
    pub key: String,
    pub saved: SavedReply,
    /// In Unix seconds.
    pub created_at: i64,
}

impl<T> Writer<T> {
    /// Returns once the links are committed. They get into the log a moment later, or when the head is next read.
    pub async fn insert(&self, insertion: Insertion) -> Result<Inserted> {
        self.insertions.insert(insertion).await
    }
}

/// A failure needs no retry here, since whoever next reads the head numbers what is waiting.
pub async fn number_after_commits<T: Tables>(numberer: Arc<Numberer<T>>, mut commits: mpsc::Receiver<()>) {
    while commits.recv().await.is_some() {
        let _ = numberer.number_all().await;
        sleep(BURST_WAIT).await;
    }
}

pub async fn insert_all<T: Tables>(
    numberer: &Numberer<T>,
    ids: &Ids,
    insertions: Arc<[Insertion]>,
) -> Result<Vec<Inserted>> {
    let insertions = &*insertions;
    let drafts = || insertions.iter().flat_map(|insertion| insertion.drafts.iter());
    let (names, started) = (drafts().flat_map(Draft::claim_names).collect::<Vec<_>>(), Instant::now());
    while started.elapsed() < QUEUE_TIMEOUT {
        let mut survey = numberer.tables.survey(insertions, &names).await?;
        let new_ids: Vec<_> = ids.take(drafts().count(), survey.now_micros).collect();
        let outcomes = decide(insertions, &survey.candidates, std::mem::take(&mut survey.replies), &new_ids);
        let (mut new, contents) = rows_for(insertions, &outcomes, &survey, &new_ids);
        new.unnumbered = numberer.prepare(&contents).await?;
        if numberer.tables.insert(&new).await? == Put::Rejected {
            continue;
        } else if !contents.click_sums.is_empty() {
            // An import's sums are to be there when it ends. If this fails, they come with the next numbering.
            let _ = numberer.number_all().await;
        }
        return Ok(outcomes);
    }
    Err(EngineError::Busy)
}

/// Each insertion finds the earlier ones as if they had been committed before it. `ids` has one for each draft.
pub fn decide(insertions: &[Insertion], candidates: &[Link], mut replies: Replies, ids: &[LinkId]) -> Vec<Inserted> {
    let drafts = || insertions.iter().flat_map(|insertion| insertion.drafts.iter());
    let (mut holders, mut outcomes) = (Holders::new(drafts(), candidates), Vec::new());
    let with_id = |holder: &Link| {
        let place = (holder.id == LinkId::NONE).then(|| drafts().position(|draft| std::ptr::eq(&draft.link, holder)));
        Link { id: place.flatten().map_or(holder.id, |place| ids[place]), ..holder.clone() }
    };
    for (number, Insertion { drafts, reply, .. }) in insertions.iter().enumerate() {
        let name = reply.as_ref().map(|reply| (reply.owner.clone(), reply.key.clone()));
        let held = holders_among(&holders, drafts, with_id);
        outcomes.push(if let Some(saved) = name.as_ref().and_then(|name| replies.get(name)) {
            Inserted::KeyUsed(saved.clone())
        } else if !held.is_empty() {
            Inserted::Held(held)
        } else {
            if number + 1 < insertions.len() {
                holders.extend(drafts.iter().map(|draft| &draft.link));
                replies.extend(name.zip(reply.as_ref().and_then(|reply| reply.to_save.clone())));
            }
            Inserted::Stored
        });
    }
    outcomes
}

/// Returns what to write for the insertions that are stored, and what that leaves for the numbering.
pub fn rows_for<'a>(
    insertions: &'a [Insertion],
    outcomes: &[Inserted],
    survey: &Survey,
    mut ids: &[LinkId],
) -> (NewLinks<'a>, Contents) {
    let (mut new, mut claims, mut notices) = (NewLinks::default(), BTreeMap::new(), Vec::new());
    for (Insertion { drafts, notifies, reply, at }, outcome) in insertions.iter().zip(outcomes) {
        let own_ids = ids.split_off(..drafts.len()).unwrap_or_default();
        if *outcome != Inserted::Stored {
            continue;
        }
        for (Draft { link, claims: made }, &id) in drafts.iter().zip(own_ids) {
            let mut has_target_claim = false;
            for (&claim, name) in
                made.iter().flat_map(|claim| claim.names(link).into_iter().map(move |name| (claim, name)))
            {
                has_target_claim |= *claims.entry(name).or_insert(id) == id && claim == Claim::Target;
            }
            new.links.push(NewLink { id, link, has_target_claim });
            notices.extend((*notifies && survey.has_webhooks).then_some(Notice {
                event: Event::Created,
                link,
                at: *at,
            }));
        }
        if let Some(KeyedReply { owner, key, to_save: Some(saved) }) = reply.clone() {
            new.replies.push(NewReply { owner, key, saved, created_at: at.as_second() });
        }
    }
    let next_turn = |(name, link)| NewClaim { name, turn: survey.turns.get(&name).map_or(0, |last| last + 1), link };
    new.claims = claims.into_iter().map(next_turn).collect();
    new.replies.sort_unstable_by(|a, b| (&a.owner, &a.key).cmp(&(&b.owner, &b.key)));
    let links = || new.links.iter().map(|new| new.link);
    let made = new.links.iter().map(|new| new.id.0).collect();
    let contents = Contents { made, ..Contents::new(links(), &notices, click_sums([], links())) };
    (new, contents)
}

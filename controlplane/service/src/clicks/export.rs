//! Copies the click log into files or a topic, each click once.
//!
//! A step first records which clicks it is about to write. If it is cut short, the next step writes the same clicks again,
//! under the same file names. In a topic it leaves out those that have arrived.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use carom_engines::objects::Objects;
use carom_engines::random::random_u64;
use carom_engines::{EngineError, Progress, RecordKey, Records, Swap};
use carom_formats::clicks::{ClickFormat, ClickWriter};
use carom_model::click::{Click, ClickId};
use carom_model::limits::{EXPORT_PAUSE, EXPORTED_BYTES, EXPORTED_CLICKS, SCAN_LINKS};
use carom_model::refusal::Refusal;
use carom_stats::{KeyedRecord, OwnerId, PageQuery, Selection, Topic};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::ClickLog;
use crate::jobs::Jobs;
use crate::{Error, Result};

/// The list of records that has a [`Position`] for each export.
const POSITIONS: &str = "click exports";

/// A topic has no files that would be too many, so its clicks go out sooner.
const TOPIC_PAUSE: Duration = Duration::from_millis(500);

pub enum ExportTarget {
    Folder(PathBuf),
    Objects(Box<Objects>),
    Topic(Box<Topic>),
}

pub struct ClickExport {
    /// The target as its setting gives it. An export to another goes on from a place of its own.
    pub name: String,
    pub target: ExportTarget,
    pub format: ClickFormat,
    pub log: Arc<ClickLog>,
    pub records: Arc<dyn Records>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// All clicks up to here have been written.
    after: Option<ClickId>,
    begun: Option<Step>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Step {
    through: ClickId,
    /// The ending of its files.
    format: String,
    /// Where the topic's partitions ended before it.
    ends: Vec<i64>,
}

impl ClickExport {
    pub fn start(self, jobs: &Jobs) {
        let pause = if matches!(self.target, ExportTarget::Topic(_)) { TOPIC_PAUSE } else { EXPORT_PAUSE };
        jobs.repeat_alone(format!("exporting clicks to {}", self.name), pause, Arc::new(self), Self::step);
    }

    async fn step(self: Arc<Self>) -> Result<Progress> {
        let key = RecordKey::new(POSITIONS, &self.name);
        let mut stored = self.records.find_records(vec![key.clone()]).await?.remove(&key);
        let position = stored.as_deref().map(serde_json::from_str).transpose().map_err(EngineError::other)?;
        let Position { after, begun } = position.unwrap_or_default();
        let mut save = async |position: Position| {
            let new = serde_json::json!(position).to_string();
            self.records.swap_records(vec![Swap { key: key.clone(), old: stored.replace(new.clone()), new }]).await
        };
        let (mut clicks, through, progress) = match self.read(after, begun.as_ref().map(|step| step.through)).await {
            Err(Error::Refused(Refusal::Gone(_))) => {
                tracing::error!("some clicks were no longer kept before they could be exported to {}", self.name);
                return Ok(Progress::more_if(save(Position { after: None, begun }).await?));
            }
            outcome => outcome?,
        };
        let step = match (begun, &self.target) {
            (Some(step), ExportTarget::Topic(topic)) => {
                let arrived = topic.keys_since(&step.ends).await?;
                clicks.retain(|click| !arrived.contains(click.id.as_bytes()));
                step
            }
            (Some(step), _) => step,
            (None, _) if clicks.is_empty() && progress == Progress::Done => return Ok(progress),
            (None, target) => {
                let ends = if let ExportTarget::Topic(topic) = target { topic.ends().await? } else { Vec::new() };
                let step = Step { through, format: self.format.name().into(), ends };
                if !save(Position { after, begun: Some(step.clone()) }).await? {
                    return Ok(Progress::Done);
                }
                step
            }
        };
        self.write(clicks, &step).await?;
        save(Position { after: Some(step.through), begun: None }).await?;
        Ok(progress)
    }

    /// Returns the clicks of one step, the last id that they stand for, and whether more are waiting.
    async fn read(&self, after: Option<ClickId>, through: Option<ClickId>) -> Result<(Vec<Click>, ClickId, Progress)> {
        let (mut query, mut clicks, mut size_bytes) = (PageQuery::after(after, EXPORTED_CLICKS), Vec::new(), 0);
        query.through = through.unwrap_or(query.through);
        loop {
            let page = self.log.page(Selection::all_of(OwnerId::EVERYONE), query).await?;
            for some in page.rows.rows.chunks(SCAN_LINKS) {
                let presented = self.log.presenter.present(&page.rows, some).await?.into_iter().flatten();
                clicks
                    .extend(presented.inspect(|click| size_bytes += click.destination.as_ref().map_or(0, String::len)));
                if through.is_none() && size_bytes >= EXPORTED_BYTES {
                    return Ok((clicks, some[some.len() - 1].id, Progress::More));
                }
            }
            match through {
                None => return Ok((clicks, page.next, Progress::more_if(page.has_more))),
                Some(through) if page.next >= through => return Ok((clicks, through, Progress::More)),
                Some(_) if page.has_more => query.after = Some(page.next),
                Some(_) => return Err(EngineError::other("the stats lack clicks that they had before").into()),
            }
        }
    }

    async fn write(&self, clicks: Vec<Click>, step: &Step) -> Result<(), EngineError> {
        match &self.target {
            ExportTarget::Topic(topic) => {
                let record = |click: Click| KeyedRecord {
                    value: serde_json::to_vec(&click).unwrap_or_default(),
                    time_ms: click.time.as_millisecond(),
                    key: click.id.into_bytes(),
                };
                topic.send(Vec::from_iter(clicks.into_iter().map(record)).into_iter(), random_u64).await
            }
            ExportTarget::Folder(folder) => block_in_place(|| {
                let save_all =
                    || files(clicks, step)?.iter().try_for_each(|(name, bytes)| save(&folder.join(name), bytes));
                save_all().map_err(|error| EngineError::at(folder.display(), error))
            }),
            ExportTarget::Objects(objects) => {
                for (name, bytes) in block_in_place(|| files(clicks, step)).map_err(EngineError::other)? {
                    objects.put(&name, bytes).await?;
                }
                Ok(())
            }
        }
    }
}

/// The name and the content of a file for each hour of UTC in which some of the clicks were served.
fn files(clicks: Vec<Click>, step: &Step) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut by_hour: BTreeMap<i64, Vec<Click>> = BTreeMap::new();
    clicks.into_iter().for_each(|click| by_hour.entry(click.time.as_second() / 3600).or_default().push(click));
    let file = |clicks: Vec<Click>| {
        let mut writer = ClickWriter::new(ClickFormat::named(&step.format).unwrap_or_default(), Vec::new())?;
        let folder = clicks[0].time.strftime("day=%Y-%m-%d/hour=%H");
        writer.write(&clicks)?;
        Ok((format!("{folder}/clicks-{}.{}", step.through, step.format), writer.finish()?))
    };
    by_hour.into_values().map(file).collect()
}

/// A reader never sees a part of the file. Warehouses pass over names that begin with a full stop.
fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (folder, unfinished) =
        (path.with_file_name(""), path.with_file_name(format!(".unfinished-{}", std::process::id())));
    fs::create_dir_all(&folder)?;
    let mut file = File::create(&unfinished)?;
    file.write_all(bytes).and_then(|()| file.sync_all())?;
    fs::rename(unfinished, path)?;
    folder.ancestors().take(3).try_for_each(|folder| File::open(folder)?.sync_all())
}

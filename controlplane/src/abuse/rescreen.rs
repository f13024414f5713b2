//! Checks all destinations against the blocklists again, when a list changes or their time has come.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::blocks::block_where;
use super::screen::Objections;
use super::{AbuseSettings, Blocklist, block_reason};
use crate::background::Lease;
use crate::control::App;
use crate::domains;
use crate::http::Problem;
use crate::limits::{QUEUE_TIMEOUT, SCREEN_TIMEOUT};
use crate::links::Revision;

const CHECK_EVERY: Duration = Duration::from_millis(200);

const RETRY_AFTER: Duration = Duration::from_secs(60);

pub type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

pub fn stamps(paths: &[PathBuf]) -> Stamps {
    paths
        .iter()
        .map(|path| std::fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
        .collect()
}

pub fn start(app: &App, settings: &AbuseSettings) {
    if !settings.blocklists.is_empty() {
        let follow = follow_the_lists(app.clone(), settings.blocklists.clone(), settings.rescreen_interval);
        tokio::spawn(app.stop.clone().run_until_cancelled_owned(follow));
    }
}

async fn follow_the_lists(app: App, paths: Vec<PathBuf>, interval: Duration) {
    // The lists may have changed while the server was down.
    let (mut read, mut due) = (app.screen.first_stamps.clone(), Instant::now());
    let (mut glimpsed, mut is_changed) = (read.clone(), false);
    let lease = Lease::seek(&app.store, "screening links again", &app.stop);
    loop {
        let mut pause = interval;
        // A file that is being written is left until it has stopped changing.
        if std::mem::replace(&mut glimpsed, stamps(&paths)) == glimpsed && glimpsed != read {
            let paths = paths.clone();
            read.clone_from(&glimpsed);
            match spawn_blocking(move || Blocklist::read(&paths)).await.unwrap_or_else(|error| Err(error.to_string())) {
                Ok(list) => {
                    tracing::info!("the blocklists now have {} entries", list.len());
                    app.screen.blocklist.store(Arc::new(list));
                    // A link that the old lists had let pass may be stored just behind the first look.
                    (due, pause, is_changed) = (Instant::now(), interval.min(SCREEN_TIMEOUT + QUEUE_TIMEOUT), true);
                }
                Err(cause) => tracing::error!("{cause}; the lists stay as they were"),
            }
        }
        // The files of the control plane that has the job may not have changed yet.
        if Instant::now() >= due && (std::mem::take(&mut is_changed) || lease.is_held()) {
            due = Instant::now() + if rescreen(&app).await { pause } else { pause.min(RETRY_AFTER) };
        }
        sleep(CHECK_EVERY).await;
    }
}

/// Blocks the links that lead anywhere listed. False if it could not get through all.
async fn rescreen(app: &App) -> bool {
    let object = |urls: Vec<String>| async move {
        let objections = app.screen.on_the_blocklist(&urls.iter().map(String::as_str).collect::<Vec<_>>());
        Ok::<Objections, Problem>(objections.into_iter().map(|(url, cause)| (url, block_reason(&cause))).collect())
    };
    let all = async {
        domains::drop_pages(app, &object(app.site.pages()).await?).await?;
        block_where(app, None, true, Revision::SERVER, object).await
    };
    match all.await {
        Ok(0) => {}
        Ok(blocked) => tracing::warn!("links blocked because their destinations are listed: {blocked}"),
        Err(problem) => {
            tracing::error!("the links cannot all be screened: {}", problem.detail);
            return false;
        }
    }
    true
}

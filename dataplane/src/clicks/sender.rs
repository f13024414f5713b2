//! Sends the spool and the tallies to the control plane, in order and at least once, and deletes what has been counted.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use carom_wire::{ClickBatch, ClickDelivery, Message};

use super::spool::{self, SpoolFile};
use super::tally::Tally;
use crate::frames;
use crate::handover::Predecessor;
use crate::limits::{BACKOFF, DELIVERY_BYTES};
use crate::metrics::Metrics;
use crate::uplink::{Uplink, retry_pauses};
use crate::worker::Signal;

pub struct Sender {
    pub directory: PathBuf,
    pub boot: u64,
    pub tally: Arc<Tally>,
    pub uplink: Arc<Uplink>,
    pub predecessor: Arc<Predecessor>,
    /// Set during an upgrade, while the new process may be writing files of its own into the directory.
    pub released: Arc<AtomicBool>,
    pub metrics: Arc<Metrics>,
    pub spooled: Arc<Signal>,
    /// Raised if nothing is left in the spool when this ends.
    pub delivered_all: Arc<Signal>,
    /// After a stop it goes on trying, until the process ends.
    pub is_persistent: bool,
}

/// How far this run's own clicks have been delivered.
#[derive(Default)]
struct Progress {
    cursor: Cursor,
    /// The number of the last tally that was sent from memory.
    tally: Option<u64>,
}

/// The file that is being sent, and how much of it the control plane has counted.
#[derive(Default)]
struct Cursor {
    path: PathBuf,
    offset: u64,
}

impl Sender {
    /// Runs until `stop`, which is raised once the shipper has ended, and then tries once to send what is left.
    pub fn run(self, stop: &Signal) {
        let (mut progress, mut pauses, mut is_failing) = (Progress::default(), retry_pauses(), false);
        loop {
            let stopping = stop.is_raised();
            self.spooled.lower();
            match self.send_all(&mut progress, stopping) {
                Ok(()) if stopping => return self.delivered_all.raise(),
                Err(_) if stopping && self.is_persistent => std::thread::sleep(pauses.next().unwrap_or(BACKOFF.max)),
                Err(_) if stopping => return,
                Ok(()) => {
                    (pauses, is_failing) = (retry_pauses(), false);
                    self.spooled.wait(Duration::from_secs(1));
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("clicks wait in the spool: {error}");
                    }
                    stop.wait(pauses.next().unwrap_or(BACKOFF.max));
                }
            }
        }
    }

    fn send_all(&self, progress: &mut Progress, stopping: bool) -> io::Result<()> {
        // Check this before listing the files. If the old process has exited by now, its files in the list are
        // complete.
        let has_predecessor = self.predecessor.is_serving();
        // Read the tallies before listing the spool. Once the control plane has a tally, it ignores all earlier
        // batches, so those must be in the list and be sent first.
        let (tallied_boots, unspooled) = (self.tally.boots(), self.tally.unspooled());
        let files = spool::list(&self.directory)?;
        if files.len() <= 1 {
            // Correct the running total, which still counts any files that another process has deleted.
            let size_bytes = files.iter().filter_map(|only| fs::metadata(&only.path).ok()).map(|file| file.len()).sum();
            self.metrics.spool_bytes.store(size_bytes, Ordering::Relaxed);
        }
        let others_may_grow = has_predecessor || self.released.load(Ordering::SeqCst);
        for (index, file) in files.iter().enumerate().filter(|(_, file)| file.boot == self.boot || !others_may_grow) {
            let is_last_of_boot = files.get(index + 1).is_none_or(|next| next.boot != file.boot);
            let may_grow = file.boot == self.boot && is_last_of_boot && !stopping;
            match self.send_file(file, &mut progress.cursor, may_grow) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
        }
        for boot in tallied_boots.into_iter().filter(|&boot| boot != self.boot && !others_may_grow) {
            self.send_tally_of(boot)?;
        }
        if let Some(tally) = unspooled.filter(|tally| progress.tally != Some(tally.id.number)) {
            self.deliver_tally(tally.encode_to_vec())?;
            progress.tally = Some(tally.id.number);
        } else if stopping {
            self.send_tally_of(self.boot)?;
        }
        if stopping {
            let _ = fs::remove_file(self.tally.path_of(self.boot));
        }
        Ok(())
    }

    /// Sends the tally of a run that is over and whose batches have been sent, and deletes it.
    fn send_tally_of(&self, boot: u64) -> io::Result<()> {
        let path = self.tally.path_of(boot);
        match self.tally.read(boot) {
            Ok(tally) => self.deliver_tally(tally)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                tracing::warn!("{}: {error}; clicks that this run has dropped may go unreported", path.display());
            }
        }
        let _ = fs::remove_file(path);
        Ok(())
    }

    fn deliver_tally(&self, tally: Vec<u8>) -> io::Result<()> {
        self.uplink.deliver(&ClickDelivery { batches: vec![tally.into()] }).map_err(io::Error::other)
    }

    fn send_file(&self, listed: &SpoolFile, cursor: &mut Cursor, may_grow: bool) -> io::Result<()> {
        let file = File::open(&listed.path)?;
        let mut elsewhere = Cursor { path: listed.path.clone(), offset: frames::HEADER_BYTES };
        // Only this run's offset is remembered, so that its clicks are added to the metric of delivered clicks only
        // once.
        let cursor = if listed.boot == self.boot { cursor } else { &mut elsewhere };
        if cursor.path != listed.path {
            *cursor = Cursor { path: listed.path.clone(), offset: frames::HEADER_BYTES };
        }
        let mut readable = spool::FORMAT.check(&file);
        while readable.is_ok() {
            let (mut delivery, mut end) = (ClickDelivery::default(), cursor.offset);
            while end - cursor.offset < DELIVERY_BYTES as u64 {
                match frames::read(&file, &mut end) {
                    Ok(Some(batch)) => delivery.batches.push(batch.into()),
                    other => {
                        readable = other.map(drop);
                        break;
                    }
                }
            }
            if delivery.batches.is_empty() {
                break;
            }
            self.uplink.deliver(&delivery).map_err(io::Error::other)?;
            cursor.offset = end;
            if listed.boot == self.boot {
                let clicks = delivery.batches.into_iter().map(ClickBatch::count_in);
                self.metrics.clicks_delivered.add(clicks.sum::<usize>() as u64);
            }
        }
        if may_grow {
            return Ok(());
        }
        let size_bytes = file.metadata()?.len();
        if readable.is_ok() && cursor.offset < size_bytes {
            let cause = format!("it is cut short after byte {}", cursor.offset);
            readable = Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        match readable {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                self.metrics.spool_errors.fetch_add(1, Ordering::Relaxed);
                tracing::warn!(
                    "the rest of {} is lost, with an unknown number of clicks: {error}",
                    listed.path.display()
                );
            }
            other => other?,
        }
        fs::remove_file(&listed.path)?;
        let subtract = |total: u64| Some(total.saturating_sub(size_bytes));
        let _ = self.metrics.spool_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract);
        Ok(())
    }
}

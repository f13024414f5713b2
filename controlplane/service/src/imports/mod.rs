//! Moving links in and out: loading a file into the store, and exporting the store to one.
//!
//! An import is [authorized](Importer::authorize), [receives its file](Importer::begin), and then [runs](Upload::run) on a
//! thread of its own. `carom_formats` reads the file and decides about each row.

mod chained;
mod export;
mod load;
mod old_sites;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use carom_engines::Clock;
use carom_formats::{ImportError, ImportEvent, ImportOptions};
use carom_model::access::Caller;
use carom_model::limits::{BATCH_BODY_BYTES, IMPORT_BACKLOG, IMPORT_BYTES, QUEUE_TIMEOUT};
use carom_model::refusal::Refusal;
use carom_store::LinkWrites;
use futures_util::{Stream, StreamExt, stream};
use tokio::fs::File;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::export::{ExportCursor, ExportPage, ExportQuery, Exporter};
use crate::archive::Archive;
use crate::audit::AuditLog;
use crate::code_source::CodeSource;
use crate::domains::DomainAdmin;
use crate::feed::{Fleet, Publisher};
use crate::links::Chains;
use crate::metrics::Metrics;
use crate::rate::CreateLimits;
use crate::screening::Screen;
use crate::site::Site;
use crate::{Error, Result};

/// Each write to the file is handed to another thread, so writes are few and large.
const WRITE_BYTES: usize = 1 << 20;

pub struct Importer {
    pub store: Arc<dyn LinkWrites>,
    pub codes: Arc<CodeSource>,
    pub screen: Arc<Screen>,
    pub chains: Arc<Chains>,
    pub archive: Arc<Archive>,
    pub site: Arc<Site>,
    pub domains: Arc<DomainAdmin>,
    pub audit: Arc<AuditLog>,
    pub limits: Arc<CreateLimits>,
    pub publisher: Arc<Publisher>,
    pub fleet: Arc<Fleet>,
    /// Where an uploaded file and its sorted rows are kept, in files without a name.
    pub directory: PathBuf,
    pub members_may_import: bool,
    /// One permit for each import that may be under way: [`carom_model::limits::IMPORTS`].
    pub slots: Arc<Semaphore>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
    /// Cancelled when the control plane begins to stop. No further step is stored then.
    pub stop: CancellationToken,
}

/// An import that its caller is allowed to make.
pub struct ImportRequest {
    caller: Caller,
    options: ImportOptions,
}

/// An import whose file is still arriving.
pub struct Upload {
    importer: Arc<Importer>,
    request: ImportRequest,
    slot: OwnedSemaphorePermit,
    file: BufWriter<File>,
    size_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("too many imports are under way")]
    Busy,
    #[error("the file is larger than {} MiB", most_bytes >> 20)]
    TooLarge { most_bytes: u64 },
    #[error("the file cannot be kept while it is read: {0}")]
    Unwritable(#[from] io::Error),
}

impl From<ImportError> for Error {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Unreadable(cause) => Refusal::invalid("file", cause).into(),
            other => Refusal::unavailable(other).into(),
        }
    }
}

impl Importer {
    pub fn authorize(&self, caller: Caller, options: ImportOptions) -> Result<ImportRequest, Refusal> {
        Ok(ImportRequest { options: options.authorize(&caller, self.members_may_import)?, caller })
    }

    /// Waits for a free slot, for at most [`QUEUE_TIMEOUT`].
    pub async fn begin(self: &Arc<Self>, request: ImportRequest) -> Result<Upload, UploadError> {
        let Ok(Ok(slot)) = timeout(QUEUE_TIMEOUT, self.slots.clone().acquire_owned()).await else {
            return Err(UploadError::Busy);
        };
        let file = BufWriter::with_capacity(WRITE_BYTES, File::from(tempfile::tempfile_in(&self.directory)?));
        Ok(Upload { importer: self.clone(), request, slot, file, size_bytes: 0 })
    }
}

impl Upload {
    /// Appends to the file. A member's file may be as large as a batch of links.
    pub async fn write(&mut self, part: &[u8]) -> Result<(), UploadError> {
        let most_bytes = if self.request.caller.is_admin() { IMPORT_BYTES } else { BATCH_BODY_BYTES as u64 };
        self.size_bytes += part.len() as u64;
        if self.size_bytes > most_bytes {
            return Err(UploadError::TooLarge { most_bytes });
        }
        Ok(self.file.write_all(part).await?)
    }

    /// Starts the import, and returns its events. The last is [`ImportEvent::Done`] or an error.
    ///
    /// The import pauses while its events are not read, and stops when the stream is dropped.
    pub async fn run(self) -> Result<impl Stream<Item = Result<ImportEvent>> + Send + use<>, UploadError> {
        let Self { importer, request, slot, mut file, .. } = self;
        file.flush().await?;
        let file = file.into_inner().into_std().await;
        let (sender, mut events) = mpsc::channel(IMPORT_BACKLOG);
        // The task's result holds the slot. So the slot is free only when the import has ended, and its events have been
        // read or dropped.
        let loading = spawn_blocking(move || {
            let mut emit = |event| sender.blocking_send(event).map_err(|_| io::Error::from(ErrorKind::BrokenPipe));
            (importer.load(&request, &file, &mut emit), slot)
        });
        let last = async move {
            let (outcome, _slot) = loading.await?;
            outcome.map(ImportEvent::Done)
        };
        Ok(stream::poll_fn(move |context| events.poll_recv(context)).map(Ok).chain(stream::once(last)))
    }
}

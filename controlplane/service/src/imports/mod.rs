//! Moving links in and out: loading a file into the store, and exporting the store to one.
//!
//! An import is [authorized](Importer::authorize), [receives its file](Importer::begin), and then [runs](Upload::run) on a
//! thread of its own. `carom_formats` reads the file and decides about each row.

mod export;
mod load;
mod step;
mod upload;

use std::path::PathBuf;
use std::sync::Arc;

use carom_engines::Clock;
use carom_formats::{ImportError, ImportOptions};
use carom_model::access::Caller;
use carom_model::refusal::Refusal;
use carom_store::LinkWrites;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::export::{ExportCursor, ExportPage, ExportQuery, Exporter};
pub use self::upload::{Upload, UploadError};
use crate::Error;
use crate::archive::Archive;
use crate::codes::Allocator;
use crate::domains::DomainAdmin;
use crate::feed::{Fleet, Publisher};
use crate::metrics::Metrics;
use crate::rate::CreateLimits;
use crate::screening::Screen;
use crate::site::Site;

pub struct Importer {
    pub store: Arc<dyn LinkWrites>,
    pub allocator: Arc<Allocator>,
    pub screen: Arc<Screen>,
    pub archive: Arc<Archive>,
    pub site: Arc<Site>,
    pub domains: Arc<DomainAdmin>,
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

impl Importer {
    pub fn authorize(&self, caller: Caller, options: ImportOptions) -> Result<ImportRequest, Refusal> {
        Ok(ImportRequest { options: options.authorize(&caller, self.members_may_import)?, caller })
    }
}

impl From<ImportError> for Error {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Unreadable(cause) => Refusal::invalid("file", cause).into(),
            other => Refusal::unavailable(other).into(),
        }
    }
}

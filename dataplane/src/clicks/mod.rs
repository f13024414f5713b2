//! Carries clicks from the serving cores to the control plane.
//!
//! A core copies each click into its ring buffer. The shipper thread empties the buffers into batches, and appends
//! those to the spool on disk. The sender thread delivers the spool. An edge without a control plane writes a log file
//! in place of the spool.

mod batcher;
mod log;
mod ring;
mod sender;
mod shipper;
mod spool;
mod tally;

pub use batcher::Batcher;
pub use log::ClickLog;
pub use ring::{HeldClicks, RingReader, RingWriter, Served, ring};
pub use sender::Sender;
pub use shipper::{BatchOutput, Shipper};
#[cfg(feature = "fuzz")]
pub use spool::FORMAT as SPOOL_FORMAT;
pub use spool::SpoolWriter;

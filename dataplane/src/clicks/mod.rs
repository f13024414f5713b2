//! A click's way from a serving core to the control plane: ring, shipper, spool, sender. Or else to a log.

mod batcher;
mod log;
mod ring;
mod sender;
mod shipper;
mod spool;
mod tally;

pub use batcher::Batcher;
pub use log::ClickLog;
pub use ring::{HeldClicks, RingReader, RingWriter, ring};
pub use sender::Sender;
pub use shipper::{BatchOutput, Shipper};
#[cfg(feature = "fuzz")]
pub use spool::FORMAT as SPOOL_FORMAT;
pub use spool::SpoolWriter;

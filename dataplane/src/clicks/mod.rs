//! A click's way from a serving core to the control plane: ring, shipper, spool, sender.

mod ring;
mod sender;
mod shipper;
mod spool;

pub use ring::{RingReader, RingWriter, ring};
pub use sender::Sender;
pub use shipper::{Batcher, Shipper};
pub use spool::SpoolWriter;

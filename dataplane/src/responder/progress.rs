//! What an HTTP/1.1 or HTTP/2 engine tells the code that drives its socket.

use crate::decide::Need;

/// What one call to an engine's `advance` did.
#[derive(Debug, PartialEq, Eq)]
pub struct Progress {
    pub consumed_bytes: usize,
    pub replies: u32,
    pub next: Next,
}

/// What the driver does once it has sent the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Read,
    /// The output was full: advance again.
    Advance,
    /// Fetch this, then advance again. The request that needs it is still in the input.
    Wait(Need),
    /// With `linger`, the client may still be sending.
    Close {
        linger: bool,
    },
}

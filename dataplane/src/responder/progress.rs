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
    /// The output buffer was full, so call `advance` again.
    Advance,
    /// Fetch this from the control plane, then call `advance` again. In HTTP/1.1, the request that needs it is still in
    /// the input.
    Wait(Need),
    /// Close the connection. With `linger`, the client may still be sending, so its input must be discarded for a while
    /// first.
    Close {
        linger: bool,
    },
}

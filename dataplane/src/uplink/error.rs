//! Why a request to the control plane failed.

use std::io;

use carom_wire::PROTOCOL_VERSION;
use ureq::http::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum UplinkError {
    #[error(transparent)]
    Transport(#[from] ureq::Error),
    #[error(transparent)]
    Undecodable(#[from] prost::DecodeError),
    /// The control plane refuses to register this edge, because another edge has its name or the fleet is full.
    #[error("{} {detail}", StatusCode::CONFLICT)]
    Rejected { detail: String },
    #[error("{status} {detail}")]
    Status { status: StatusCode, detail: String },
    #[error("it speaks protocol {0}, and this edge up to {PROTOCOL_VERSION}: upgrade the edge")]
    NewerProtocol(u32),
    #[error("what answers there is not a Carom control plane")]
    NotAControlPlane,
    #[error("there is no time left")]
    OutOfTime,
    #[error("{}", describe(.0))]
    EveryAddress(Vec<AddressFailure>),
}

/// What went wrong at one of the control plane's addresses.
#[derive(Debug)]
pub struct AddressFailure {
    pub url: String,
    pub cause: UplinkError,
}

pub fn describe(failures: &[AddressFailure]) -> String {
    failures.iter().map(|failure| format!("{}: {}", failure.url, failure.cause)).collect::<Vec<_>>().join("; ")
}

impl UplinkError {
    pub fn is_rejection(&self) -> bool {
        match self {
            Self::EveryAddress(failures) => failures.iter().any(|failure| failure.cause.is_rejection()),
            other => matches!(other, Self::Rejected { .. }),
        }
    }

    /// Whether a longer timeout might have helped. A timeout in connecting does not count: a host that cannot be reached
    /// is asked again soon, so that the edge notices its return quickly.
    pub(super) fn is_timeout(&self) -> bool {
        match self {
            Self::EveryAddress(failures) => failures.iter().any(|failure| failure.cause.is_timeout()),
            Self::Transport(ureq::Error::Timeout(phase)) => *phase != ureq::Timeout::Connect,
            _ => false,
        }
    }

    /// Whether a connection had been made, and then broke.
    pub(super) fn is_broken_connection(&self) -> bool {
        matches!(self, Self::Transport(ureq::Error::Io(cause)) if cause.kind() != io::ErrorKind::ConnectionRefused)
    }
}

//! What an edge cannot decide by itself, and so asks the control plane: whether a visitor's password is right, and whether
//! a link has a visit left. A visitor's abuse report travels the same way.

use bytes::Bytes;

/// The most checks in one request.
pub const MAX_VISIT_CHECKS: usize = 1024;

/// A check that is sent again within this time of being granted is granted again, and spends no second visit.
pub const REPEAT_WINDOW: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Clone, PartialEq, prost::Message)]
pub struct VisitChecks {
    /// The checks. The field keeps the name that it was released with.
    #[prost(message, repeated, tag = "1")]
    pub petitions: Vec<VisitCheck>,
}

/// A visitor wants to follow a link or, with `report`, to complain about it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct VisitCheck {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// A keyed hash of the visitor's address, by which attempts are limited.
    #[prost(fixed64, tag = "2")]
    pub client: u64,
    #[prost(string, optional, tag = "3")]
    pub password: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub report: Option<String>,
    /// The same in a check that is repeated, which then spends no second visit and files no second report. An edge of
    /// version 0.1 leaves it zero.
    #[prost(fixed64, tag = "5")]
    pub id: u64,
}

/// One for each check, in order.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Verdicts {
    #[prost(message, repeated, tag = "1")]
    pub verdicts: Vec<Verdict>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Verdict {
    #[prost(enumeration = "Ruling", tag = "1")]
    pub ruling: i32,
    /// If the visit is granted, the link's record as the control plane checked it. The edge redirects to this version,
    /// since the grant does not cover any other that it may hold.
    #[prost(bytes = "bytes", tag = "2")]
    pub record: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Ruling {
    /// Also stands for any ruling of a later version.
    Unavailable = 0,
    Granted = 1,
    WrongPassword = 2,
    TooManyAttempts = 3,
    /// The link has no visits left, or is not active for another reason.
    Gone = 4,
    /// The edge gives this ruling itself to a chat app's preview, so that no visit is spent.
    Withheld = 5,
}

impl From<Ruling> for Verdict {
    fn from(ruling: Ruling) -> Self {
        Self { ruling: ruling as i32, record: Bytes::new() }
    }
}

//! Making, reading and changing links, and letting visitors through those that have a password or a visit limit.

mod chains;
mod create;
mod edit;
mod explain;
mod popularity;
mod read;
mod visit_checks;

pub use self::chains::Chains;
pub(crate) use self::chains::{Fault, Pending};
pub use self::create::{CreateRequest, Created, Creator, Outcome};
pub use self::edit::{EditRequest, Edited, Editor};
pub use self::explain::{Explained, Explainer, Question};
pub use self::popularity::Rank;
pub use self::read::{CountedLink, LinkReader, WordIndexer};
pub use self::visit_checks::{Passwords, VisitChecker};

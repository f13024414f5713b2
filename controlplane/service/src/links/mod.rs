//! Making, reading and changing links, and letting visitors through those that have a password or a visit limit.

mod create;
mod edit;
mod popularity;
mod read;
mod visit_checks;

pub use self::create::{CreateRequest, Created, Creator, Outcome};
pub use self::edit::{EditRequest, Edited, Editor};
pub use self::popularity::Rank;
pub use self::read::{CountedLink, LinkReader, WordIndexer};
pub use self::visit_checks::{Passwords, VisitChecker};

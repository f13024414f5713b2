//! Making, reading and changing links, and letting visitors through those that have a password or a visit limit.

mod create;
mod edit;
mod passwords;
mod read;
mod visit_checks;
mod word_index;

pub use self::create::{CreateRequest, Created, Creator, Outcome};
pub use self::edit::{EditRequest, Edited, Editor};
pub use self::passwords::Passwords;
pub use self::read::{CountedLink, LinkReader};
pub use self::visit_checks::VisitChecker;
pub use self::word_index::WordIndexer;

//! What a link is, how a host and a path become its key, and what kind of visitor follows it. Nothing here does I/O.

#![forbid(unsafe_code)]

mod agent;
mod alias;
mod code;
mod extras;
mod key;
mod old_address;
mod pasted;
mod path;
mod previewers;
mod record;
mod routing;
mod symbols;
mod target;
pub mod varint;

pub use agent::{Agent, Browser, Device, System};
pub use alias::{Alias, AliasError, looks};
pub use code::{Code, CodeError, GENERATED_CODE_CHARS, fold, without_accents};
pub use extras::{Card, Extras, RecordExtras};
pub use key::{DomainId, Key, KeyBuf};
pub use old_address::{ROOT_CODE, is_old_address, push_query};
pub use pasted::trim_pasted;
pub use path::{MAX_PREFIX_SEGMENTS, Match, Matcher, stray_query};
pub use record::{Behaviour, Gate, MAX_CACHE_SECONDS, Record, RedirectStatus, State, Terms};
pub use routing::{Arm, RULE_DEVICES, Routes, Routing, Rule, Visitor, accepted_languages, destination_number};
pub use symbols::Symbols;
pub use target::{MAX_TARGET_BYTES, Target, TargetError, TargetRules, is_beneath};

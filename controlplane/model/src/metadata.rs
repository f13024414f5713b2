//! A link's metadata, and the checks on it.

use std::collections::BTreeMap;

use crate::limits::{METADATA_BYTES, METADATA_NAMES};
use crate::refusal::{Refusal, require};

/// An owner's own references, by name. No edge gets them.
pub type Metadata = BTreeMap<String, String>;

/// Trims the names, and leaves the values as they are.
pub fn check_metadata(given: &Metadata) -> Result<Metadata, Refusal> {
    require(given.len() <= METADATA_NAMES, "metadata", format_args!("has more than {METADATA_NAMES} names"))?;
    let size_bytes: usize = given.iter().map(|(name, value)| name.len() + value.len()).sum();
    require(size_bytes <= METADATA_BYTES, "metadata", "has more than 1 KiB of names and values")?;
    let mut checked = Metadata::new();
    for (name, value) in given {
        let is_plain = !name.trim().is_empty() && !name.contains(|c: char| c == ':' || c.is_control());
        require(
            is_plain,
            "metadata",
            format_args!("the name {name:?} must be some text on one line, without a colon"),
        )?;
        let is_new = checked.insert(name.trim().into(), value.clone()).is_none();
        require(is_new, "metadata", format_args!("has the name {:?} twice", name.trim()))?;
    }
    Ok(checked)
}

/// What the stores index in place of a name and its value. It is stored, and so never changes.
pub fn metadata_hash(name: &str, value: &str) -> i64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(value.as_bytes(), xxhash_rust::xxh3::xxh3_64(name.as_bytes())).cast_signed()
}

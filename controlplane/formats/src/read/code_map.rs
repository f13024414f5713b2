//! Tells a JSON object that maps codes to targets, like `{"menu": "https://…"}`, from one that is a single link.

use serde_json::Value;

use super::columns::Columns;
use crate::options::ImportOptions;
use crate::row::Field;
use crate::row::paths::begins_with_host;

/// An object with this many members is judged by them, so that a map of any size can be read as a stream.
pub const DECIDING_MEMBERS: usize = 200;

/// The keys of the links to an API's other pages.
const PAGING: [&str; 6] = ["self", "first", "last", "prev", "previous", "next"];

pub struct Member {
    pub line: u64,
    pub key: String,
    pub value: Value,
}

pub fn is_paging(members: &[Member]) -> bool {
    members.iter().all(|member| PAGING.contains(&member.key.as_str()))
}

/// Codes such as `link` and `source` are also names of fields, so it is the values that show which kind an object is.
pub fn is_code_map(members: &[Member], options: &ImportOptions) -> bool {
    let leads_somewhere = |value: &Value| match value {
        Value::String(text) => text.contains("://") || begins_with_host(text) && !text.contains(' '),
        Value::Object(link) => Columns::new(link.keys().map(String::as_str), options).has(Field::Url),
        _ => false,
    };
    let columns = Columns::new(members.iter().map(|member| member.key.as_str()), options);
    let (mut targets, mut has_stray_target, mut names_itself) = (0, false, false);
    for (member, field) in members.iter().zip(columns.fields()) {
        let is_target = leads_somewhere(&member.value);
        targets += usize::from(is_target);
        match field {
            Some(Field::Code) => names_itself |= !member.value.as_str().is_some_and(|code| code.contains("://")),
            Some(Field::Short) => names_itself |= member.key.starts_with("short"),
            Some(Field::Url | Field::Domain | Field::Ios | Field::Android | Field::Desktop | Field::ExpiredUrl) => {}
            _ => has_stray_target |= is_target && member.value.as_str().is_none_or(|text| text.contains("://")),
        }
    }
    if columns.has(Field::Url) {
        2 * targets > members.len() && (has_stray_target && !names_itself || members.len() >= DECIDING_MEMBERS)
    } else {
        targets > 0 && 2 * targets >= members.len() && !names_itself || 2 * targets > members.len()
    }
}

//! How a domain has the pages for its visitors look and speak.

use std::collections::BTreeMap;

/// The name of each text that a domain can replace, with its English words.
pub const PAGE_TEXTS: [(&str, &str); 13] = [
    ("not_found_title", "Link not found"),
    ("not_found_text", "Check the address for typing mistakes. Capital letters may matter."),
    ("expired_title", "This link is no longer available"),
    ("expired_text", "It has expired, or its owner has withdrawn it."),
    ("password_title", "This link needs a password"),
    ("password_text", "Whoever gave you the link has it."),
    ("password_wrong", "That is not the password. Please try again."),
    ("password_label", "Password"),
    ("password_button", "Open"),
    ("confirm_title", "Open this link?"),
    ("confirm_text", "It works only a limited number of times."),
    ("confirm_button", "Open"),
    ("report_link", "Report this link"),
];

#[derive(Clone, PartialEq, prost::Message)]
pub struct Pages {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    /// A PNG file, as a `data:` address.
    #[prost(string, optional, tag = "2")]
    pub logo: Option<String>,
    /// Like `#0a7d5c`.
    #[prost(string, optional, tag = "3")]
    pub color: Option<String>,
    /// For a visitor who accepts none of the languages. Without it they get English.
    #[prost(string, optional, tag = "4")]
    pub default_language: Option<String>,
    /// By language tag.
    #[prost(btree_map = "string, message", tag = "5")]
    pub languages: BTreeMap<String, Translation>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Translation {
    /// By their names in [`PAGE_TEXTS`].
    #[prost(btree_map = "string, string", tag = "1")]
    pub texts: BTreeMap<String, String>,
}

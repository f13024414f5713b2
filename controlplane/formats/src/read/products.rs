//! The products whose files can be told from others, and how their links behave where a file does not say.

use crate::options::ImportOptions;
use crate::row::{Field, Row};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Bitly,
    Dub,
    Shlink,
    Netlify,
    /// Next.js writes its redirects in the same way.
    Vercel,
    Firebase,
    Apache,
    Cloudflare,
    Golink,
}

impl Product {
    /// The products that are known by whole headings, in lower case and without spaces.
    pub fn of_names(names: &[String]) -> Option<Self> {
        let has_all = |wanted: &str| wanted.split(' ').all(|one| names.iter().any(|name| name == one));
        if has_all("short long created") {
            Some(Self::Golink)
        } else {
            let has_own = ["statuscode", "subpathmatching", "preservequerystring"].into_iter().any(has_all);
            (has_all("sourceurl targeturl") && has_own).then_some(Self::Cloudflare)
        }
    }

    /// `has` says whether a heading begins with this, in lower case and without spaces.
    pub fn of_headings(has: impl Fn(&str) -> bool) -> Option<Self> {
        let has_all = |names: &str| names.split(' ').all(&has);
        let has_any = |sets: &[&str]| sets.iter().any(|names| has_all(names));
        if has_any(&["custombitlink", "customlink", "customshortlink", "engagements", "bitlink"]) {
            Some(Self::Bitly)
        } else if has_any(&[
            "shortlink archived",
            "shortlink destinationurl createdat",
            "shortlink domain key url",
            "link updatedat archived url",
            "domain key url archived",
        ]) {
            Some(Self::Dub)
        } else if has_any(&["shortcode shorturl longurl", "createdat shorturl longurl tags visits"]) {
            Some(Self::Shlink)
        } else {
            None
        }
    }

    /// Whether it tries its redirects from the top, so that a pattern hides the paths that stand below it.
    pub fn takes_the_first_match(self) -> bool {
        matches!(self, Self::Netlify | Self::Vercel | Self::Firebase | Self::Apache)
    }

    /// Whether brackets and colons are always syntax in its paths.
    pub fn has_only_patterns(self) -> bool {
        matches!(self, Self::Vercel | Self::Firebase)
    }

    /// Writes its defaults into the row's empty cells. That way they also reach the file of rejects, which is
    /// not recognised as this product's when it is imported.
    pub fn complete(self, row: &mut Row, options: &ImportOptions) {
        let is_unsaid = row.get(Field::Permanent).is_none();
        let has_own_query = row.get(Field::Url).is_some_and(|url| url.contains('?'));
        if self == Self::Golink && row.get(Field::Url).is_some_and(|url| url.contains("{{")) {
            return row
                .set(Field::Fault, "url: is a template; a link can only append the rest of the path and the query");
        }
        let mut default = |field, text| {
            if row.get(field).is_none() {
                row.set(field, text);
            }
        };
        match self {
            Self::Bitly => return,
            Self::Cloudflare => return default(Field::RedirectStatus, "301"),
            // A target's own query takes the place of the visitor's.
            Self::Apache if has_own_query => return,
            Self::Golink => {
                default(Field::IgnoreCase, if options.ignore_case == Some(false) { "false" } else { "true" });
                default(Field::ForwardPath, "true");
            }
            Self::Dub => default(Field::IgnoreCase, if options.ignore_case == Some(false) { "false" } else { "true" }),
            Self::Vercel if is_unsaid => default(Field::RedirectStatus, "308"),
            Self::Netlify | Self::Firebase if is_unsaid => default(Field::RedirectStatus, "301"),
            _ => {}
        }
        default(Field::ForwardQuery, "true");
        if matches!(self, Self::Dub | Self::Shlink) && has_own_query {
            default(Field::ReplaceQuery, "true");
        }
    }

    /// Returns a warning about a file that lacks the product's own restrictions on a link. `has` says whether it has a column.
    pub fn warning(self, has: impl Fn(Field) -> bool) -> Option<&'static str> {
        match self {
            Self::Dub if !has(Field::Password) => Some(
                "Warning: this export of Dub lacks passwords, expiry and other limits, and targeting, so links that had \
                 them will be open to everyone. The JSON from Dub's API (GET /links) has them.",
            ),
            Self::Shlink if !has(Field::ExpiresAt) => Some(
                "Warning: this export of Shlink lacks start and expiry dates, visit limits and rules, so links that had \
                 them will be open to everyone. `carom import --shlink URL` fetches them.",
            ),
            _ => None,
        }
    }
}

//! What the headings of a table, or the keys of an object, stand for.

use carom_link::trim_pasted;
use unicode_normalization::UnicodeNormalization;

use super::products::Product;
use crate::events::ImportError;
use crate::options::ImportOptions;
use crate::row::{Field, Row, paths, values};
use crate::spreadsheet;

/// Other names for each field, as [`plain`] spells them. A field's own name is preferred, and then the earliest of these.
const NAMES: [(Field, &str); 23] = [
    (
        Field::Code,
        "shortcode keyword slashtag alias slug key backhalf customcode shortpath source sourceurl from path short oldurl oldpath old",
    ),
    (
        Field::Url,
        "longurl destinationurl destination target targeturl originalurl longlink originallink fullurl redirecturl redirectto to long newurl new",
    ),
    (Field::Short, "shortlink shortenedurl shortenedlink bitlink bitlylink"),
    (Field::Custom, "customlinks custombitlink custombitlinks customshortlink"),
    (Field::Domain, "host shortdomain"),
    (Field::Title, "name description"),
    (Field::Tags, "tag labels"),
    (Field::CreatedAt, "datecreated created createddate creationdate createdon timestamp date"),
    (Field::Clicks, "totalclicks hits visitcount visitscount clickcount engagements totalengagements"),
    (Field::Revoked, "deleted isdeleted disabled isdisabled"),
    (Field::DisabledAt, "deletedat revokedat deactivatedat"),
    (Field::Enabled, "isenabled active isactive"),
    (Field::ExpiredUrl, "expirationurl expiryurl"),
    (Field::CardImageUrl, "cardimage"),
    (Field::StartsAt, "validsince validfrom startdate"),
    (Field::ExpiresAt, "validuntil expirein enddate"),
    (Field::RedirectStatus, "statuscode redirecttype redirectcode httpstatus httpcode"),
    (Field::ForwardQuery, "forwardparameters preservequerystring preservequeryparams"),
    (Field::ForwardPath, "subpathmatching"),
    (Field::Ios, "iosurl iphoneurl"),
    (Field::Android, "androidurl"),
    (Field::Password, "password secretkey"),
    (Field::MaxVisits, "maxclicks clicklimit clickslimit visitlimit maxuses expireatviews"),
];

/// Headings that mean the target if no other column does, and otherwise the short link.
const EITHER: [&str; 3] = ["url", "link", "address"];

/// Conditions, and ways of matching or answering, that no link has. A row that sets one must not pass for a plain link.
const UNSUPPORTED: &str = "has missing conditions regex isregex rewrite cloak cloaking cloaked deeplinks spliturl \
    includesubdomains";

pub struct Columns {
    fields: Vec<Option<Field>>,
    pub unused: Vec<String>,
    pub product: Option<Product>,
    /// The place and the heading of each column in [`UNSUPPORTED`].
    unsupported: Vec<(usize, String)>,
    /// The place and the name of each column with a heading like `metadata.order`.
    metadata: Vec<(usize, String)>,
    /// A column called `type`, which is the status in the rows where it is a number.
    maybe_status: Option<usize>,
    /// The file's codes are old addresses, which may begin with a host.
    has_addresses: bool,
    /// The file's codes are paths, whose final slash means nothing.
    has_paths: bool,
    /// Carom has written the file, as an export or as rejects, so its cells are guarded against formulas.
    is_guarded: bool,
    repeated_heading: Option<String>,
}

/// Returns only the letters and digits before any bracket, in lower case.
fn plain(heading: &str) -> String {
    heading.nfkc().take_while(|&c| c != '(').filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `order` for the heading `metadata.order` or `Metadata: order`.
fn metadata_name(heading: &str) -> Option<&str> {
    let (start, name) = heading.split_once(['.', ':'])?;
    Some(name.trim()).filter(|name| plain(start) == "metadata" && !name.is_empty())
}

impl Columns {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>, options: &ImportOptions) -> Self {
        let (headings, names): (Vec<_>, Vec<_>) = headings
            .into_iter()
            .map(|heading| {
                (heading.trim(), metadata_name(heading).map_or_else(|| plain(heading), |_| "metadata.".into()))
            })
            .unzip();
        let metadata: Vec<_> =
            (0..).zip(&headings).filter_map(|(at, heading)| Some((at, metadata_name(heading)?.to_owned()))).collect();
        let (mut fields, mut repeated_heading) = (vec![None; names.len()], None);
        let mut assign = |field: Field, is_it: &dyn Fn(&str) -> bool| {
            let mut free = (0..names.len()).filter(|&at| fields[at].is_none() && is_it(&names[at]));
            if let (Some(at), second, false) = (free.next(), free.next(), fields.contains(&Some(field))) {
                fields[at] = Some(field);
                repeated_heading = repeated_heading.take().or(second
                    .filter(|&second| headings[second].eq_ignore_ascii_case(headings[at]))
                    .map(|_| names[at].clone()));
            }
        };
        for (field, heading) in options.named_columns().flatten() {
            assign(field, &|name| name == plain(heading));
        }
        // WordPress's Redirection and its kin write the status as `code`, after the old and the new address.
        if matches!(&names[..], [source, target, ..] if source == "source" && (target == "target" || target == "destination"))
        {
            assign(Field::RedirectStatus, &|name| name == "code");
        }
        for &field in
            Field::ALL.iter().filter(|field| !matches!(field, Field::Url | Field::Visits | Field::Fault | Field::Raw))
        {
            assign(field, &|name| name.bytes().eq(field.name().bytes().filter(|&byte| byte != b'_')));
        }
        for (field, others) in NAMES {
            others.split(' ').for_each(|other| assign(field, &|name| name == other));
        }
        EITHER.into_iter().for_each(|either| assign(Field::Url, &|name| name == either));
        assign(Field::Code, &|name| name == "address");
        EITHER.into_iter().for_each(|either| assign(Field::Short, &|name| name == either));
        assign(Field::Clicks, &|name| name.starts_with("engagements") || name == "visits");
        assign(Field::Visits, &|name| name == "visits");
        // Passing these over because of their heading would leave a link open, or alive for ever.
        assign(Field::ExpiresAt, &|name| name.starts_with("expir") && !name.ends_with("url"));
        assign(Field::Password, &|name| name.contains("password"));

        let has = |wanted: &str| names.iter().any(|name| name.starts_with(wanted));
        let code_name = fields.iter().position(|field| *field == Some(Field::Code)).map(|at| names[at].as_str());
        let has_addresses = matches!(code_name, Some("source" | "sourceurl" | "from" | "oldurl" | "old"));
        let maybe_status = (0..names.len()).find(|&at| fields[at].is_none() && names[at] == "type" && has_addresses);
        let (unsupported, unused): (Vec<_>, Vec<_>) = (0..names.len())
            .filter(|&at| fields[at].is_none() && !headings[at].is_empty() && Some(at) != maybe_status)
            .filter(|&at| metadata_name(headings[at]).is_none())
            .partition(|&at| UNSUPPORTED.split(' ').any(|name| name == names[at]));
        Self {
            unused: unused.into_iter().map(|at| headings[at].to_owned()).collect(),
            unsupported: unsupported.into_iter().map(|at| (at, headings[at].to_owned())).collect(),
            metadata,
            maybe_status,
            has_addresses,
            product: Product::of_names(&names).or_else(|| Product::of_headings(has)),
            is_guarded: has("importedclicks") || has("line") && has("cause"),
            has_paths: has("source") && has("target"),
            fields,
            repeated_heading,
        }
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> &[Option<Field>] {
        &self.fields
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&Some(field))
    }

    /// How many headings are known, which shows how likely this line is to be the header. Zero if none is the target.
    pub fn score(&self) -> usize {
        if self.has(Field::Url) { self.fields.iter().flatten().count() } else { 0 }
    }

    pub fn check(&self, options: &ImportOptions) -> Result<(), ImportError> {
        if let Some(name) = &self.repeated_heading {
            Err(ImportError::Unreadable(format!("the header has the column '{name}' twice")))
        } else if self.has(Field::Code)
            || self.has(Field::Short)
            || self.unused.is_empty()
            || self.unsupported.iter().any(|column| column.1 == "regex")
            || self.is_guarded
            || options.new_codes
        {
            Ok(())
        } else {
            Err(ImportError::Unreadable(format!(
                "no column is known to hold the codes; if one of {:?} does, name it like --column 'code={}', and otherwise give --new-codes",
                self.unused, self.unused[0]
            )))
        }
    }

    pub fn row<'a>(&self, line: u64, cells: impl IntoIterator<Item = &'a str>, is_table: bool) -> Row {
        let (mut row, mut cells, is_own_export) = (Row::new(line), cells.into_iter(), self.has(Field::ImportedClicks));
        let mut metadata = serde_json::Map::new();
        for (at, field) in self.fields.iter().enumerate() {
            let cell = cells.next().unwrap_or_default();
            match (field, trim_pasted(cell)) {
                (None, text) if self.maybe_status == Some(at) && text.len() == 3 && text.parse::<u16>().is_ok() => {
                    row.set(Field::RedirectStatus, text)
                }
                (None, text) if let Some((_, name)) = self.metadata.iter().find(|column| column.0 == at) => {
                    metadata.insert(name.clone(), Some(text).filter(|text| !text.is_empty()).into());
                }
                (None, text) => {
                    let column = self.unsupported.iter().find(|column| column.0 == at && values::is_set(text));
                    column.into_iter().for_each(|(_, heading)| row.set(Field::Unsupported, heading));
                }
                (Some(Field::Code), _) if is_own_export && !is_table => row.set(Field::Code, cell),
                (Some(Field::Code), address)
                    if self.has_addresses && address.contains('/') && paths::begins_with_host(address) =>
                {
                    row.set(Field::Code, &format!("https://{address}"))
                }
                (Some(Field::Code), path) if self.has_paths && path != "/" && !path.contains('?') => {
                    row.set(Field::Code, path.trim_end_matches('/'))
                }
                // Database tools write an empty cell like this. A code may really be that word.
                (Some(field), "NULL" | "\\N") if *field != Field::Code && !is_own_export => row.set(*field, ""),
                (Some(field), text)
                    if is_table && text.contains('\'') && (self.is_guarded || text.starts_with('\'')) =>
                {
                    row.set(*field, &spreadsheet::without_guards(text))
                }
                (Some(field), text) => row.set(*field, text),
            }
        }
        if !self.metadata.is_empty() {
            row.set(Field::MetadataColumns, &serde_json::Value::from(metadata).to_string());
        }
        row
    }
}

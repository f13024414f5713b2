//! One row of any format: its cells as text, under the names that Carom has for them. The modules beneath this one
//! read the text of one cell.

pub mod dates;
pub(crate) mod paths;
pub(crate) mod values;

use carom_link::varint;

macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Field { $($(#[$doc])* $field,)* }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$field,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$field => $name,)* }
            }
        }
    };
}

fields! {
    Code "code",
    Url "url",
    Domain "domain",
    /// The whole short address.
    Short "short_url",
    /// Further short addresses that Bitly has for the same link.
    Custom "custom_link",
    Title "title",
    Tags "tags",
    CreatedAt "created_at",
    Clicks "clicks",
    Status "status",
    Revoked "revoked",
    /// With this field and the next two, other shorteners say that a link is switched off.
    DisabledAt "disabled_at",
    Enabled "enabled",
    Banned "banned",
    BlockReason "block_reason",
    Owner "owner",
    IgnoreCase "ignore_case",
    CaseSensitive "case_sensitive",
    StartsAt "starts_at",
    ExpiresAt "expires_at",
    Ttl "ttl_seconds",
    RedirectStatus "redirect_status",
    Permanent "permanent",
    CacheSeconds "cache_seconds",
    ForwardQuery "forward_query",
    ForwardPath "forward_path",
    /// If it is false, Cloudflare takes the paths beneath a link and does not pass them on.
    KeepsSuffix "preserve_path_suffix",
    Strict "strict",
    Pinned "pinned",
    Rules "rules",
    Split "split",
    /// With this field and the next five, other shorteners write rules.
    Ios "ios",
    Android "android",
    Desktop "desktop",
    Geo "geo",
    ShlinkRules "redirect_rules",
    HasRules "has_redirect_rules",
    /// Where the link leads once it has expired.
    ExpiredUrl "expired_url",
    /// A JSON object, as are the next two.
    Metadata "metadata",
    /// What the columns like `metadata.order` have, with null for an empty cell.
    MetadataColumns "metadata_columns",
    Card "card",
    CardTitle "card_title",
    CardDescription "card_description",
    CardImageUrl "card_image_url",
    ReplaceQuery "replace_query",
    ConfirmVisit "confirm_visit",
    /// Dub's split, which ends at a set time.
    TestVariants "test_variants",
    TestCompletedAt "test_completed_at",
    /// The heading of a setting that changes what the link does, and that Carom lacks.
    Unsupported "unsupported",
    Password "has_password",
    PasswordHash "password_hash",
    MaxVisits "max_visits",
    Visits "visits",
    /// Only Carom's own exports have it.
    ImportedClicks "imported_clicks",
    /// Why the row must be rejected, if that is known before it is converted.
    Fault "fault",
    /// The text of a row that could not be cut into cells.
    Raw "raw",
}

#[derive(Clone)]
pub struct Row {
    pub line: u64,
    text: String,
    /// A bit for each field that it has.
    present: u64,
    /// For each field, where its cell starts and ends in `text`.
    spans: [(u32, u32); Field::ALL.len()],
}

impl Row {
    pub fn new(line: u64) -> Self {
        Self { line, text: String::with_capacity(256), present: 0, spans: [(0, 0); _] }
    }

    /// Returns a row that could not be cut into cells.
    pub fn faulty(line: u64, cause: &str, raw: &str) -> Self {
        Self::new(line).with(Field::Fault, cause).with(Field::Raw, raw)
    }

    pub fn with(mut self, field: Field, text: &str) -> Self {
        self.set(field, text);
        self
    }

    pub fn set(&mut self, field: Field, text: &str) {
        self.spans[field as usize] = (self.text.len() as u32, (self.text.len() + text.len()) as u32);
        self.present |= 1 << field as u8;
        self.text.push_str(text);
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }

    pub fn remove(&mut self, field: Field) {
        self.present &= !(1 << field as u8);
    }

    /// Whether the file has this column, even if the cell is empty.
    pub fn has(&self, field: Field) -> bool {
        self.present >> field as u8 & 1 == 1
    }

    /// Returns `None` if the column is missing or the cell is empty.
    pub fn get(&self, field: Field) -> Option<&str> {
        let (start, end) = self.spans[field as usize];
        (self.has(field) && start < end).then(|| &self.text[start as usize..end as usize])
    }

    pub fn cells(&self) -> impl Iterator<Item = (Field, &str)> {
        Field::ALL.iter().filter(|&&field| self.has(field)).map(|&field| (field, self.get(field).unwrap_or_default()))
    }

    /// Appends the row in a compact form, for a temporary file.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        varint::write(out, self.line);
        for (field, text) in self.cells() {
            out.push(field as u8);
            varint::write_bytes(out, text.as_bytes());
        }
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut row = Self::new(varint::read(&mut bytes)?);
        while let Some(&field) = bytes.split_off_first() {
            row.set(*Field::ALL.get(usize::from(field))?, str::from_utf8(varint::read_bytes(&mut bytes)?).ok()?);
        }
        Some(row)
    }
}

//! A domain's name, logo, colour and texts for its visitors' pages, and the checks on them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use carom_wire::{PAGE_TEXTS, Pages, Translation};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits::{LABEL_CHARS, LOGO_BYTES, LOGO_PIXELS, PAGE_LANGUAGES, PAGE_TEXT_CHARS};
use crate::refusal::{Refusal, check_text, present, require};

const LOGO_START: &str = "data:image/png;base64,";

#[derive(Clone, Copy, PartialEq)]
pub struct Color(pub [u8; 3]);

impl Color {
    pub const BLACK: Self = Self([0; 3]);
    pub const WHITE: Self = Self([255; 3]);

    pub fn parse(field: &str, text: &str) -> Result<Self, Refusal> {
        let digits: Option<Vec<_>> =
            text.trim().trim_start_matches('#').chars().map(|c| Some(c.to_digit(16)? as u8)).collect();
        match digits.as_deref() {
            Some(&[r, g, b]) => Ok(Self([r, g, b].map(|digit| digit * 17))),
            Some(&[r, r2, g, g2, b, b2]) => Ok(Self([r << 4 | r2, g << 4 | g2, b << 4 | b2])),
            _ => Err(Refusal::invalid(field, "must be a colour like #0a7d5c")),
        }
    }

    /// The relative luminance of sRGB, from 0 for black to 1 for white.
    pub fn luminance(self) -> f64 {
        let linear = |share: f64| if share <= 0.04045 { share / 12.92 } else { ((share + 0.055) / 1.055).powf(2.4) };
        self.0
            .iter()
            .zip([0.2126, 0.7152, 0.0722])
            .map(|(&part, weight)| weight * linear(f64::from(part) / 255.0))
            .sum()
    }
}

impl fmt::Display for Color {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:02x}{:02x}{:02x}", self.0[0], self.0[1], self.0[2])
    }
}

/// A decoded logo.
pub struct Logo {
    pub width: u32,
    pub height: u32,
    /// Red, green, blue and opacity, row by row.
    pub pixels: Vec<[u8; 4]>,
}

impl Logo {
    /// Only PNG is taken, because it can hold no script.
    pub fn decode(address: &str) -> Result<Self, Refusal> {
        let refuse = |cause: &str| Refusal::invalid("pages.logo", cause);
        let file = address.strip_prefix(LOGO_START).and_then(|encoded| STANDARD.decode(encoded).ok());
        let file = file.ok_or_else(|| refuse(&format!("must be a PNG file, written as {LOGO_START}...")))?;
        require(file.len() <= LOGO_BYTES, "pages.logo", format_args!("is larger than {} KiB", LOGO_BYTES >> 10))?;
        let unreadable = |_| refuse("is no PNG file, or is damaged");
        let mut decoder = png::Decoder::new(Cursor::new(file));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info().map_err(unreadable)?;
        let (width, height) = reader.info().size();
        require(
            width.max(height) <= LOGO_PIXELS,
            "pages.logo",
            format_args!("is wider or higher than {LOGO_PIXELS} pixels"),
        )?;
        let mut samples = vec![0; reader.output_buffer_size().unwrap_or(0)];
        let frame = reader.next_frame(&mut samples).map_err(unreadable)?;
        let pixel = |samples: &[u8]| match *samples {
            [grey] => [grey, grey, grey, 255],
            [grey, opacity] => [grey, grey, grey, opacity],
            [red, green, blue] => [red, green, blue, 255],
            _ => samples.try_into().unwrap_or_default(),
        };
        let pixels = samples[..frame.buffer_size()].chunks(frame.color_type.samples()).map(pixel).collect();
        Ok(Self { width: frame.width, height: frame.height, pixels })
    }
}

/// By language tag, and then by the text's name.
pub type Texts = BTreeMap<String, BTreeMap<String, Option<String>>>;

/// How the pages for a password, an expired link and an unknown code look. In an edit, a field that is left out stays as it is.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
#[schema(as = Pages)]
pub struct PagesView {
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub name: Option<Option<String>>,
    /// A PNG file of up to 32 KiB, as `data:image/png;base64,...`.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub logo: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>, example = "#0a7d5c")]
    pub color: Option<Option<String>>,
    /// For a visitor who accepts none of the languages. Without it they get English.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub default_language: Option<Option<String>>,
    /// For each language tag, any of `not_found_title`, `not_found_text`, `expired_title`, `expired_text`, `password_title`,
    /// `password_text`, `password_wrong`, `password_label`, `password_button`, `confirm_title`, `confirm_text`,
    /// `confirm_button` and `report_link`. It replaces all languages.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<BTreeMap<String, BTreeMap<String, String>>>)]
    pub texts: Option<Option<Texts>>,
}

impl From<Pages> for PagesView {
    fn from(Pages { name, logo, color, default_language, languages }: Pages) -> Self {
        let texts = |own: Translation| own.texts.into_iter().map(|(name, text)| (name, Some(text))).collect();
        let texts = Some(Some(languages.into_iter().map(|(tag, own)| (tag, texts(own))).collect()));
        Self { name: Some(name), logo: Some(logo), color: Some(color), default_language: Some(default_language), texts }
    }
}

impl PagesView {
    /// Returns the pages with these changes. `None` if nothing is left of them.
    pub fn applied_to(self, mut pages: Pages) -> Result<Option<Pages>, Refusal> {
        type Check = fn(&str) -> Result<String, Refusal>;
        let fields: [(_, _, Check); 4] = [
            (self.name, &mut pages.name, |name| check_text("pages.name", name, LABEL_CHARS)),
            (self.logo, &mut pages.logo, |logo| Logo::decode(logo).map(|_| logo.into())),
            (self.color, &mut pages.color, |color| Color::parse("pages.color", color).map(|color| color.to_string())),
            (self.default_language, &mut pages.default_language, |tag| check_language("pages.default_language", tag)),
        ];
        for (given, kept, check) in fields {
            if let Some(given) = given {
                *kept = given.as_deref().filter(|text| !text.trim().is_empty()).map(check).transpose()?;
            }
        }
        if let Some(texts) = self.texts {
            pages.languages = check_texts(texts.unwrap_or_default())?;
        }
        let has_texts = |tag: &String| tag == "en" || pages.languages.contains_key(tag);
        require(pages.default_language.as_ref().is_none_or(has_texts), "pages.default_language", "has no texts")?;
        Ok((pages != Pages::default()).then_some(pages))
    }
}

fn check_texts(given: Texts) -> Result<BTreeMap<String, Translation>, Refusal> {
    require(given.len() <= PAGE_LANGUAGES, "pages.texts", format_args!("has more than {PAGE_LANGUAGES} languages"))?;
    let mut languages = BTreeMap::<_, Translation>::new();
    for (tag, texts) in given {
        let own = languages.entry(check_language("pages.texts", &tag)?).or_default();
        for (name, text) in texts {
            let (field, names) = (format!("pages.texts.{tag}.{name}"), PAGE_TEXTS.map(|known| known.0));
            require(names.contains(&&name[..]), &field, format_args!("is none of {}", names.join(", ")))?;
            if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
                own.texts.insert(name, check_text(&field, &text, PAGE_TEXT_CHARS)?);
            }
        }
    }
    Ok(languages)
}

/// Returns the tag as it is usually written: `pt-BR` for `PT_br`.
fn check_language(field: &str, tag: &str) -> Result<String, Refusal> {
    let parts: Vec<_> = tag.trim().split(['-', '_']).collect();
    let is_part = |part: &&str| (2..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_tag = parts.len() <= 4 && parts[0].len() <= 3 && parts.iter().all(is_part);
    require(is_tag, field, format_args!("{tag:.40?} is no language tag like de or pt-BR"))?;
    let spelled = |(place, part): (usize, &&str)| match part.len() {
        2 if place > 0 => part.to_ascii_uppercase(),
        4 => part[..1].to_ascii_uppercase() + &part[1..].to_ascii_lowercase(),
        _ => part.to_ascii_lowercase(),
    };
    Ok(parts.iter().enumerate().map(spelled).collect::<Vec<_>>().join("-"))
}

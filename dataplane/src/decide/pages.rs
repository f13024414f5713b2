//! The pages that a visitor sees in place of a redirect. They load nothing and run nothing.

use std::io::Write;
use std::sync::OnceLock;

use carom_link::Key;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::brand::{Brand, Escaped};

macro_rules! page_head {
    () => {
        concat!(
            "<meta charset=utf-8><meta name=viewport content=\"width=device-width\"><meta name=robots content=noindex>",
            "<style>:root{color-scheme:light dark}body{font:1.1rem/1.5 system-ui,sans-serif;max-width:34rem;",
            "margin:20vh auto;padding:0 1.5rem;overflow-wrap:anywhere}",
            "input,textarea,button{font:inherit;padding:.4rem .7rem}textarea{width:100%;box-sizing:border-box}</style>"
        )
    };
}

macro_rules! page_start {
    ($title:literal) => {
        concat!("<!doctype html><html lang=en>", page_head!(), "<title>", $title, "</title><h1>", $title, "</h1>")
    };
}

macro_rules! page {
    ($title:literal, $text:literal) => {
        concat!(page_start!($title), "<p>", $text, "</p>\n")
    };
}

/// The `Content-Security-Policy` of every page.
pub const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; img-src data:";

/// A reply that is the same for every link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    PasswordForm,
    /// Has a button that spends a limited visit, which a mail scanner does not press.
    Confirmation,
    /// Shown to a prefetch or a chat app's preview, where a redirect would spend one of the link's limited visits.
    Withheld,
    NoPreview,
    ReportForm,
    Reported,
    WrongPassword,
    TooManyAttempts,
    Expired,
    Blocked,
    /// Google's terms require this page to avoid claiming certainty, and to have links to more information, an
    /// attribution and a disclaimer.
    SafeBrowsingWarning,
    NotFound,
    MethodNotAllowed,
    Gone,
    Misdirected,
    TooManyMisses,
    FieldsTooLong,
    Unavailable,
}

impl Page {
    #[inline]
    pub fn status(self) -> u16 {
        match self {
            Self::PasswordForm
            | Self::Confirmation
            | Self::Withheld
            | Self::NoPreview
            | Self::ReportForm
            | Self::Reported => 200,
            Self::Blocked | Self::SafeBrowsingWarning | Self::WrongPassword => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::Gone | Self::Expired => 410,
            Self::Misdirected => 421,
            Self::TooManyMisses | Self::TooManyAttempts => 429,
            Self::FieldsTooLong => 431,
            Self::Unavailable => 503,
        }
    }

    /// Returns the header that this page has in addition to those of every page.
    pub fn extra_field(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::MethodNotAllowed => Some(("Allow", "GET, HEAD")),
            Self::TooManyMisses | Self::Unavailable => Some(("Retry-After", "1")),
            Self::TooManyAttempts => Some(("Retry-After", "60")),
            _ => None,
        }
    }

    pub fn html(self) -> &'static str {
        match self {
            Self::PasswordForm
            | Self::WrongPassword
            | Self::Confirmation
            | Self::NotFound
            | Self::Gone
            | Self::Expired => {
                static PLAIN: [OnceLock<String>; Page::Unavailable as usize] = [const { OnceLock::new() }; _];
                PLAIN[self as usize].get_or_init(|| {
                    let mut text = Vec::new();
                    write_branded(&mut text, self, &Brand::default());
                    String::from_utf8_lossy(&text).into()
                })
            }
            // A browser may show the page that it has prefetched, so the page links to itself.
            Self::Withheld => {
                page!("This link has no preview", "<a href=\"\" rel=nofollow>Open it</a> to see where it leads.")
            }
            Self::NoPreview => page!("This link has no preview", "Open it to see where it leads."),
            Self::ReportForm => concat!(
                page_start!("Report this link"),
                "<form method=post><p><label>What is wrong with it?<textarea name=reason rows=4 maxlength=500 required></textarea></label></p>",
                "<button>Send</button>"
            ),
            Self::Reported => page!("Thank you", "The operator of this service will see your report."),
            Self::TooManyAttempts => page!("Too many attempts", "Please wait a minute, and try again."),
            Self::Blocked => page!(
                "This link is blocked",
                "The operator of this service has blocked it, because the page that it led to may be harmful."
            ),
            Self::SafeBrowsingWarning => concat!(
                page_start!("This link is blocked"),
                "<p>The page that it leads to is suspected of <a href=\"https://www.antiphishing.org/\">phishing</a>, or may spread ",
                "<a href=\"https://developers.google.com/search/docs/monitor-debug/security/malware\">malware</a> or ",
                "<a href=\"https://www.google.com/about/unwanted-software-policy.html\">unwanted software</a>.</p>",
                "<p><a href=\"https://developers.google.com/safe-browsing/v4/advisory\">Advisory provided by Google</a></p>",
                "<p><small>Google cannot guarantee that its information is complete and free of errors: some unsafe sites are ",
                "missed, and some safe sites are listed by mistake.</small></p>\n"
            ),
            Self::MethodNotAllowed => page!("Method not allowed", "Open this link with GET or HEAD."),
            Self::Misdirected => page!("Wrong connection", "This host needs a connection of its own."),
            Self::FieldsTooLong => {
                page!("Request too long", "Its header fields are longer than 16 KiB. Clear this site's cookies.")
            }
            Self::TooManyMisses => page!("Too many requests", "Please wait a moment, and try again."),
            Self::Unavailable => page!("Please try again", "This link cannot be looked up at the moment."),
        }
    }
}

/// Replaces `text` with the page, in the domain's own look and words if it is one of those that can have them.
pub fn write_branded(text: &mut Vec<u8>, page: Page, brand: &Brand<'_>) {
    text.clear();
    let [title, message] = match page {
        Page::NotFound => ["not_found_title", "not_found_text"],
        Page::Gone | Page::Expired => ["expired_title", "expired_text"],
        Page::PasswordForm => ["password_title", "password_text"],
        Page::WrongPassword => ["password_title", "password_wrong"],
        Page::Confirmation => ["confirm_title", "confirm_text"],
        _ => return text.extend_from_slice(page.html().as_bytes()),
    };
    let (title, message, language) = (brand.text(title), brand.text(message), Escaped(brand.language.as_bytes()));
    let _ = write!(text, "<!doctype html><html lang={language}>{}<title>{title}</title>", page_head!());
    brand.write_header(text);
    let role = if page == Page::WrongPassword { " role=alert" } else { "" };
    let _ = writeln!(text, "<h1 dir=auto>{title}</h1><p dir=auto{role}>{message}</p>");
    let _ = match page {
        Page::Confirmation => write!(text, "<form method=post><button>{}</button>", brand.text("confirm_button")),
        Page::PasswordForm | Page::WrongPassword => write!(
            text,
            "<form method=post><input type=password name=password aria-label=\"{}\" required autofocus maxlength=256> \
             <button>{}</button>",
            brand.text("password_label"),
            brand.text("password_button")
        ),
        _ => Ok(()),
    };
}

/// The link that a page offers to report.
#[derive(Clone, Copy)]
pub struct Reported<'a> {
    pub key: Key<'a>,
    /// Of its domain.
    pub base_path: &'a str,
}

/// Writes a page about a link, with the way to report that link.
///
/// A form ends with a random token. A double click or a reload sends it twice, and the token shows that both are one.
pub fn write_page_of_link(text: &mut Vec<u8>, page: Page, link: Reported<'_>, brand: &Brand<'_>) {
    write_branded(text, page, brand);
    if matches!(page, Page::PasswordForm | Page::WrongPassword | Page::Confirmation | Page::ReportForm) {
        let _ = write!(text, "<input type=HIDDEN name=visit value={:x}></form>", fastrand::u64(1..));
    }
    if page != Page::ReportForm {
        write_report_link(text, link, brand);
    }
}

fn write_report_link(text: &mut Vec<u8>, Reported { key, base_path }: Reported<'_>, brand: &Brand<'_>) {
    let (code, words) = (key.parts().map_or("", |(_, code, _)| code), brand.text("report_link"));
    let (code, base) = (utf8_percent_encode(code, NON_ALPHANUMERIC), Escaped(base_path.as_bytes()));
    let _ = writeln!(text, "<p><small><a href=\"{base}/.well-known/report?{code}\">{words}</a></small></p>");
}

/// Replaces the target in `text` with a page that shows it.
pub fn turn_into_preview(text: &mut Vec<u8>, link: Reported<'_>) {
    let target = text.clone();
    text.clear();
    text.extend_from_slice(page_start!("This link leads to").as_bytes());
    let _ = write!(text, "<p><a rel=\"nofollow noreferrer\" href=\"{0}\">{0}</a></p>", Escaped(&target));
    write_report_link(text, link, &Brand::default());
}

/// Replaces the target in `text` with a page from which a chat draws the link's card. The card names the target's host, so
/// that it cannot pass one site off as another.
pub fn turn_into_card(text: &mut Vec<u8>, link: Reported<'_>, [title, description, image_url]: [&[u8]; 3]) {
    let target = text.clone();
    text.clear();
    let address = url::Url::parse(&String::from_utf8_lossy(&target)).ok();
    let host = address.as_ref().map_or("", |address| address.host_str().unwrap_or(address.scheme())).as_bytes();
    let title = if title.is_empty() { host } else { title };
    let _ = write!(text, "<!doctype html><html>{}<title>{}</title>", page_head!(), Escaped(title));
    for (name, value) in [("title", title), ("description", description), ("image", image_url), ("site_name", host)] {
        if !value.is_empty() {
            let _ = write!(text, "<meta property=\"og:{name}\" content=\"{}\">", Escaped(value));
        }
    }
    let size = if image_url.is_empty() { "summary" } else { "summary_large_image" };
    let _ = write!(
        text,
        "<meta property=\"og:type\" content=\"website\"><meta name=\"twitter:card\" content=\"{size}\">\
         <h1>{}</h1><p>{}</p><p>This link leads to <a rel=\"nofollow noreferrer\" href=\"{}\">{}</a>.</p>",
        Escaped(title),
        Escaped(description),
        Escaped(&target),
        Escaped(host)
    );
    write_report_link(text, link, &Brand::default());
}

//! The pages that a visitor sees in place of a redirect. They load nothing and run nothing.

use carom_link::Key;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

macro_rules! page_start {
    ($title:literal) => {
        concat!(
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">",
            "<meta name=robots content=noindex><title>",
            $title,
            "</title><style>:root{color-scheme:light dark}body{font:1.1rem/1.5 system-ui,sans-serif;max-width:34rem;",
            "margin:20vh auto;padding:0 1.5rem;overflow-wrap:anywhere}",
"input,textarea,button{font:inherit;padding:.4rem .7rem}textarea{width:100%;box-sizing:border-box}</style><h1>",
            $title,
            "</h1>"
        )
    };
}

macro_rules! page {
    ($title:literal, $text:literal) => {
        concat!(page_start!($title), "<p>", $text, "</p>\n")
    };
}

macro_rules! password_form {
    ($text:literal) => {
        concat!(
            page_start!("This link needs a password"),
            "<p>",
            $text,
            "</p><form method=post><input type=password name=password aria-label=Password required autofocus ",
            "maxlength=256> <button>Open</button>"
        )
    };
}

/// The `Content-Security-Policy` of every page.
pub const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

/// A reply that is the same for every link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    PasswordForm,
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
            Self::PasswordForm | Self::Withheld | Self::NoPreview | Self::ReportForm | Self::Reported => 200,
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
            Self::PasswordForm => password_form!("Whoever gave you the link has it."),
            Self::WrongPassword => password_form!("<b role=alert>That is not the password.</b> Please try again."),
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
            Self::NotFound => {
                page!("Link not found", "Check the address for typing mistakes. Capital letters may matter.")
            }
            Self::MethodNotAllowed => page!("Method not allowed", "Open this link with GET or HEAD."),
            Self::Gone | Self::Expired => {
                page!("This link is no longer available", "It has expired, or its owner has withdrawn it.")
            }
            Self::Misdirected => page!("Wrong connection", "This host needs a connection of its own."),
            Self::FieldsTooLong => {
                page!("Request too long", "Its header fields are longer than 16 KiB. Clear this site's cookies.")
            }
            Self::TooManyMisses => page!("Too many requests", "Please wait a moment, and try again."),
            Self::Unavailable => page!("Please try again", "This link cannot be looked up at the moment."),
        }
    }
}

/// Writes a page about a link, with the way to report that link.
///
/// A form ends with a random token. A double click or a reload sends it twice, and the token shows that both are one.
pub fn write_page_of_link(text: &mut Vec<u8>, page: Page, key: Key<'_>) {
    use std::io::Write;
    text.clear();
    text.extend_from_slice(page.html().as_bytes());
    if matches!(page, Page::PasswordForm | Page::WrongPassword | Page::ReportForm) {
        let _ = write!(text, "<input type=HIDDEN name=visit value={:x}></form>", fastrand::u64(1..));
    }
    if page != Page::ReportForm {
        write_report_link(text, key);
    }
}

fn write_report_link(text: &mut Vec<u8>, key: Key<'_>) {
    text.extend_from_slice(b"<p><small><a href=\"/.well-known/report?");
    let code = key.parts().map_or("", |(_, code, _)| code);
    utf8_percent_encode(code, NON_ALPHANUMERIC).for_each(|piece| text.extend_from_slice(piece.as_bytes()));
    text.extend_from_slice(b"\">Report this link</a></small></p>\n");
}

/// Replaces the target in `text` with a page that shows it.
pub fn turn_into_preview(text: &mut Vec<u8>, key: Key<'_>) {
    let target_bytes = text.len();
    let write_escaped = |text: &mut Vec<u8>| {
        for at in 0..target_bytes {
            match text[at] {
                b'&' => text.extend_from_slice(b"&amp;"),
                b'<' => text.extend_from_slice(b"&lt;"),
                b'>' => text.extend_from_slice(b"&gt;"),
                b'"' => text.extend_from_slice(b"&quot;"),
                byte => text.push(byte),
            }
        }
    };
    text.extend_from_slice(
        concat!(page_start!("This link leads to"), "<p><a rel=\"nofollow noreferrer\" href=\"").as_bytes(),
    );
    write_escaped(text);
    text.extend_from_slice(b"\">");
    write_escaped(text);
    text.extend_from_slice(b"</a></p>");
    write_report_link(text, key);
    text.drain(..target_bytes);
}

//! What a `User-Agent` says about a visitor: whether it is a program, and its device, browser and system.
//!
//! Bots are those of the Crawlerdex list, which comes with the `iscrawl` crate, and those that `previewers` names. Stats
//! store each enum's number, so a variant is only ever added at the end.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::previewers;

macro_rules! named {
    ($(#[$meta:meta])* $kind:ident { $($variant:ident = $name:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $kind {
            #[default]
            Unknown,
            $($variant),*
        }

        impl $kind {
            /// Returns the name of the variant with this number.
            pub fn name_of(number: u8) -> &'static str {
                ["unknown", $($name),*].get(usize::from(number)).unwrap_or(&"unknown")
            }
        }
    };
}

named!(Device { Desktop = "desktop", Mobile = "mobile", Tablet = "tablet", Television = "tv" });

named!(System {
    Windows = "Windows", MacOs = "macOS", Linux = "Linux", Android = "Android", Ios = "iOS", ChromeOs = "ChromeOS",
    HarmonyOs = "HarmonyOS",
});

named!(
    /// An app that opens links in a view of its own counts as a browser.
    Browser {
        Chrome = "Chrome", Safari = "Safari", Firefox = "Firefox", Edge = "Edge", Opera = "Opera",
        Samsung = "Samsung Internet", Yandex = "Yandex", Uc = "UC Browser", DuckDuckGo = "DuckDuckGo",
        Vivaldi = "Vivaldi", InternetExplorer = "Internet Explorer", WebView = "WebView", Google = "Google app",
        Facebook = "Facebook", Instagram = "Instagram", TikTok = "TikTok", Snapchat = "Snapchat",
        LinkedIn = "LinkedIn", Pinterest = "Pinterest", X = "X", WeChat = "WeChat", Line = "LINE",
        Telegram = "Telegram", WhatsApp = "WhatsApp", Viber = "Viber",
    }
);

/// A user agent also names the browsers that it descends from, so in each table the first line that matches wins.
const BROWSERS: &[(Browser, &[&str])] = &[
    (Browser::Instagram, &["Instagram"]),
    (Browser::Facebook, &["FBAN/", "FBAV/", "FB_IAB", "MetaIAB"]),
    (Browser::TikTok, &["musical_ly", "BytedanceWebview", "trill_"]),
    (Browser::Snapchat, &["Snapchat"]),
    (Browser::LinkedIn, &["LinkedInApp"]),
    (Browser::Pinterest, &["[Pinterest/"]),
    (Browser::X, &["Twitter for ", "TwitterAndroid"]),
    (Browser::WeChat, &["MicroMessenger"]),
    (Browser::Line, &[" Line/"]),
    (Browser::Telegram, &["Telegram-Android"]),
    (Browser::WhatsApp, &["WA4A/", "WAiOS/", " WhatsApp/"]),
    (Browser::Viber, &[" Viber/"]),
    (Browser::Google, &[" GSA/"]),
    (Browser::Edge, &["Edg/", "Edge/", "EdgA/", "EdgiOS/"]),
    (Browser::Opera, &["OPR/", "OPT/", "OPX/", "Opera"]),
    (Browser::Samsung, &["SamsungBrowser"]),
    (Browser::Yandex, &["YaBrowser"]),
    (Browser::Uc, &["UCBrowser"]),
    (Browser::DuckDuckGo, &["DuckDuckGo/", " Ddg/"]),
    (Browser::Vivaldi, &["Vivaldi"]),
    (Browser::Firefox, &["Firefox/", "FxiOS/"]),
    (Browser::WebView, &["; wv)"]),
    (Browser::Chrome, &["Chrome/", "CriOS/", "Chromium/"]),
    (Browser::InternetExplorer, &["MSIE ", "Trident/"]),
    (Browser::Safari, &["Safari/"]),
    (Browser::WebView, &["AppleWebKit/"]),
];

const SYSTEMS: &[(System, &[&str])] = &[
    (System::HarmonyOs, &["OpenHarmony"]),
    (System::Ios, &["iPhone", "iPad", "iPod"]),
    (System::Android, &["Android"]),
    (System::ChromeOs, &["CrOS"]),
    (System::Windows, &["Windows"]),
    (System::MacOs, &["Macintosh", "Mac OS X"]),
    (System::Linux, &["Linux", "X11"]),
];

const DEVICES: &[(Device, &[&str])] = &[
    (Device::Television, &["SMART-TV", "SmartTV", "Android TV", "AppleTV", "CrKey", "PlayStation", "Xbox"]),
    (Device::Tablet, &["iPad", "Tablet;"]),
    (Device::Mobile, &["Mobi", "iPhone", "iPod", "Opera Mini"]),
    (Device::Tablet, &["Android"]),
    (Device::Desktop, &["Windows", "Macintosh", "CrOS", "X11"]),
];

/// What a user agent reveals by its wording, whatever name it gives.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// It describes itself as crawlers do, though it may be in no list yet.
    Crawler,
    /// It is one of the few browsers that say `compatible;`.
    OldBrowser,
    /// It says `compatible;`, as programs do that are not the browser whose user agent they borrow.
    Compatible,
}

const CLAIMS: &[(Claim, &[&str])] = &[
    (Claim::Crawler, &["bot/", "Bot/", "rawler", "pider", "+http"]),
    (Claim::OldBrowser, &["MSIE ", "Trident/", "Konqueror/", "Opera", "NetFront/", "ositive/", "Browse "]),
    (Claim::Compatible, &["compatible;"]),
];

/// Patterns of the Crawlerdex list that are also part of the name of a phone, or of an app with a browser of its own.
const ALSO_ON_PHONES: &[&str] = &[
    "ACHE",
    "Blackboard",
    "Butterfly",
    r"Code\/",
    "Daum",
    "Fever",
    r"Freespoke\/",
    "Goodreads",
    "LieBaoFast",
    "Sogou",
    "Sonic",
    r"Tumblr\/",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    /// A crawler, a chat's preview, a script, or something that does not say what it is.
    pub is_bot: bool,
    /// A bot that fetches links unasked, such as a crawler, a chat's preview or a mail scanner. A script is not one.
    pub is_preview: bool,
    pub device: Device,
    pub browser: Browser,
    pub system: System,
}

impl Agent {
    /// Whether this is a chat or a social site that fetches a link to draw its card. Search engines and mail scanners are
    /// not, because they must see what a person sees.
    pub fn draws_cards(user_agent: &[u8]) -> bool {
        previewers::names_a_chat(user_agent) && Self::classify(user_agent).is_preview
    }

    /// The first call builds the matchers, which takes some 25 ms and 13 MB.
    pub fn classify(user_agent: &[u8]) -> Self {
        let [browser, system, device, claim] = first_lines(user_agent);
        let browser = BROWSERS.get(browser).map(|line| line.0).unwrap_or_default();
        let device = DEVICES.get(device).map(|line| line.0).unwrap_or_default();
        let claim = CLAIMS.get(claim).map(|line| line.0);
        let is_phone_or_tablet = matches!(device, Device::Mobile | Device::Tablet);
        let is_in_app = |pattern: &str| {
            // These apps fetch previews under their bare name, and add it to a browser's when a person taps.
            let is_own_name = matches!(
                (browser, pattern),
                (Browser::WhatsApp, "WhatsApp")
                    | (Browser::Viber, "Viber")
                    | (Browser::Facebook, "facebook" | "MetaIAB Facebook")
            );
            user_agent.starts_with(b"Mozilla/")
                && (is_own_name || is_phone_or_tablet && ALSO_ON_PHONES.contains(&pattern))
        };
        let listed =
            iscrawl::crawler_info(&String::from_utf8_lossy(user_agent)).filter(|listed| !is_in_app(&listed.pattern));
        let is_script = |tag: &String| matches!(tag.as_str(), "http-library" | "browser-automation");
        let is_preview = claim == Some(Claim::Crawler)
            || previewers::is_named(user_agent, is_phone_or_tablet)
            || match listed {
                Some(listed) => !listed.tags.iter().any(is_script) && !user_agent.starts_with(b"ApacheBench"),
                None => claim == Some(Claim::Compatible),
            };
        Self {
            is_bot: is_preview || listed.is_some() || user_agent.trim_ascii().is_empty(),
            is_preview,
            device,
            browser,
            system: SYSTEMS.get(system).map(|line| line.0).unwrap_or_default(),
        }
    }
}

/// Returns, for each of the four tables, the index of its first line that has a word found in `text`.
fn first_lines(text: &[u8]) -> [usize; 4] {
    static WORDS: LazyLock<(AhoCorasick, Vec<(usize, usize)>)> = LazyLock::new(|| {
        fn lines<T>(table: &[(T, &'static [&'static str])]) -> Vec<&'static [&'static str]> {
            table.iter().map(|line| line.1).collect()
        }
        let (mut words, mut places) = (Vec::new(), Vec::new());
        for (table, lines) in [lines(BROWSERS), lines(SYSTEMS), lines(DEVICES), lines(CLAIMS)].iter().enumerate() {
            for (line, of_line) in lines.iter().enumerate() {
                words.extend_from_slice(of_line);
                places.resize(words.len(), (table, line));
            }
        }
        let matcher = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(words);
        (matcher.expect("a hundred short words fit an automaton"), places)
    });
    let mut first = [usize::MAX; 4];
    for found in WORDS.0.find_overlapping_iter(text) {
        let (table, line) = WORDS.1[found.pattern().as_usize()];
        first[table] = first[table].min(line);
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    const IPHONE: &str =
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)";
    const ANDROID: &str =
        "Mozilla/5.0 (Linux; Android 14; CUBOT X70) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0";
    const WINDOWS: &str = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko)";

    fn described(text: &str) -> String {
        let agent = Agent::classify(text.as_bytes());
        assert!(!agent.is_bot, "{text}");
        let (device, browser, system) = (agent.device as u8, agent.browser as u8, agent.system as u8);
        [Device::name_of(device), Browser::name_of(browser), System::name_of(system)].join(", ")
    }

    #[test]
    fn people_are_told_apart_by_device_browser_and_system_in_apps_too() {
        for (start, end, expected) in [
            (IPHONE, "Version/18.1 Mobile/15E148 Safari/604.1", "mobile, Safari, iOS"),
            (IPHONE, "CriOS/131.0 Mobile/15E148 Safari/604.1", "mobile, Chrome, iOS"),
            (IPHONE, "Mobile/15E148 Instagram 358.0 (iPhone14,5; iOS 18_1; en_US)", "mobile, Instagram, iOS"),
            (IPHONE, "Mobile/15E148 [FBAN/FBIOS;FBAV/490.0]", "mobile, Facebook, iOS"),
            (IPHONE, "Mobile/15E148 [LinkedInApp]/9.30", "mobile, LinkedIn, iOS"),
            (IPHONE, "Mobile/15E148 [Pinterest/iOS]", "mobile, Pinterest, iOS"),
            (IPHONE, "Mobile/15E148", "mobile, WebView, iOS"),
            (IPHONE, "Mobile/15E148 Safari/605.1 Blackboard/6.9", "mobile, Safari, iOS"),
            (ANDROID, "Mobile Safari/537.36 [FBAN/FB4A;FBPN/com.facebook.katana;]", "mobile, Facebook, Android"),
            (ANDROID, "Mobile Safari/537.36 MetaIAB Facebook", "mobile, Facebook, Android"),
            (ANDROID, "Mobile Safari/537.36 CamScanner/6.27", "mobile, Chrome, Android"),
            (ANDROID, "Mobile Safari/537.36 DaumApps/6.9", "mobile, Chrome, Android"),
            (
                "Mozilla/5.0 (compatible; MSIE 10.0;",
                "Windows NT 6.2; Trident/6.0)",
                "desktop, Internet Explorer, Windows",
            ),
            (ANDROID, "Mobile Safari/537.36", "mobile, Chrome, Android"),
            (ANDROID, "Safari/537.36", "tablet, Chrome, Android"),
            (ANDROID, "Mobile Safari/537.36 Viber/23.1", "mobile, Viber, Android"),
            (ANDROID, "Mobile Safari/537.36 MicroMessenger/8.0", "mobile, WeChat, Android"),
            (WINDOWS, "Chrome/131.0.0.0 Safari/537.36 Edg/131.0.0.0", "desktop, Edge, Windows"),
            ("Mozilla/5.0 (X11; Linux x86_64; rv:133.0)", "Gecko/20100101 Firefox/133.0", "desktop, Firefox, Linux"),
            ("Something", "New/1.0", "unknown, unknown, unknown"),
        ] {
            assert_eq!(described(&format!("{start} {end}")), expected);
        }
    }

    #[test]
    fn crawlers_previews_scripts_and_the_nameless_are_bots() {
        for text in [
            "",
            "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
            "facebookexternalhit/1.1 Facebot Twitterbot/1.0",
            "Slackbot-LinkExpanding 1.0",
            "TelegramBot (like TwitterBot)",
            "WhatsApp/2.24.20 A",
            "curl/8.5.0",
            "python-requests/2.32",
            "Mozilla/5.0 (compatible; NeverSeenBeforeBot/0.1)",
            &format!("{WINDOWS} HeadlessChrome/131.0.0.0 Safari/537.36"),
        ] {
            let (agent, is_script) = (
                Agent::classify(text.as_bytes()),
                text.is_empty() || ["curl", "python", "Headless"].iter().any(|word| text.contains(word)),
            );
            assert!(agent.is_bot && agent.is_preview != is_script, "{text}");
        }
    }

    #[test]
    fn previewers_office_programs_and_mail_scanners_that_name_themselves_are_previews() {
        for text in [
            "Mozilla/5.0 (compatible; Bluesky Cardyb/1.1; +mailto:support@bsky.app)",
            "Mozilla/5.0 (compatible; NeverSeenBefore/0.1)",
            "mozilla/5.0 (windows nt 6.1; wow64) skypeuripreview preview/0.5",
            "com.apple.WebKit.Networking/8620 CFNetwork/3826 Darwin/24.3.0",
            "Yahoo:LinkExpander:Slingstone",
            "XenForo/2.x (https://forum.example)",
            "python-opengraph",
            "Mozilla/4.0 (compatible; ms-office; MSOffice 16)",
            "Mozilla/4.0 (compatible; MSIE 7.0; Windows NT 10.0; Trident/7.0; ms-office)",
            "Microsoft Office Word 2014",
            "Microsoft Office Existence Discovery",
            "Mozilla/5.0 (Macintosh; Intel Mac OS X) Excel/14.20.0",
            "LibreOffice 24.8 denylistedbackend/8.9 OpenSSL/3.0",
            "Outlook-iOS/711.3 (4.2)",
            "Outlook/16.16 CFNetwork/902.1 Darwin/17.7.0",
            "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Thunderbird/128.5",
            "Barracuda Sentinel (EE)",
            "Valimail/1.0 (domain scanner)",
            &format!("{WINDOWS} Chrome/131.0.0.0 Safari/537.36 OneOutlook/1.2024"),
            &format!("{WINDOWS} HeadlessChrome/131.0.0.0 Safari/537.36 Proofpoint"),
            &format!("{IPHONE} Mobile/15E148 facebookexternalhit/1.1 [FBAN/FBIOS]"),
            &format!("{IPHONE} Mobile/15E148 Sogou web spider/4.0"),
        ] {
            let agent = Agent::classify(text.as_bytes());
            assert!(agent.is_bot && agent.is_preview, "{text}");
        }
    }

    #[test]
    fn the_stored_numbers_are_pinned() {
        assert_eq!([Device::Television as u8, System::HarmonyOs as u8, Browser::Viber as u8], [4, 7, 25]);
    }
}

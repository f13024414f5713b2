//! The names of programs that open a link before, or without, a person asking for it.
//!
//! They add to the Crawlerdex list, which lacks some of them and files others under HTTP libraries.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// Chats, forums and social networks, and the libraries that they build their previews with.
const CHATS: &str = "preview|unfurl|linkexpand|link expand|urlexpand|url expand|urlresolver|url resolver|unshorten|\
    opengraph|open graph|open-graph|oembed|embed php|metascraper|metainspector|microlink|onebox|+mailto:|cardyb|\
    linkpresentation|com.apple.webkit.networking|com.apple.social|networkingextension/|googlemessages|google-firebase|\
    facebookexternal|facebookplatform|facebookcatalog|cf-facebook|meta-external|cortex/|kakaotalk-scrap|line-poker|\
    mattermost|rocket.chat|zulip|chatterino|misskey|akkoma|gotosocial|pixelfed|discourse/|xenforo|invision community|\
    nextcloud|microsoft teams|microsoftteams| teams/|webexteams|ciscospark|zoombot|mshots|\
    branch metrics|branch-passthrough";

/// Office programs check a link themselves when it is typed or clicked, and then hand it to the browser.
const OFFICES: &str = "ms-office|msoffice|microsoft office|microsoft-office|microsoft%20office|microsoft word|\
    microsoft excel|microsoft powerpoint|microsoft onenote|microsoft%20word|microsoft%20excel|microsoft%20powerpoint|\
    microsoft%20onenote|onenote/|) word/|) excel/|) powerpoint/|microsoft-webdav|davclnt|microsoft data access|\
    msfrontpage|libreoffice|openoffice|staroffice|neooffice|onlyoffice|collabora |coolwsd|wps office|wpsoffice|\
    softmaker|googledocs|google-apps-viewer|lotus-notes|lotus notes|hcl notes|ibm notes";

/// Mail programs and the proxies of mail services, which load what a message refers to.
const MAIL: &str = "microsoft outlook|microsoft%20outlook|macoutlook|outlook/|outlook-ios|outlook-android|\
    outlook-express|oneoutlook|windowsmail|exchange check|thunderbird/|betterbird/|icedove/|postbox|airmail|polymail|\
    canary%20mail|yahoo%20mail|emclient|em client|mailbird|mailspring|foxmail|the bat!|android-gmail|imageproxy|\
    image proxy|mailproxy|mail proxy|mail.ukr.net|mail.ru/|navermailapp/|mailmasterpc/|bluemail/|mailbar/";

/// Gateways and services that open the links of a message to judge them.
const SECURITY: &str = "safelinks|safe links|proofpoint|urldefense|mimecast|barracuda|ironport|messagelabs|symantec|\
    bluecoat|blue coat|trendmicro|trend micro|forcepoint|websense|fortiguard|fortigate|fortimail|fortinet|zscaler|\
    fireeye|trellix|avanan|hornetsecurity|vadesecure|vade secure|spamtitan|spamassassin|rspamd|mailscanner|\
    mailguard|mailmarshal|appriver|ironscales|cofense|knowbe4|cloudmark|sonicwall|paloaltonetworks|\
    palo alto networks|virustotal|urlscan|phishtank|netcraft|safebrowsing|safe browsing|google-safety|clamav";

/// On a phone these name a reader of QR codes or a browser from a security firm, which a person is using.
const UNLESS_ON_A_PHONE: &str = "scanner|antivirus|antispam|anti-spam|phishing|sophos|bitdefender|kaspersky|mcafee";

/// The larger chats and social sites, which the Crawlerdex list has.
const SOCIAL_SITES: &str = "facebot|twitterbot|linkedinbot|slackbot|slack-imgproxy|discordbot|telegrambot|whatsapp|viber|\
    pinterest|redditbot|mastodon|pleroma|vkshare|iframely|embedly|tumblr|synapse";

/// Whether `user_agent` has the name of a chat or a social site. So does that of a browser within its app.
pub(crate) fn names_a_chat(user_agent: &[u8]) -> bool {
    static NAMES: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let names = [CHATS, SOCIAL_SITES].into_iter().flat_map(|names| names.split('|'));
        AhoCorasick::builder().ascii_case_insensitive(true).build(names).expect("some short words fit an automaton")
    });
    NAMES.is_match(user_agent)
}

/// Whether `user_agent` has one of the names, in any letter case.
pub(crate) fn is_named(user_agent: &[u8], is_phone_or_tablet: bool) -> bool {
    static NAMES: LazyLock<(AhoCorasick, usize)> = LazyLock::new(|| {
        let names = [UNLESS_ON_A_PHONE, CHATS, OFFICES, MAIL, SECURITY].into_iter().flat_map(|names| names.split('|'));
        let matcher = AhoCorasick::builder().ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA)).build(names);
        (matcher.expect("two hundred short words fit an automaton"), UNLESS_ON_A_PHONE.split('|').count())
    });
    let (matcher, first_certain) = &*NAMES;
    matcher
        .find_overlapping_iter(user_agent)
        .any(|found| !is_phone_or_tablet || found.pattern().as_usize() >= *first_certain)
}

//! Targets in the shapes that people shorten: articles, videos, documents, products, posts, meetings and signed
//! downloads. Hosts and words follow Zipf's law, and a good third of the bytes are random ids that nothing can compress.

use std::fmt::Write;
use std::sync::LazyLock;

use fastrand::Rng;

const DICTIONARY: &str = "/usr/share/dict/words";
const HOSTS: usize = 500_000;

const DIGITS: &[u8] = b"0123456789";
const HEX: &[u8] = b"0123456789abcdef";
const CAPITALS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const BASE64: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";

/// The most common first. As in real text, those tend to be short.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let text = std::fs::read_to_string(DICTIONARY).unwrap_or_else(|error| panic!("{DICTIONARY}: {error}"));
    let mut words: Vec<_> =
        text.lines().filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase())).map(String::from).collect();
    let mut rng = Rng::with_seed(4);
    rng.shuffle(&mut words);
    words.sort_by_cached_key(|word| word.len() + rng.usize(..8));
    words
});

/// Returns a target, of about 90 bytes on average.
pub fn target(rng: &mut Rng) -> String {
    let scheme = if rng.u8(..25) == 0 { "http://" } else { "https://" };
    let mut url = Url { text: String::with_capacity(256) + scheme, rng };
    match url.rng.u8(..100) {
        0..22 => url.site(true).date().slug(3..10),
        22..34 => url.site(true).word().add("/").slug(2..8).add("-").random(DIGITS, 7).add(".html"),
        34..42 => url.site(true).word(),
        42..52 => url.platform(1).add("watch?v=").random(BASE64, 11),
        52..59 => url.platform(2).add("document/d/").random(BASE64, 44).add("/edit?usp=sharing"),
        59..67 => url.platform(3).slug(2..7).add("/dp/").random(CAPITALS, 10).add("?tag=").word().add("-20"),
        67..75 => url.platform(4).word().word().add("/status/").random(DIGITS, 19),
        75..78 => url.platform(5).add("j/").random(DIGITS, 11).add("?pwd=").random(BASE64, 32),
        78..81 => url.platform(6).add("wiki/").encoded_title(),
        81..85 => url.site(true).add("products/").slug(2..5).add("?variant=").random(DIGITS, 14),
        85..92 => url.site(false).word().add("/").uuid(),
        92..95 => url.site(true).add("search?q=").word().add("+").word().add("&page=").random(DIGITS, 1),
        95..98 => url.site(false).add("files/").slug(1..4).add(".pdf"),
        _ => url.site(false).uuid().add(".zip?Expires=").random(DIGITS, 10).add("&Signature=").random(HEX, 64),
    };
    let joint = if url.text.contains('?') { "&" } else { "?" };
    match url.rng.u8(..100) {
        0..20 => url.add(joint).campaign(),
        20..24 => url.add(joint).add("fbclid=").random(BASE64, 61),
        _ => &mut url,
    };
    url.text
}

struct Url<'a> {
    text: String,
    rng: &'a mut Rng,
}

impl Url<'_> {
    fn add(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    fn one_of(&mut self, choices: &[&str]) -> &mut Self {
        let choice = choices[self.rng.usize(..choices.len())];
        self.add(choice)
    }

    /// Draws a number below `count`, by Zipf's law.
    fn rank(&mut self, count: usize) -> usize {
        ((count as f32).powf(self.rng.f32()) as usize).clamp(1, count) - 1
    }

    fn word(&mut self) -> &mut Self {
        let rank = self.rank(WORDS.len());
        self.add(&WORDS[rank])
    }

    fn slug(&mut self, words: std::ops::Range<usize>) -> &mut Self {
        (1..self.rng.usize(words)).fold(self.word(), |url, _| url.add("-").word())
    }

    fn random(&mut self, alphabet: &[u8], count: usize) -> &mut Self {
        self.text.extend((0..count).map(|_| char::from(alphabet[self.rng.usize(..alphabet.len())])));
        self
    }

    fn uuid(&mut self) -> &mut Self {
        [4, 4, 4, 12].into_iter().fold(self.random(HEX, 8), |url, count| url.add("-").random(HEX, count))
    }

    fn date(&mut self) -> &mut Self {
        let _ = write!(self.text, "20{}/{:02}/{:02}/", self.rng.u8(15..27), self.rng.u8(1..13), self.rng.u8(1..29));
        self
    }

    /// One of the few hosts that most links go to.
    fn platform(&mut self, number: usize) -> &mut Self {
        self.add(["www.", "", "app."][number % 3]).add(&WORDS[number * 3001]).add(".com/")
    }

    fn site(&mut self, is_public: bool) -> &mut Self {
        const ENDINGS: [&str; 12] =
            [".com", ".com", ".com", ".com", ".com", ".org", ".net", ".de", ".co.uk", ".io", ".com.br", ".fr"];
        let mut host = Rng::with_seed(self.rank(HOSTS) as u64);
        self.add(if is_public { ["www.", "www.", "", "blog."] } else { ["app.", "cdn.", "my.", ""] }[host.usize(..4)]);
        (0..host.usize(1..3)).for_each(|_| self.text.push_str(&WORDS[host.usize(..WORDS.len() / 2)]));
        self.add(ENDINGS[host.usize(..ENDINGS.len())]).add("/")
    }

    /// Appends a percent-encoded title in Cyrillic.
    fn encoded_title(&mut self) -> &mut Self {
        for _ in 0..self.rng.usize(4..20) {
            let _ = write!(self.text, "%D0%{:02X}", self.rng.u8(0x90..0xc0));
        }
        self
    }

    fn campaign(&mut self) -> &mut Self {
        self.add("utm_source=").one_of(&["newsletter", "twitter", "facebook", "linkedin", "instagram", "qr"]);
        self.add("&utm_medium=").one_of(&["email", "social", "cpc", "referral", "sms"]);
        self.add("&utm_campaign=").word().add("_").word()
    }
}

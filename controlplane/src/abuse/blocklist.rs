//! Hosts and addresses that no link may lead to, from files in the forms that such lists come in.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use percent_encoding::percent_decode_str;
use url::{Host, Url};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::limits::{BLOCKLIST_BYTES, BLOCKLIST_LINE_BYTES};
use crate::secrets::random_u64;

/// What the first lines of a hosts file name.
const OWN_MACHINE: [&str; 5] = ["localhost", "localhost.localdomain", "local", "broadcasthost", "0.0.0.0"];

/// It holds hashes, under a seed of its own.
pub struct Blocklist {
    /// Each with its subdomains.
    hosts: HashSet<u64>,
    /// Each a host, a path and perhaps a query, with all that lies beneath it. And the hosts that have any.
    pages: HashSet<u64>,
    hosts_with_pages: HashSet<u64>,
    seed: u64,
}

impl Default for Blocklist {
    fn default() -> Self {
        Self { hosts: HashSet::new(), pages: HashSet::new(), hosts_with_pages: HashSet::new(), seed: random_u64() }
    }
}

impl Blocklist {
    /// The error names the file. A few lines that cannot be understood are logged, and do not spoil the rest.
    pub fn read(paths: &[PathBuf]) -> Result<Self, String> {
        let mut list = Self::default();
        paths.iter().try_for_each(|path| {
            list.add_file(path).map_err(|cause| format!("--blocklist {}: {cause}", path.display()))
        })?;
        Ok(list)
    }

    /// `None` if `host` is none.
    pub(super) fn of_host(host: &str) -> Option<Self> {
        let mut list = Self::default();
        list.add_host(host).map(|()| list)
    }

    pub fn len(&self) -> usize {
        self.hosts.len() + self.pages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `url` is a checked target.
    pub fn lists(&self, url: &str) -> bool {
        let Some(host) = (!self.is_empty()).then(|| host_of(url)).flatten() else { return false };
        let suffixes = std::iter::successors(Some(&*host), |host| Some(host.split_once('.')?.1));
        suffixes.map(|host| self.hash(host)).any(|hash| self.hosts.contains(&hash))
            || self.hosts_with_pages.contains(&self.hash(&host)) && self.lists_page(&host, url)
    }

    fn lists_page(&self, host: &str, url: &str) -> bool {
        let page = page_of(host, url).unwrap_or_default();
        let ends = page.match_indices(['/', '?', '&']).map(|(at, _)| at).chain([page.len()]);
        ends.into_iter().any(|end| self.pages.contains(&self.hash(&page[..end])))
    }

    fn add_file(&mut self, path: &Path) -> Result<(), String> {
        if std::fs::metadata(path).map_err(|error| error.to_string())?.len() > BLOCKLIST_BYTES {
            return Err("it is larger than 1 GiB".into());
        }
        let file = File::open(path).map_err(|error| error.to_string())?;
        let mut input = BufReader::new(encoding_rs_io::DecodeReaderBytesBuilder::new().build(file));
        let (mut bytes, mut good, mut bad, mut first_bad) = (Vec::new(), 0, 0, None);
        for number in 1.. {
            bytes.clear();
            let read = input.by_ref().take(BLOCKLIST_LINE_BYTES).read_until(b'\n', &mut bytes);
            let is_cut = match read.map_err(|error| error.to_string())? as u64 {
                0 => break,
                size_bytes => size_bytes == BLOCKLIST_LINE_BYTES && !bytes.ends_with(b"\n"),
            };
            if is_cut {
                input.skip_until(b'\n').map_err(|error| error.to_string())?;
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            if matches!(line.chars().next(), None | Some('#' | '!' | ';')) || line.starts_with("[Adblock") {
                continue;
            } else if !is_cut && self.add_line(line).is_some() {
                good += 1;
            } else {
                (bad, first_bad) = (bad + 1, first_bad.or(Some(number)));
            }
        }
        match first_bad {
            Some(first) if bad > good => return Err(format!("it is no list of hosts or addresses: see line {first}")),
            Some(first) => tracing::warn!(
                "{}: {bad} lines are neither a host nor an address; the first is line {first}",
                path.display()
            ),
            None => {}
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        let mut words = line.split_ascii_whitespace().take_while(|word| !word.starts_with('#')).peekable();
        let first = words.next()?.trim_matches(['"', ',']);
        if words.peek().is_some() {
            first.split('%').next()?.parse::<std::net::IpAddr>().ok()?;
            return words
                .filter(|host| !OWN_MACHINE.contains(host) && !host.starts_with("ip6-"))
                .try_for_each(|host| self.add_host(host));
        } else if !first.contains('/') {
            return self.add_host(first.trim_start_matches("||").trim_end_matches('^'));
        }
        let url = if first.contains("://") { first.to_owned() } else { format!("http://{first}") };
        let host = canonical(Url::parse(&url).ok()?.host_str()?)?.into_owned();
        self.hosts_with_pages.insert(self.hash(&host));
        self.pages.insert(self.hash(page_of(&host, &url)?.trim_end_matches('/')));
        Some(())
    }

    fn add_host(&mut self, text: &str) -> Option<()> {
        let host = canonical(text.trim_start_matches("*.").trim_start_matches('.'))?;
        let is_host =
            host.starts_with('[') || host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        is_host.then(|| _ = self.hosts.insert(self.hash(&host)))
    }

    fn hash(&self, text: &str) -> u64 {
        xxh3_64_with_seed(text.as_bytes(), self.seed)
    }
}

fn host_of(url: &str) -> Option<Cow<'_, str>> {
    let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
    canonical(authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).map_or(authority, |(host, _)| host))
}

/// As a browser would read it. A target keeps its bytes, and `%65vil.example` or `0x7f.1` must not slip through.
fn canonical(host: &str) -> Option<Cow<'_, str>> {
    let host = host.trim_end_matches('.');
    let is_plain = host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    if is_plain && host.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Some(host.into());
    }
    Some(match host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>() {
        Ok(address) => {
            address.to_ipv4_mapped().map_or_else(|| format!("[{address}]"), |address| address.to_string()).into()
        }
        Err(_) => Host::parse(host).ok()?.to_string().trim_end_matches('.').to_owned().into(),
    })
}

/// Without scheme, port and fragment, and decoded.
fn page_of(host: &str, url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let mut page: Vec<u8> = percent_decode_str(&url[url::Position::BeforePath..url::Position::AfterQuery]).collect();
    page.dedup_by(|next, last| [*next, *last] == *b"//");
    Some(format!("{host}{}", String::from_utf8_lossy(&page)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Blocklist, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Blocklist::read(&[file.path().into()])
    }

    #[test]
    fn hosts_take_their_subdomains_and_addresses_what_lies_beneath_them_in_any_disguise() {
        let text = "\u{feff}# A list\r\nEvil.example.  # why\r\n127.0.0.1 localhost\n0.0.0.0 one.example two.example\n||ads.example^\n*.wild.example\n\
            bücher.example\n192.0.2.7\n2001:db8::1\n\nhttps://docs.example/forms/bad?id=1\nshare.example/u/mallory/\nnot a host\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for list in [read(text.as_bytes()).unwrap(), read(&utf16).unwrap()] {
            let listed = "evil.example a.b.evil.example:8443/x %65vil.example evil.example./ two.example ads.example a.wild.example xn--bcher-kva.example \
                0xc0000207 [::ffff:c000:207] [2001:DB8:0::1]:80 share.example//u/mallory  docs.example/forms/bad?id=1 docs.example/forms/b%61d?id=1&x#y share.example/u/mallory share.example/x/../u/mallory/a";
            let allowed = "notevil.example evil.example.org good.example/evil.example localhost docs.example/forms/bad?id=10 docs.example share.example/u/mallory2";
            listed.split_whitespace().for_each(|url| assert!(list.lists(&format!("http://{url}")), "{url}"));
            allowed.split(' ').for_each(|url| assert!(!list.lists(&format!("http://{url}")), "{url}"));
        }
    }

    #[test]
    fn a_page_that_was_downloaded_in_place_of_a_list_is_refused() {
        assert!(read(b"<html>\n<h1>Too many requests</h1>\n").err().unwrap().ends_with("see line 1"));
    }
}

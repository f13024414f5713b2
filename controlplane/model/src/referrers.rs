//! The one name under which all of a site's referrer hosts are counted.

/// Every host beneath one of these is the same site to a reader of the stats.
const SITES: [&str; 14] = [
    "bsky.app",
    "facebook.com",
    "instagram.com",
    "linkedin.com",
    "messenger.com",
    "pinterest.com",
    "reddit.com",
    "threads.com",
    "tiktok.com",
    "twitter.com",
    "vk.com",
    "wikipedia.org",
    "x.com",
    "youtube.com",
];

/// Android's apps send their package's name, as in `android-app://com.instagram.android/`.
const APPS: [(&str, &str); 10] = [
    ("com.facebook.katana", "facebook.com"),
    ("com.google.android.gm", "mail.google.com"),
    ("com.google.android.googlequicksearchbox", "google.com"),
    ("com.google.android.youtube", "youtube.com"),
    ("com.instagram.android", "instagram.com"),
    ("com.linkedin.android", "linkedin.com"),
    ("com.pinterest", "pinterest.com"),
    ("com.reddit.frontpage", "reddit.com"),
    ("com.slack", "slack.com"),
    ("com.twitter.android", "x.com"),
];

/// First labels that name a site's front door, its pages for phones, or the page through which its links lead out.
const DOORS: [&str; 5] = ["www.", "m.", "mobile.", "l.", "lm."];

/// With a country after them, these are no site but a part of that country's names, as in `co.uk`.
const REGISTRIES: [&str; 6] = ["ac.", "co.", "com.", "gov.", "net.", "org."];

/// `host` is in lower case.
pub fn site_of(host: &str) -> &str {
    let is_beneath = |site: &&str| host.strip_suffix(*site).is_some_and(|labels| labels.ends_with('.'));
    let app = || APPS.iter().find(|(package, _)| *package == host).map(|(_, site)| *site);
    if let Some(site) = SITES.into_iter().find(is_beneath).or_else(app) {
        return site;
    }
    let is_registry =
        |name: &str| REGISTRIES.iter().any(|label| name.strip_prefix(label).is_some_and(|rest| rest.len() == 2));
    let behind_door = DOORS.iter().find_map(|door| host.strip_prefix(door));
    behind_door.filter(|rest| rest.contains('.') && !is_registry(rest)).map_or(host, site_of)
}

/// The same for what someone has typed, which may be a well-known site's bare name.
pub fn site_named(name: &str) -> &str {
    SITES.into_iter().find(|site| site.split('.').next() == Some(name)).unwrap_or_else(|| site_of(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_hosts_share_a_name_and_other_sites_keep_theirs() {
        for host in ["l.instagram.com", "www.instagram.com", "com.instagram.android", "instagram.com", "instagram"] {
            assert_eq!(site_named(host), "instagram.com");
        }
        assert_eq!(["www.m.bbc.co.uk", "de.m.wikipedia.org"].map(site_of), ["bbc.co.uk", "wikipedia.org"]);
        for host in ["mail.google.com", "m.me", "l.co.uk", "notinstagram.com", "box.com", ""] {
            assert_eq!(site_of(host), host);
        }
    }
}

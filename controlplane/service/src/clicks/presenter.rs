//! Turns rows into clicks as they are shown. What belongs to a link is not in its rows, and is read from the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use carom_engines::Result;
use carom_model::click::{Click, Destinations, NO_UTM};
use carom_model::limits::{HISTORY_VERSIONS, SCAN_LINKS};
use carom_model::link::Link;
use carom_model::time::timestamp;
use carom_stats::{Dimension, OwnerId, Row, Rows, Text};
use carom_store::LinkReads;

use crate::archive::Archive;
use crate::site::Site;
use crate::tag_names::TagNames;

pub struct Presenter {
    pub links: Arc<dyn LinkReads>,
    pub archive: Arc<Archive>,
    pub site: Arc<Site>,
    pub tag_names: Arc<TagNames>,
}

impl Presenter {
    /// Returns one item for each of `rows`, which are some of `all`. It is `None` if the link has been erased.
    pub async fn present(&self, all: &Rows, rows: &[Row]) -> Result<Vec<Option<Click>>> {
        let mut places_by_key: HashMap<_, Vec<usize>> = HashMap::new();
        rows.iter().enumerate().for_each(|(place, row)| places_by_key.entry(all.key(row)).or_default().push(place));
        let (domains, mut clicks) = (self.site.domains(), vec![None; rows.len()]);
        let has_tags = rows.iter().any(|row| !all.text(row, Text::Tags).is_empty());
        let renamed = if has_tags { self.tag_names.all().await? } else { BTreeMap::new() };
        for page in Vec::from_iter(places_by_key).chunks(SCAN_LINKS) {
            let mut links = self.links.by_keys(page.iter().map(|(key, _)| key.clone().into_bytes()).collect()).await?;
            self.archive.read(links.iter_mut().flatten().collect()).await?;
            for (link, (_, places)) in links.into_iter().zip(page) {
                let Some(link) = link.filter(|link| !link.is_erased()) else { continue };
                let (host, mut known) = (domains.host_of(link.domain), Destinations { link, revisions: Vec::new() });
                if places.iter().any(|&place| known.numbered(rows[place].destination).is_none()) {
                    known = destinations(&*self.links, known.link).await?;
                }
                let mut addresses = HashMap::new();
                for &place in places {
                    let row = &rows[place];
                    let address = addresses.entry(row.destination).or_insert_with(|| address(&known, row.destination));
                    let mut click = click(all, row, &known.link, host.clone(), address.clone());
                    if let Some(names) = known
                        .link
                        .owners()
                        .find_map(|owner| renamed.get(owner).filter(|_| OwnerId::of(owner) == row.owner))
                    {
                        click.tags = click.tags.iter().map(|name| names.tag_with(name).into()).collect();
                    }
                    clicks[place] = Some(click);
                }
            }
        }
        Ok(clicks)
    }
}

pub(super) async fn destinations(links: &dyn LinkReads, link: Link) -> Result<Destinations> {
    let before = link.version + 1;
    let revisions =
        if link.version > 1 { links.history(link.id, before, HISTORY_VERSIONS as u32).await? } else { Vec::new() };
    Ok(Destinations { link, revisions })
}

fn address(known: &Destinations, number: u16) -> Option<String> {
    let address = if number == 0 { Some(known.target_of_version(1)) } else { known.numbered(number) };
    address.filter(|address| !address.is_empty()).map(String::from)
}

fn click(all: &Rows, row: &Row, link: &Link, domain: String, destination: Option<String>) -> Click {
    let name = |dimension| all.name(row, dimension);
    let utm = |dimension| Some(name(dimension)).filter(|name| name != NO_UTM);
    Click {
        id: row.id.to_string(),
        time: timestamp(row.time_ms / 1000),
        code: link.code.to_string(),
        domain,
        owner: link.owner.clone(),
        tags: all.tags(row),
        // A team that has passed the link on still reads its earlier clicks, and must not learn the new team's references.
        metadata: if row.owner == OwnerId::of(&link.owner) { link.metadata.clone() } else { BTreeMap::new() },
        destination,
        bot: row.is_bot,
        via: name(Dimension::Via),
        country: name(Dimension::Country),
        referrer: name(Dimension::Referrer),
        device: name(Dimension::Device),
        browser: name(Dimension::Browser),
        system: name(Dimension::System),
        utm_source: utm(Dimension::UtmSource),
        utm_medium: utm(Dimension::UtmMedium),
        utm_campaign: utm(Dimension::UtmCampaign),
        visitor: format!("{:08x}", row.visitor),
    }
}

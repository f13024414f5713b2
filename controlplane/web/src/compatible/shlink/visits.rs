//! Shlink's visits, which are the rows of Carom's click log.

use carom_model::click::Click;
use carom_model::limits::{COMPATIBLE_CLICKS, PAGE_CLICKS};
use serde_json::{Value, json};

use super::{Call, date, paged, visits_summary};
use crate::api::click_log::ClickList;
use crate::own_api::address;
use crate::problem::{Problem, Result};

impl Call {
    pub(super) async fn overview(&self) -> Result<Value> {
        let of_links = self.native.clicks("/v1/stats", "").await?;
        // Only an admin sees the unknown codes.
        let unknown = match self.native.get("/v1/stats/unknown?limit=1").await {
            Err(problem) if problem.status == 403 => 0,
            counted => counted?["requests"].as_u64().unwrap_or(0),
        };
        Ok(json!({ "visits": {
            "nonOrphanVisits": visits_summary(of_links), "orphanVisits": visits_summary([unknown, 0]),
            "visitsCount": of_links[0] + of_links[1], "orphanVisitsCount": unknown,
        }}))
    }

    /// Newest first. `subject` narrows the click log.
    pub(super) async fn visits(&self, subject: &[(&str, &str)]) -> Result<Value> {
        let (page, limit) = (self.page(None)?, PAGE_CLICKS.to_string());
        let bot = if ["", "false"].contains(&self.query.get("excludeBots")) { "" } else { "false" };
        let filter =
            [("from", self.query.get("startDate")), ("to", self.query.get("endDate")), ("bot", bot), ("limit", &limit)];
        let (mut visits, mut cursor) = (Vec::new(), String::new());
        loop {
            let route = address("/v1/clicks", subject.iter().copied().chain(filter).chain([("cursor", &*cursor)]));
            let ClickList { clicks, next_cursor, has_more, .. } =
                serde_json::from_value(self.native.get(&route).await?).map_err(Problem::unavailable)?;
            // Many are held at once, and a link's own texts can be long.
            visits.extend(clicks.into_iter().map(|click| Click {
                tags: Vec::new(),
                metadata: [].into(),
                destination: None,
                ..click
            }));
            if !has_more {
                break;
            } else if visits.len() >= COMPATIBLE_CLICKS {
                let cause = format!(
                    "the range has more than {COMPATIBLE_CLICKS} visits; choose a shorter one, or use /v1/clicks"
                );
                return Err(Problem::invalid("startDate", cause));
            }
            cursor = next_cursor;
        }
        visits.sort_by_key(|click| click.time);
        let data = visits.iter().rev().skip(page.start).take(page.len()).map(presented).collect();
        Ok(json!({ "visits": paged(data, page, visits.len()) }))
    }
}

/// A row has no user agent and no place within a country, so clients get the names that it has.
fn presented(click: &Click) -> Value {
    let location = (click.country.len() == 2).then(|| {
        json!({ "countryCode": click.country, "countryName": click.country, "regionName": "", "cityName": "", "latitude": 0, "longitude": 0, "timezone": "", "isEmpty": false })
    });
    json!({
        "referer": if click.referrer == "direct" { String::new() } else { format!("https://{}/", click.referrer) },
        "date": date(&click.time.to_string().into()), "userAgent": format!("{} ({})", click.browser, click.system),
        "visitLocation": location, "potentialBot": click.bot, "visitedUrl": null, "redirectUrl": null,
    })
}

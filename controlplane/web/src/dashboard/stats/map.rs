//! The countries as a grid of tiles, each about where it lies. A small country is as easy to hit as a large one.

use maud::{Markup, html};

use super::filtered_page;
use crate::api::stats::view::Share;
use crate::dashboard::Viewer;
use crate::dashboard::widgets::grouped;

const GRID: &str = "\
    CA .. .. .. .. .. .. GL .. IS .. .. .. NO SE FI
    US .. .. .. .. .. .. .. .. .. .. .. .. DK .. EE LV
    MX .. .. BS .. .. .. .. .. IE GB .. NL DE PL LT BY RU
    GT BZ .. CU HT DO PR .. .. .. .. BE LU CZ SK UA MD .. .. .. KZ .. MN
    SV HN .. JM .. KN AG .. .. .. .. FR CH LI AT HU RO .. GE AZ UZ KG .. .. KP
    .. NI .. .. .. DM LC .. .. PT ES AD MC IT SI HR RS BG AM TM TJ .. CN .. KR JP
    .. CR .. .. .. VC BB .. .. .. .. .. VA SM BA ME XK MK TR IR AF NP BT MO HK TW
    .. .. PA .. GD TT .. .. .. .. .. .. .. MT .. AL GR CY SY IQ PK IN BD MM LA VN
    .. .. .. CO VE GY SR .. .. .. MA DZ TN LY EG .. IL LB JO KW .. .. .. TH KH .. PH
    .. .. EC PE BO BR .. .. CV MR ML NE TD SD ER .. PS SA BH QA .. LK .. MY BN .. .. FM MH
    .. .. .. .. CL PY UY .. GM SN BF NG CF SS ET DJ .. YE OM AE .. MV .. SG ID TL PW NR KI
    .. .. .. .. .. AR .. .. GW GN CI BJ CM UG KE SO .. .. .. .. .. .. .. .. .. .. PG SB TV
    .. .. .. .. .. .. .. .. SL LR GH TG CG RW TZ .. SC .. .. .. .. .. .. .. .. .. .. VU WS
    .. .. .. .. .. .. .. .. .. ST GQ GA CD BI MW KM .. .. .. .. .. .. .. .. .. AU .. FJ TO
    .. .. .. .. .. .. .. .. .. .. .. AO ZM ZW MZ .. MG MU .. .. .. .. .. .. .. .. NZ
    .. .. .. .. .. .. .. .. .. .. .. .. NA BW SZ
    .. .. .. .. .. .. .. .. .. .. .. .. .. ZA LS";

const TILE: usize = 24;
const SHADES: f64 = 4.0;

/// Nothing, if no click's country is known.
pub fn map(viewer: &Viewer, countries: &[Share]) -> Markup {
    let rows = || GRID.lines().map(|line| line.split_whitespace());
    let tiles =
        rows().enumerate().flat_map(|(y, codes)| codes.enumerate().map(move |(x, code)| (x * TILE, y * TILE, code)));
    let highest = countries.iter().filter(|share| share.name.len() == 2).map(|share| share.clicks).max();
    let (width, height) = (rows().map(Iterator::count).max().unwrap_or(0) * TILE, rows().count() * TILE);
    html! {
        @if let Some(highest) = highest {
            section.card.map {
                h2 { "Map" }
                svg viewBox={ "0 0 " (width) " " (height) } role="group" aria-label="Clicks by country" {
                    @for (x, y, code) in tiles.filter(|tile| tile.2 != "..") {
                        @let tile = html! { rect x=(x) y=(y) width=(TILE - 2) height=(TILE - 2) rx="4" {} text x=(x + TILE / 2 - 1) y=(y + TILE / 2 + 2) { (code) } };
                        @if let Some(Share { clicks, .. }) = countries.iter().find(|share| share.name == code) {
                            @let shade = (SHADES * (*clicks as f64 / highest as f64).sqrt()).ceil();
                            a href=(filtered_page(viewer, "country", code)) data-shade=(shade) { title data-country=(code) data-after={ ": " (grouped(*clicks)) } { (code) ": " (grouped(*clicks)) } (tile) }
                        } @else {
                            g aria-hidden="true" { (tile) }
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_country_has_one_tile() {
        let codes: Vec<_> = super::GRID.split_whitespace().filter(|&code| code != "..").collect();
        assert!(codes.len() >= 195 && codes.iter().all(|code| code.len() == 2), "{}", codes.len());
        assert_eq!(codes.iter().collect::<std::collections::HashSet<_>>().len(), codes.len());
    }
}

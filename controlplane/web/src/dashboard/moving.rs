//! Importing a file, which `assets/importer.js` previews first, and exporting.

use maud::{Markup, html};

use super::widgets::{alert, domain_options, heading, icon, options};
use super::{NO_SCRIPT, Page, Viewer};

pub async fn page(viewer: &Viewer) -> Page {
    viewer.caller.require_writer().and(viewer.caller.require_whole_team())?;
    let domains = viewer.domains.hosts();
    let content = html! {
        (heading("Import", "Every link keeps its code. Nothing is changed until you have seen a preview."))
        form.card.stack method="post" action=(NO_SCRIPT) data-importer autocomplete="off" {
            label.drop {
                (icon("Import"))
                b data-file-name { "Drop a file here, or choose one" }
                span.hint { "CSV, Excel, JSON or YAML; an export of Bitly, YOURLS, Shlink, Dub, Kutt, Rebrandly, golink or Cloudflare; an nginx map or an .htaccess; _redirects, vercel.json or firebase.json; or a list of addresses" }
                input.unseen type="file";
            }
            details {
                summary { "How to read it" }
                div.grid {
                    label { "Domain for unknown hosts" select name="domain" { option value="" { "As the rows say" } (domain_options(&domains, "")) } }
                    label { "Date order" select name="date_order" { (options([("", "Work it out"), ("dmy", "Day first: 31/1/2030"), ("mdy", "Month first: 1/31/2030")], "")) } }
                    label { "Letter case of codes" select name="ignore_case" { (options([("", "As in the source"), ("true", "Any case matches"), ("false", "Case matters")], "")) } }
                    label { "Zone of times without one" input name="tz" placeholder="UTC" data-own-zone; }
                    label { "Columns that Carom does not know" input name="column" placeholder="code=Kurz,url=Ziel"; }
                    label { "Site that relative targets are on" input name="site" inputmode="url" placeholder="https://example.com"; }
                    label { "Encoding" input name="encoding" placeholder="Work it out"; }
                    @if viewer.caller.is_admin() { label.whole { "Owner" input name="owner" list="owners" placeholder=(viewer.caller.owner); } }
                    label.check { input type="checkbox" name="update" value="true"; "Update links from an earlier import" }
                    label.check { input type="checkbox" name="new_codes" value="true"; "Give new codes to rows without one" }
                    @if viewer.caller.is_admin() { label.check { input type="checkbox" name="create_domains" value="true"; "Create domains for unknown hosts" } }
                }
            }
            progress hidden aria-label="Progress" {}
            (alert())
            div.stack data-outcome aria-live="polite" {}
        }
        section.card {
            h2 { "From a running shortener" }
            p.hint { "The command line reads Shlink, YOURLS and Kutt through their APIs." }
            pre { "carom import --shlink https://old.example \\\n  --source-key KEY" }
        }
    };
    Ok(("Import".into(), content))
}

pub fn export(viewer: &Viewer) -> (String, Markup) {
    let content = html! {
        (heading("Export", "All the links that you can see, or some of them."))
        form.card.stack action="/v1/export" data-export autocomplete="off" {
            div.line.inputs {
                label { "Only with this tag" input name="tag" list="tags" data-kind="tag"; }
                @if viewer.caller.is_admin() { label { "Only of this owner" input name="owner" list="owners"; } }
            }
            p.hint { "CSV is for spreadsheets. JSON Lines keeps everything, and can be imported again." }
            div.line { button.primary name="format" value="csv" { "CSV" } button name="format" value="jsonl" { "JSON Lines" } }
        }
    };
    ("Export".into(), content)
}

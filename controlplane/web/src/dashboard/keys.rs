//! The page of API keys.

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::widgets::{action, alert, badge, empty, heading, options, table};
use super::{NO_SCRIPT, Page, Viewer};

const ROLES: [(&str, &str); 3] =
    [("member", "Member: their own links"), ("viewer", "Viewer: only reads those"), ("admin", "Admin: everything")];

#[derive(Deserialize)]
struct Keys {
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    id: String,
    owner: String,
    role: String,
    created_at: Timestamp,
    webhooks: Vec<String>,
}

pub async fn page(viewer: &Viewer) -> Page {
    let Keys { keys } = viewer.get("/v1/keys").await?;
    let row = |key: &Key| {
        [
            html! { b { (key.owner) } },
            badge(&key.role),
            html! { code { (key.id) } },
            viewer.date(key.created_at),
            delete_buttons(key),
        ]
    };
    let content = html! {
        (heading("Keys", "A key signs in here and calls the API. Keys with the same owner share their links."))
        form.card method="post" action=(NO_SCRIPT) data-api="POST /v1/keys" data-reveal="key" autocomplete="off" {
            div.line.inputs {
                label { "Owner" input name="owner" required maxlength="128" placeholder="A person, a team or a program"; }
                label { "Role" select name="role" { (options(ROLES, "member")) } }
                button.primary { "Make a key" }
            }
            (alert())
        }
        div.card.flush #results data-region {
            @if keys.is_empty() { (empty("Keys", "Only the admin key so far", html! { "Give each person and program a key of its own, so that you can take it back." })) }
            @else { (table(["Owner", "Role", "Id", "Made", ""], keys.iter().map(row))) }
        }
    };
    Ok(("Keys".into(), content))
}

fn delete_buttons(key: &Key) -> Markup {
    let call = format!("DELETE /v1/keys/{}", key.id);
    let question = "Delete this key? It stops working at once, and its owner's links stay.";
    let webhooks = match key.webhooks.len() {
        0 => return action("Delete", &call, "Deleted.", Some(question)),
        1 => "webhook".to_owned(),
        count => format!("{count} webhooks"),
    };
    let keeping =
        format!("{question} Its {webhooks} will stay too, and hear only of the links that the owner can still see.");
    let deleting = format!("{question} Its {webhooks} will be deleted, with all that waits to be sent.");
    html! {
        div.line {
            (action("Delete", &call, "Deleted.", Some(&keeping)))
            (action(&format!("Delete with its {webhooks}"), &format!("{call}?webhooks=delete"), "Deleted.", Some(&deleting)))
        }
    }
}
